"""How captions begin and end, which scores and rewards do not see."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

NEVER_LAST = frozenset(
    {"a", "an", "the", "his", "their", "its", "and", "or", "is", "are", "that"}
    | {"with", "in", "on", "of", "at", "to", "from", "for", "into", "while"}
)
"""English words after which a caption is almost surely unfinished."""

FULL_STOPS = ".!。．！।۔։።"


class CaptionStyle(NamedTuple):
    """What most of the training captions do, and so what captions for people should do."""

    capitalized: bool = False
    ending: str = ""
    """Their commonest full stop, of any script, or nothing."""

    @classmethod
    def of(cls, captions: Iterable[str]) -> "CaptionStyle":
        first, last = Counter[bool](), Counter[str]()
        for caption in map(str.strip, captions):
            first[caption[:1].isupper()] += 1
            last[caption[-1:]] += 1
        stops = Counter({mark: last[mark] for mark in FULL_STOPS})
        ending = stops.most_common(1)[0][0] if 2 * stops.total() > last.total() else ""
        return cls(first[True] > first[False], ending)


NO_STYLE = CaptionStyle()
