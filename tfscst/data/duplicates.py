"""Finds photos with identical bytes, reading as little of them as it can."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress

from tfscst.data.examples import Example
from tfscst.support.files import file_digest

_SAMPLE_BYTES = 1024


class PhotoFiles:
    """Looks each photo up once. Those that turn out to be empty or gone are marked as `lost`."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._by_size: dict[int, list[Example]] = defaultdict(list)
        for example in examples:
            try:
                size = example.photo.stat().st_size
            except OSError as error:
                example.lost = f"the photo {example.photo.name} cannot be read ({error.strerror})"
                continue
            if size:
                self._by_size[size].append(example)
            else:
                example.lost = f"the photo {example.photo.name} is empty"

    def twins(self, matter: Callable[[Sequence[Example]], bool]) -> list[list[Example]]:
        """Returns the sets of identical photos that `matter`, as each set's supersets must too."""
        suspects = list(self._by_size.values())
        for key in (_middle, lambda it: file_digest(it.photo)):
            suspects = [
                alike for it in suspects if len(it) > 1 and matter(it) for alike in _alike(it, key)
            ]
        return [it for it in suspects if len(it) > 1 and matter(it)]


def _alike(examples: list[Example], key: Callable[[Example], Hashable]) -> list[list[Example]]:
    by_key = defaultdict(list)
    for example in examples:
        with suppress(OSError):  # it is reported when its features are extracted
            by_key[key(example)].append(example)
    return list(by_key.values())


def _middle(example: Example) -> int:
    with example.photo.open("rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _SAMPLE_BYTES) // 2)
        return hash(file.read(_SAMPLE_BYTES))
