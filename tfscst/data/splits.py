"""Gives a dataset's photos their splits, so that none that is scored is also trained on."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from tfscst.data.duplicates import identical_photos
from tfscst.data.examples import Dataset, Example, Skipped
from tfscst.data.holding_out import (
    FEWEST_VALIDATION_IMAGES,
    choose_validation,
    choose_validation_by_rules_1,
    groups_by_name,
    hash_order,
)
from tfscst.runs.split import SplitChoices
from tfscst.support.errors import InputError, some
from tfscst.support.terminal import log

_RANKS: dict[str | None, int] = {"train": 0, "val": 1, "test": 2}
_SCORED = ("val", "test")


class ContentChecks(NamedTuple):
    """What can be told of a dataset's examples only from features, or from another run."""

    unseen: Callable[[Dataset, Sequence[Example]], list[Example]] | None = None
    """Returns those that the model to start from was not trained on."""
    feature_hashes: Callable[[Dataset, Sequence[Example]], list[int]] | None = None
    """Returns a hash of each one's ready-made features, or 0 if it has none."""


NO_CHECKS = ContentChecks()


def take_own_splits(dataset: Dataset) -> None:
    """Gives every example the split that the annotations name, and its `key`.

    If the data names no splits, all of it is for training. Otherwise examples without a split are
    skipped.
    """
    _refuse_shared_photos(dataset)
    dataset.has_own_splits = any(example.split for example in dataset.listed)
    if not dataset.has_own_splits:
        for example in dataset.listed:
            example.split = "train"
    dataset.skipped += [
        Skipped(example.where, f"{example.name} is in no split")
        for example in dataset.examples
        if example.split is None
    ]
    dataset.examples = [example for example in dataset.examples if example.split]
    if others := sorted(dataset.split_sizes().keys() - _RANKS.keys()):
        dataset.notes.append(f"Training reads the splits train and val, not {some(others)}.")
    namesakes = Counter[str]()
    for example in sorted(dataset.listed, key=_split_and_path):
        name = f"{example.split}/{example.photo.name}"
        example.key = f"{name}#{namesakes[name]}"
        namesakes[name] += 1


def choose_held_out(
    dataset: Dataset, rules: int, cache_root: Path | None, checks: ContentChecks
) -> SplitChoices:
    """Chooses validation photos from among the training photos, if the dataset names none.

    Args:
        cache_root: where the photos' sketches are kept. With None, there are no photos to compare.
    """
    if rules > 1:
        _refuse_divided_groups(dataset)
    if any(example.split == "val" for example in dataset.listed):
        return SplitChoices()
    # Missing photos take part, so that losing one moves no other to another split.
    training = [example for example in dataset.listed if example.split == "train"]
    if rules == 1:
        chosen = choose_validation_by_rules_1(training, has_photos=bool(cache_root))
    else:
        new = checks.unseen(dataset, training) if checks.unseen else training
        chosen = choose_validation(training, new, cache_root)
    return SplitChoices(held_out=sorted(example.key for example in chosen))


def hold_out(dataset: Dataset, choices: SplitChoices) -> None:
    """Moves the photos that were chosen for validation to the `val` split."""
    keys, training = set(choices.held_out), sum(each.split == "train" for each in dataset.listed)
    held_out = [example for example in dataset.listed if example.key in keys]
    for example in held_out:
        example.split = "val"
    if held_out:
        dataset.notes.append(
            f"The data names no validation split, so {len(held_out):,} of its {training:,} "
            "training photos are held out."
        )


def find_leaks(
    parts: Sequence[Dataset], cache_root: Path | None, checks: ContentChecks
) -> dict[Path, str]:
    """Returns the photos that would flatter a score, each with the reason.

    Those are the training copies of scored photos, and the validation photos that the model to
    start from knows. A path that several parts list counts in the first of them.
    """
    taken = set[Path]()
    by_part = []
    for part in parts:
        by_part.append([example for example in part.examples if example.photo not in taken])
        taken.update(example.photo for example in part.examples)
    leaks = dict.fromkeys(
        _known_to_origin(parts, by_part, checks), "the model of init_from was trained on it"
    )
    by_part = [[each for each in examples if each.photo not in leaks] for examples in by_part]
    copies = (
        _copies(by_part, cache_root) if cache_root else _shared_features(parts, by_part, checks)
    )
    for trained, scored in copies:
        leaks[trained.photo] = f"it is a copy of the {scored.split} photo {scored.name}"
    return leaks


def leave_out(dataset: Dataset, choices: SplitChoices) -> None:
    """Removes the photos that were found to flatter a score, and lists them as skipped."""
    left_out = [example for example in dataset.listed if example.key in choices.left_out]
    for example in left_out:
        why = f"{example.name} is left out of {example.split}: {choices.left_out[example.key]}"
        dataset.skipped.append(Skipped(example.where, why))
    dataset.examples = [each for each in dataset.examples if each.key not in choices.left_out]
    dataset.missing = [each for each in dataset.missing if each.key not in choices.left_out]


def sort_and_limit(examples: list[Example], limit: int | None, limit_by: str) -> list[Example]:
    """Returns the examples sorted by split and path, with at most `limit` of each split.

    Sorting makes training independent of the order of the annotations' rows. The limit keeps a
    sample by a hash of the photos' names, or with `limit_by="name"` the first ones.
    """
    ordered = sorted(examples, key=_split_and_path)
    if limit is None:
        return ordered
    if limit_by == "hash":
        ordered.sort(key=lambda example: hash_order([example]))
    kept: list[Example] = []
    counts: Counter[str | None] = Counter()
    for example in ordered:
        counts[example.split] += 1
        if counts[example.split] <= limit:
            kept.append(example)
    return sorted(kept, key=_split_and_path)


def _split_and_path(example: Example) -> tuple[int, str]:
    return _RANKS.get(example.split, len(_RANKS)), str(example.photo)


def _known_to_origin(
    parts: Sequence[Dataset], by_part: Sequence[list[Example]], checks: ContentChecks
) -> set[Path]:
    """Returns the validation photos that are not `unseen`, unless too few would be left."""
    if not checks.unseen:
        return set()
    validation, new = set[Path](), set[Path]()
    for part, examples in zip(parts, by_part, strict=True):
        of_part = [example for example in examples if example.split == "val"]
        validation.update(example.photo for example in of_part)
        new.update(example.photo for example in checks.unseen(part, of_part))
    if new != validation and len(new) < FEWEST_VALIDATION_IMAGES:
        log.warning(
            "The model of init_from was trained on these validation photos, and there are no "
            "others, so the validation scores are too high. Add photos that it has not seen."
        )
        return set()
    return validation - new


def _copies(parts: Sequence[list[Example]], cache_root: Path) -> Iterator[tuple[Example, Example]]:
    """Yields each training photo that is a copy of a scored one, with that one.

    Within one dataset only identical files count, so that a published split is kept as it is.
    """
    every = (example for part in parts for example in part)
    for group in identical_photos(every, lambda group: bool(_training(group) and _scored(group))):
        yield from ((example, _scored(group)[0]) for example in _training(group))
    for one, other in permutations(parts, 2):
        from tfscst.data import likeness  # NumPy and Pillow are slow to import

        these, those = _scored(one), _training(other)
        of_scored, of_training = (
            likeness.sketch_photos([example.photo for example in side], cache_root)
            for side in (these, those)
        )
        for first, second in likeness.copies(of_scored, of_training):
            yield those[second], these[first]


def _shared_features(
    parts: Sequence[Dataset], by_part: Sequence[list[Example]], checks: ContentChecks
) -> Iterator[tuple[Example, Example]]:
    """Yields each training example that has the features of another dataset's scored one."""
    if not (hashes := checks.feature_hashes):
        return
    for one, other in permutations(range(len(parts)), 2):
        these, those = _scored(by_part[one]), _training(by_part[other])
        scored = dict(zip(hashes(parts[one], these), these, strict=True))
        for found, example in zip(hashes(parts[other], those), those, strict=True):
            if found and found in scored:
                yield example, scored[found]


def _training(examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.split == "train"]


def _scored(examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.split in _SCORED]


def _refuse_divided_groups(dataset: Dataset) -> None:
    """Raises `InputError` if the data's own splits train on part of a group and score the rest."""
    divided = []
    for name, group in groups_by_name(dataset.listed).items():
        splits = {example.split for example in group}
        if "train" in splits and splits.intersection(_SCORED):
            divided.append(name)
    if divided:
        raise InputError(
            f"{dataset.source}: its own splits divide groups of data.group_by between training and "
            f"scoring: {some(divided)}. Put each group in one split, or remove the splits."
        )


def _refuse_shared_photos(dataset: Dataset) -> None:
    """Raises `InputError` if the annotations put the same photo in two splits."""
    counts = Counter(str(example.photo) for example in dataset.examples)
    if shared := [example for example in dataset.examples if counts[str(example.photo)] > 1]:
        repeats = [example for example in shared if example.photo == shared[0].photo]
        places = [f"{example.split} at {example.where}" for example in repeats]
        raise InputError(
            f"{dataset.source}: these photos are in two splits: "
            f"{some(dict.fromkeys(example.name for example in shared))} (the first is in "
            f"{' and '.join(places[:2])}). Keep each photo in one, or validation will score what "
            "was trained on."
        )
