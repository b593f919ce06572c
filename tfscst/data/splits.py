"""Assigns splits as the annotations say, and holds out validation photos if they name none."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tfscst.data.duplicates import DuplicateFinder
from tfscst.data.examples import Dataset, Example, Skipped
from tfscst.support.errors import InputError, some
from tfscst.support.files import json_digest
from tfscst.support.terminal import log

_RANKS: dict[str | None, int] = {"train": 0, "val": 1, "test": 2}
_VALIDATION_SHARE = 0.1
_MOST_VALIDATION_IMAGES = 5_000
_FEWEST_VALIDATION_IMAGES = 2  # CIDEr is zero on a single image

Group = list[Example]


def assign_splits(dataset: Dataset, finder: DuplicateFinder) -> None:
    """Gives every example a split, and warns of leaks between the splits.

    If the data names no splits, all of it is for training. Otherwise examples without a split are
    skipped. If there is no `val` split, one is held out from the training photos.
    """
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

    groups = _groups_by_name(dataset.listed)
    if any(example.split == "val" for example in dataset.listed):
        duplicates = finder.duplicates(_spans_splits)
    else:
        duplicates = finder.duplicates(lambda _: True)
        _hold_out_validation(dataset, [*duplicates, *groups.values()])
        if together := [group for group in duplicates if not _spans_splits(group)]:
            log.warning(f"Identical photos are kept in one split: {_name_pairs(together)}.")
    if apart := list(filter(_spans_splits, duplicates)):
        pairs = _name_pairs(apart)
        log.warning(f"Identical photos are in two splits, which flatters scores: {pairs}.")
    if divided := [name for name, group in groups.items() if _spans_splits(group)]:
        log.warning(f"The data's own splits divide groups of data.group_by: {some(divided)}.")


def sort_and_limit(examples: list[Example], limit: int | None, limit_by: str) -> list[Example]:
    """Returns the examples sorted by split and path, with at most `limit` of each split.

    Sorting makes training independent of the order of the annotations' rows. The limit keeps a
    sample by a hash of the photos' names, or with `limit_by="name"` the first ones.
    """
    ordered = sorted(examples, key=_split_and_path)
    if limit is None:
        return ordered
    if limit_by == "hash":
        ordered.sort(key=lambda example: _hash_order([example]))
    kept: list[Example] = []
    counts: Counter[str | None] = Counter()
    for example in ordered:
        counts[example.split] += 1
        if counts[example.split] <= limit:
            kept.append(example)
    return sorted(kept, key=_split_and_path)


def _split_and_path(example: Example) -> tuple[int, str]:
    return _RANKS.get(example.split, len(_RANKS)), str(example.photo)


def _hold_out_validation(dataset: Dataset, inseparable: Iterable[Group]) -> None:
    """Moves about a tenth of the training examples to `val`, dividing no `inseparable` group."""
    # Missing photos take part, so that losing one moves no other to another split.
    training = [example for example in dataset.listed if example.split == "train"]
    wanted = max(_FEWEST_VALIDATION_IMAGES, round(len(training) * _VALIDATION_SHARE))
    wanted = min(wanted, _MOST_VALIDATION_IMAGES)
    most = min(2 * wanted, len(training) // 2)
    groups = sorted(_connected_groups(training, inseparable), key=_hash_order)
    held_out: Group = []
    for group in groups:
        if len(held_out) < wanted and len(held_out) + len(group) <= most:
            held_out += group
    if not held_out and len(groups) > 1:
        held_out = min(groups, key=len)
    for example in held_out:
        example.split = "val"
    if held_out:
        dataset.holds_out_validation = True
        dataset.notes.append(
            f"The data names no validation split, so {len(held_out):,} of its {len(training):,} "
            "training photos are held out, chosen by a hash of their names."
        )


def _hash_order(group: Group) -> tuple[str, str]:
    """Returns a sort key that shuffles groups reproducibly, by a hash of a photo's name."""
    photos = (example.photo for example in group)
    name, path = min((unicodedata.normalize("NFC", photo.name), str(photo)) for photo in photos)
    return json_digest(name), path


def _connected_groups(examples: Sequence[Example], inseparable: Iterable[Group]) -> list[Group]:
    """Partitions `examples` as finely as the `inseparable` groups, which may overlap, allow."""
    group_of = {id(example): [example] for example in examples}
    for linked in inseparable:
        joined = {id(group): group for example in linked if (group := group_of.get(id(example)))}
        if joined:
            *smaller, largest = sorted(joined.values(), key=len)
            for example in (example for group in smaller for example in group):
                largest.append(example)
                group_of[id(example)] = largest
    return list({id(group): group for group in group_of.values()}.values())


def _groups_by_name(examples: Iterable[Example]) -> dict[str, Group]:
    """Returns the examples that share each value of `data.group_by`."""
    groups = defaultdict(list)
    for example in examples:
        for name in example.groups:
            groups[name].append(example)
    return groups


def _spans_splits(examples: Sequence[Example]) -> bool:
    return len({example.split for example in examples} - {None}) > 1


def _name_pairs(duplicates: Iterable[Group]) -> str:
    """Lists a few groups of identical photos for a message, each as `a.jpg = b.jpg`."""

    def pair(first: Example, *others: Example) -> str:
        second = next((other for other in others if other.split != first.split), others[0])
        return f"{first.photo.name} = {second.photo.name}"

    return some(pair(*group) for group in duplicates)


def _refuse_shared_photos(dataset: Dataset) -> None:
    """Raises `InputError` if the annotations put the same photo in two splits."""
    counts = Counter(str(example.photo) for example in dataset.examples)
    if shared := [example for example in dataset.examples if counts[str(example.photo)] > 1]:
        repeats = [example for example in shared if example.photo == shared[0].photo]
        places = [f"{example.split} at {example.where}" for example in repeats]
        raise InputError(
            f"{dataset.source}: these photos are in two splits: "
            f"{some(dict.fromkeys(example.photo.name for example in shared))} (the first is in "
            f"{' and '.join(places[:2])}). Keep each photo in one, or validation will score what "
            "was trained on."
        )
