"""Finds photos with identical bytes, reading as little of each file as possible."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress

from tfscst.data.examples import Example
from tfscst.support.files import file_digest

_SAMPLE_BYTES = 1024


def identical_photos(
    examples: Iterable[Example], is_relevant: Callable[[Sequence[Example]], bool] = lambda _: True
) -> list[list[Example]]:
    """Returns the groups of examples with identical photos for which `is_relevant` is true.

    Photos are compared by size, then by a sample of their bytes, and then in full. Groups that are
    not relevant are dropped at each step, so `is_relevant` must also be true of every superset of a
    relevant group.
    """
    groups = [list(examples)]
    for key in (_size, _hash_of_middle, lambda example: file_digest(example.photo)):
        subgroups = (subgroup for group in groups for subgroup in _group_by(group, key))
        groups = [group for group in subgroups if len(group) > 1 and is_relevant(group)]
    return groups


def _group_by(examples: list[Example], key: Callable[[Example], Hashable]) -> list[list[Example]]:
    by_key = defaultdict(list)
    for example in examples:
        with suppress(OSError):  # feature extraction reports an unreadable photo
            by_key[key(example)].append(example)
    return list(by_key.values())


def _size(example: Example) -> int:
    return example.photo.stat().st_size


def _hash_of_middle(example: Example) -> int:
    with example.photo.open("rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _SAMPLE_BYTES) // 2)
        return hash(file.read(_SAMPLE_BYTES))
