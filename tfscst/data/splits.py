"""Settles each example's split: as the annotations say, else by a hash of the photo's name."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tfscst.data.duplicates import PhotoFiles
from tfscst.data.examples import Dataset, Example, Skipped
from tfscst.support.errors import InputError, some
from tfscst.support.files import json_digest
from tfscst.support.terminal import log

_RANKS: dict[str | None, int] = {"train": 0, "val": 1, "test": 2}
_VALIDATION_SHARE = 0.1
_MOST_VALIDATION_IMAGES = 5_000
_FEWEST_VALIDATION_IMAGES = 2  # CIDEr is zero on a single image

Group = list[Example]


def assign_splits(dataset: Dataset, photos: PhotoFiles) -> None:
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
    if others := sorted(dataset.split_sizes().keys() - _RANKS.keys()):
        dataset.notes.append(f"Training reads the splits train and val, not {some(others)}.")

    groups = _groups(dataset.listed)
    if any(example.split == "val" for example in dataset.listed):
        twins = photos.twins(_spans_splits)
    else:
        twins = photos.twins(lambda _: True)
        _hold_out_validation(dataset, [*twins, *groups.values()])
        if together := [it for it in twins if not _spans_splits(it)]:
            log.warning(f"Identical photos are kept in one split: {_pairs(together)}.")
    if apart := list(filter(_spans_splits, twins)):
        log.warning(f"Identical photos are in two splits, which flatters scores: {_pairs(apart)}.")
    if divided := [name for name, group in groups.items() if _spans_splits(group)]:
        log.warning(f"The data's own splits divide groups of data.group_by: {some(divided)}.")


def in_order(examples: list[Example], limit: int | None) -> list[Example]:
    """Sorts by split and name, so that the order of rows changes nothing, and applies `limit`."""
    kept: list[Example] = []
    counts: Counter[str | None] = Counter()
    for example in sorted(examples, key=lambda it: (_RANKS.get(it.split, 3), str(it.photo))):
        counts[example.split] += 1
        if limit is None or counts[example.split] <= limit:
            kept.append(example)
    return kept


def _hold_out_validation(dataset: Dataset, inseparable: Iterable[Group]) -> None:
    # Missing photos take part, so that losing one moves no other to another split.
    training = [it for it in dataset.listed if it.split == "train"]
    wanted = max(_FEWEST_VALIDATION_IMAGES, round(len(training) * _VALIDATION_SHARE))
    wanted = min(wanted, _MOST_VALIDATION_IMAGES)
    groups = sorted(_connected(training, inseparable), key=_lot)
    held: Group = []
    for group in groups:
        if len(held) < wanted and len(held) + len(group) <= min(2 * wanted, len(training) // 2):
            held += group
    if not held and len(groups) > 1:
        held = min(groups, key=len)
    for example in held:
        example.split = "val"
    if held:
        dataset.holds_out_validation = True
        dataset.notes.append(
            f"The data names no validation split, so {len(held):,} of its {len(training):,} "
            "training photos are held out, chosen by a hash of their names."
        )


def _lot(group: Group) -> tuple[str, str]:
    name, path = min((unicodedata.normalize("NFC", it.photo.name), str(it.photo)) for it in group)
    return json_digest(name), path


def _connected(examples: Sequence[Example], inseparable: Iterable[Group]) -> list[Group]:
    """Divides `examples` as finely as the inseparable groups, which may overlap, allow."""
    group_of = {id(example): [example] for example in examples}
    for members in inseparable:
        joined = {id(it): it for member in members if (it := group_of.get(id(member)))}
        if joined:
            *smaller, largest = sorted(joined.values(), key=len)
            for example in (example for group in smaller for example in group):
                largest.append(example)
                group_of[id(example)] = largest
    return list({id(group): group for group in group_of.values()}.values())


def _groups(examples: Iterable[Example]) -> dict[str, Group]:
    groups = defaultdict(list)
    for example in examples:
        for name in example.groups:
            groups[name].append(example)
    return groups


def _spans_splits(examples: Sequence[Example]) -> bool:
    return len({example.split for example in examples} - {None}) > 1


def _pairs(twins: Iterable[Group]) -> str:
    def pair(first: Example, *others: Example) -> str:
        second = next((it for it in others if it.split != first.split), others[0])
        return f"{first.photo.name} = {second.photo.name}"

    return some(pair(*group) for group in twins)


def _refuse_shared_photos(dataset: Dataset) -> None:
    counts = Counter(str(example.photo) for example in dataset.examples)
    if shared := [it for it in dataset.examples if counts[str(it.photo)] > 1]:
        places = [f"{it.split} at {it.where}" for it in shared if it.photo == shared[0].photo]
        raise InputError(
            f"{dataset.source}: these photos are in two splits: "
            f"{some(dict.fromkeys(it.photo.name for it in shared))} (the first is in "
            f"{' and '.join(places[:2])}). Keep each photo in one, or validation will score what "
            "was trained on."
        )
