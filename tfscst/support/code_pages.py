"""Asks chardet in which code page some bytes are written, and says when it cannot tell."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

# Confidences tie if they are closer than this, divided by the number of distinct bytes beyond
# ASCII. The fewer of those a text has, the further a wrong reading may lead by chance.
_TIE = 0.15
# Python's ISO 8859 codecs decode the bytes that they leave unassigned to these control characters.
_UNASSIGNED = re.compile("[\x80-\x9f]")
_SHOWN = 40  # characters on each side of a difference


class Decoding(NamedTuple):
    """One way to decode the lines of a text that are not ASCII."""

    encoding: str
    confidence: float
    text: str


def readings(raw: bytes) -> Iterator[Decoding]:
    """Yields the code pages that decode `raw`, in chardet's order."""
    import chardet  # slow to import, and seldom needed

    # chardet judges by the start of its input, and lines of plain ASCII tell it nothing.
    lines = b"\n".join(line for line in raw.splitlines() if not line.isascii())
    for guess in chardet.detect_all(lines, ignore_threshold=True, compat_names=False):
        encoding = guess["encoding"] or "ascii"  # None stands for binary data
        try:
            yield Decoding(encoding, guess["confidence"], lines.decode(encoding))
        except UnicodeError:
            continue


def best_readings(raw: bytes) -> list[Decoding]:
    """Returns the best reading, and a second if one ties with it and differs.

    There is none for binary data, or for UTF-8 with damaged bytes, which any code page garbles.
    """
    if _is_mostly_utf8(raw):
        return []
    ranked = (reading for reading in readings(raw) if not _UNASSIGNED.search(reading.text))
    best = next(ranked, None)
    if best is None:
        return []
    margin = _TIE / sum(byte in raw for byte in range(128, 256))
    for other in ranked:
        if other.confidence > best.confidence - margin and other.text != best.text:
            return [best, other]
    return [best]


def first_difference(first: Decoding, second: Decoding) -> tuple[str, str]:
    """Returns the first line in which two readings differ, both ways. A long line is cut."""
    pairs = enumerate(zip_longest(first.text, second.text))
    place = next(index for index, (one, other) in pairs if one != other)
    start = max(first.text.rfind("\n", 0, place) + 1, place - _SHOWN)
    shown = slice(start, place + _SHOWN)
    return first.text[shown].partition("\n")[0], second.text[shown].partition("\n")[0]


def _is_mostly_utf8(raw: bytes) -> bool:
    """Returns whether the bytes beyond ASCII form characters of UTF-8 at least as often as not."""
    text = raw.decode(errors="replace")
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return beyond_ascii >= 2 * text.count("\ufffd")
