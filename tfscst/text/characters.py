"""Splits and joins scripts without spaces, such as Chinese, in which each character is a token."""

import sys
from enum import IntEnum
from functools import cache

import regex

_RANGES = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai and Lao, Burmese, Khmer
    "\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana
    "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)
_UNSPACED = f"[{_RANGES}]"
_WITH_MARKS = rf"{_UNSPACED}\p{{M}}*"
_CHARACTER = regex.compile(rf"(?={_UNSPACED})\X")

# Patterns and replacements that remove the spaces between characters. They must also work in
# TensorFlow's RE2, which has no look-ahead, so overlapping matches need a second pass. A lone word
# of another script is joined to the characters, as in T恤, but a phrase keeps its spaces.
_JOIN_CHARACTERS = (rf"({_WITH_MARKS}) ({_UNSPACED})", r"\1\2")
_JOIN_LONE_WORD = (rf"(^|{_WITH_MARKS}) ?([^ {_RANGES}]+) ({_UNSPACED})", r"\1\2\3")
_JOIN_LAST_WORD = (rf"({_WITH_MARKS}) ([^ {_RANGES}]+)$", r"\1\2")
JOINS = (_JOIN_CHARACTERS, _JOIN_CHARACTERS, _JOIN_LONE_WORD, _JOIN_LONE_WORD, _JOIN_LAST_WORD)


class Kind(IntEnum):
    """The part that a character plays in counting words."""

    OTHER = 0
    """Punctuation, a symbol or a combining mark, which neither starts a word nor ends one."""
    SPACE = 1
    LETTER = 2
    """A letter or digit. A run of them is one word."""
    UNSPACED = 3
    """A letter of a script without spaces, which is a word by itself."""


@cache
def character_kinds() -> bytearray:
    """Returns the `Kind` of every code point."""
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    kinds = bytearray(len(everything))
    letter = r"[\p{L}\p{N}--\p{GCB=SpacingMark}--\p{GCB=Extend}]"
    patterns = {Kind.SPACE: r"\s", Kind.LETTER: letter, Kind.UNSPACED: f"[{letter}&&{_UNSPACED}]"}
    for kind, pattern in patterns.items():
        for run in regex.finditer(f"(?V1){pattern}+", everything):
            kinds[run.start() : run.end()] = bytes([kind]) * len(run[0])
    return kinds


def has_characters(text: str) -> bool:
    """Returns whether `text` holds a character of a script that is written without spaces."""
    return not text.isascii() and bool(_CHARACTER.search(text))


def split_words(text: str) -> list[str]:
    """Splits text at spaces, and around each character of a script without spaces."""
    return (text if text.isascii() else _CHARACTER.sub(r" \g<0> ", text)).split()


def join_characters(spaced: str) -> str:
    """Removes the spaces between tokens where the script is written without them."""
    if has_characters(spaced):
        for pattern, replacement in JOINS:
            spaced = regex.sub(pattern, replacement, spaced)
    return spaced
