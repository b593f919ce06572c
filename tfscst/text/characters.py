"""Scripts that are written without spaces, whose tokens are characters."""

import regex

_RANGES = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai and Lao, Burmese, Khmer
    "\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana
    "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)
_UNSPACED = f"[{_RANGES}]"
_WITH_MARKS = rf"{_UNSPACED}\p{{M}}*"
_CHARACTER = regex.compile(rf"(?={_UNSPACED})\X")

# For both `regex` and TensorFlow's RE2, which has no look-ahead. So matches that would overlap
# need a second pass. A lone word among characters, as in T恤, joins them; a phrase stays apart.
JOINS = (
    *[(rf"({_WITH_MARKS}) ({_UNSPACED})", r"\1\2")] * 2,
    *[(rf"(^|{_WITH_MARKS}) ?([^ {_RANGES}]+) ({_UNSPACED})", r"\1\2\3")] * 2,
    (rf"({_WITH_MARKS}) ([^ {_RANGES}]+)$", r"\1\2"),
)


def has_characters(text: str) -> bool:
    return not text.isascii() and bool(_CHARACTER.search(text))


def split_words(text: str) -> list[str]:
    """Splits at spaces, and around each character with its marks."""
    return (text if text.isascii() else _CHARACTER.sub(r" \g<0> ", text)).split()


def join_characters(spaced: str) -> str:
    """Takes out the spaces that `split_words` would put back."""
    if has_characters(spaced):
        for pattern, replacement in JOINS:
            spaced = regex.sub(pattern, replacement, spaced)
    return spaced
