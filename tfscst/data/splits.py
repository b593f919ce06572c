"""Settles each example's split: as the annotations say, else by a hash of the photo's name."""

from collections import Counter

from tfscst.data.examples import Dataset, Example, Skipped
from tfscst.support.errors import InputError, some
from tfscst.support.files import json_digest

_VALIDATION_SHARE = 0.1
_MOST_VALIDATION_IMAGES = 5_000
_FEWEST_VALIDATION_IMAGES = 2  # CIDEr is zero on a single image


def assign_splits(dataset: Dataset) -> None:
    _refuse_shared_photos(dataset)
    dataset.has_own_splits = any(example.split for example in dataset.listed)
    if not dataset.has_own_splits:
        for example in dataset.listed:
            example.split = "train"
    dataset.skipped += [
        Skipped(example.where, f"{example.photo.name} is in no split")
        for example in dataset.examples
        if example.split is None
    ]
    dataset.examples = [example for example in dataset.examples if example.split]
    if all(example.split != "val" for example in dataset.listed):
        _hold_out_validation(dataset)


def in_order(examples: list[Example], limit: int | None) -> list[Example]:
    """Sorts by split and name, so that the order of rows changes nothing, and applies `limit`."""
    rank = {"train": 0, "val": 1, "test": 2}
    kept: list[Example] = []
    counts: Counter[str | None] = Counter()
    for example in sorted(examples, key=lambda it: (rank.get(str(it.split), 3), str(it.photo))):
        counts[example.split] += 1
        if limit is None or counts[example.split] <= limit:
            kept.append(example)
    return kept


def _hold_out_validation(dataset: Dataset) -> None:
    # Missing photos take part, so that losing one moves no other to another split.
    training = [it for it in dataset.listed if it.split == "train"]
    wanted = max(_FEWEST_VALIDATION_IMAGES, round(len(training) * _VALIDATION_SHARE))
    count = min(wanted, _MOST_VALIDATION_IMAGES, len(training) // 2)
    for example in sorted(training, key=lambda it: json_digest(it.photo.name))[:count]:
        example.split = "val"
    if count:
        dataset.holds_out_validation = True
        dataset.notes.append(
            f"The data names no validation split, so {count:,} of its {len(training):,} training "
            "photos are held out, chosen by a hash of their names."
        )


def _refuse_shared_photos(dataset: Dataset) -> None:
    counts = Counter(example.photo for example in dataset.examples)
    if shared := [photo.name for photo, count in counts.items() if count > 1]:
        raise InputError(
            f"{dataset.source}: these photos are in two splits: {some(shared)}. "
            "Keep each photo in one, or validation will score what was trained on."
        )
