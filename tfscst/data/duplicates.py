"""Finds photos with identical bytes, reading as little of each file as possible."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress

from tfscst.data.examples import Example
from tfscst.support.files import file_digest

_SAMPLE_BYTES = 1024


class DuplicateFinder:
    """Indexes examples by the size of their photo, and marks empty or absent photos as `lost`."""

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

    def duplicates(self, is_relevant: Callable[[Sequence[Example]], bool]) -> list[list[Example]]:
        """Returns the groups of examples with identical photos for which `is_relevant` is true.

        Photos are compared by size, then by a sample of their bytes, and then in full. Groups that
        are not relevant are dropped at each step, so `is_relevant` must also be true of every
        superset of a relevant group.
        """

        def candidates(groups: Iterable[list[Example]]) -> list[list[Example]]:
            return [group for group in groups if len(group) > 1 and is_relevant(group)]

        groups = candidates(self._by_size.values())
        for key in (_hash_of_middle, lambda example: file_digest(example.photo)):
            groups = candidates(subgroup for group in groups for subgroup in _group_by(group, key))
        return groups


def _group_by(examples: list[Example], key: Callable[[Example], Hashable]) -> list[list[Example]]:
    by_key = defaultdict(list)
    for example in examples:
        with suppress(OSError):  # feature extraction reports an unreadable photo
            by_key[key(example)].append(example)
    return list(by_key.values())


def _hash_of_middle(example: Example) -> int:
    with example.photo.open("rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _SAMPLE_BYTES) // 2)
        return hash(file.read(_SAMPLE_BYTES))
