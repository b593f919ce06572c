"""Gives a dataset's photos their splits, so that none that is scored is also trained on."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from tfscst.config.settings import DataSettings
from tfscst.data.examples import Dataset, Example, Skipped, in_split
from tfscst.data.names import common_folder
from tfscst.runs.contents import SplitChoices
from tfscst.runs.older_formats.reading import ReadingRules
from tfscst.support.errors import InputError, short_list
from tfscst.support.files import file_digest, json_digest
from tfscst.support.terminal import log

_RANKS: dict[str | None, int] = {"train": 0, "val": 1, "test": 2}
_SCORED = ("val", "test")
_VALIDATION_SHARE = 0.1
_MOST_VALIDATION_IMAGES = 5_000
_FEWEST_VALIDATION_IMAGES = 2  # CIDEr is zero on a single image
_LONGEST_BURST = 12  # in a small dataset; in a larger one, it is twice the validation split
_SAMPLE_BYTES = 1024

Group = list[Example]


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
    for example in in_split(dataset.examples, None):
        dataset.skipped.append(Skipped(example.where, f"{example.name} is in no split"))
        dataset.unused.append(example)
    dataset.examples = [example for example in dataset.examples if example.split]
    others = sorted(dataset.split_sizes().keys() - _RANKS.keys())
    if others:
        dataset.notes.append(f"Training reads the splits train and val, not {short_list(others)}.")
    namesakes = Counter[str]()
    for example in sorted(dataset.listed, key=_split_and_path):
        name = f"{example.split}/{example.photo.name}"
        example.key = f"{name}#{namesakes[name]}"
        namesakes[name] += 1


def choose_held_out(
    dataset: Dataset, rules: ReadingRules, cache_root: Path | None, checks: ContentChecks
) -> Group:
    """Returns about a tenth of the training photos, unless the dataset names validation photos.

    Related photos are not divided. Those that the model to start from does not know come first.

    Args:
        cache_root: where the photos' sketches are kept. With None, there are no photos to compare.
    """
    if rules.prevents_leaks:
        _refuse_divided_groups(dataset)
    if in_split(dataset.listed, "val"):
        return []
    # Missing photos take part, so that losing one moves no other to another split.
    training = in_split(dataset.listed, "train")
    wanted = max(_FEWEST_VALIDATION_IMAGES, round(len(training) * _VALIDATION_SHARE))
    wanted = min(wanted, _MOST_VALIDATION_IMAGES)
    half = len(training) // 2
    groups = _Groups(sorted(training, key=lambda example: example.photo))
    groups.join(_groups_by_name(training).values())
    present = [example for example in groups.examples if not example.lost]
    if cache_root:
        groups.join(_identical_photos(present))
    if not rules.compares_sketches:
        return _roughly(sorted(groups.all(), key=_hash_order), wanted, len(training))

    unseen_ids = set(map(id, checks.unseen(dataset, training) if checks.unseen else training))
    if cache_root:
        from tfscst.data import likeness  # NumPy and Pillow are slow to import

        photos = [example.photo for example in present]
        sketches = likeness.sketch_photos(photos, cache_root)
        groups.join([present[a], present[b]] for a, b in likeness.copies(sketches, sketches))
        # Without a limit, one video or one kind of photo could become a single group.
        longest = min(max(_LONGEST_BURST, 2 * wanted), half)
        related = likeness.related(photos, sketches)
        groups.join(([present[a], present[b]] for a, b in related), longest)
    ordered = _spread_over_folders(groups.all())
    unseen_groups = [group for group in ordered if unseen_ids.issuperset(map(id, group))]
    if sum(map(len, unseen_groups)) >= _FEWEST_VALIDATION_IMAGES:
        ordered = unseen_groups
    chosen = _first_that_fit(ordered, wanted, most=min(wanted, half))
    if len(chosen) < max(_FEWEST_VALIDATION_IMAGES, wanted / 2):
        return _roughly(ordered, wanted, len(training))
    return chosen


def hold_out(dataset: Dataset, choices: SplitChoices) -> None:
    """Moves the photos that were chosen for validation to the `val` split."""
    keys = set(choices.held_out)
    held_out = [example for example in dataset.listed if example.key in keys]
    if held_out:
        dataset.notes.append(
            f"The data names no validation split, so {len(held_out):,} of its "
            f"{len(in_split(dataset.listed, 'train')):,} training photos are held out."
        )
    for example in held_out:
        example.split = "val"


def sort_and_limit(dataset: Dataset, settings: DataSettings) -> None:
    """Sorts the examples by split and path, and applies `limit` and `caption_limit`.

    Sorting makes training independent of the order of the annotations' rows.
    """
    # Missing photos count towards the limit, so that it does not distort their share.
    kept = sorted(dataset.listed, key=_split_and_path)
    if settings.limit:
        if settings.limit_by == "hash":
            kept.sort(key=lambda example: _hash_order([example]))
        names = dict.fromkeys(example.split for example in kept)
        for name in names:
            dataset.unused += in_split(kept, name)[settings.limit :]
        kept = [example for name in names for example in in_split(kept, name)[: settings.limit]]
        kept.sort(key=_split_and_path)
    if settings.caption_limit:
        for example in in_split(kept, "train"):
            # Choose by hash, because files often list an image's captions alphabetically.
            example.captions = sorted(example.captions, key=json_digest)[: settings.caption_limit]
    dataset.examples = [example for example in kept if not example.lost]
    dataset.missing = [example for example in kept if example.lost]


def find_leaks(
    datasets: Sequence[Dataset], cache_root: Path | None, checks: ContentChecks
) -> dict[Path, str]:
    """Returns the photos that would flatter a score, each with the reason.

    Those are the training copies of scored photos, and the validation photos that the model to
    start from knows. A path that several datasets list counts in the first of them.
    """
    taken = set[Path]()
    parts = []
    for dataset in datasets:
        parts.append(_without(dataset, taken))
        taken.update(example.photo for example in dataset.examples)
    known = _known_validation_photos(parts, checks)
    leaks = dict.fromkeys(known, "the model of init_from or labeller was trained on it")
    parts = [_without(part, known) for part in parts]
    for trained, scored in _copies(parts, cache_root, checks):
        leaks[trained.photo] = f"it is a copy of the {scored.split} photo {scored.name}"
    return leaks


def leave_out(dataset: Dataset, choices: SplitChoices) -> None:
    """Removes the photos that were found to flatter a score, and lists them as skipped."""
    for example in dataset.listed:
        if example.key in choices.left_out:
            why = f"{example.name} is left out of {example.split}: {choices.left_out[example.key]}"
            dataset.skipped.append(Skipped(example.where, why))
            dataset.unused.append(example)
    dataset.examples = [each for each in dataset.examples if each.key not in choices.left_out]
    dataset.missing = [each for each in dataset.missing if each.key not in choices.left_out]


def _split_and_path(example: Example) -> tuple[int, str]:
    return _RANKS.get(example.split, len(_RANKS)), str(example.photo)


def _without(dataset: Dataset, photos: set[Path]) -> Dataset:
    kept = [example for example in dataset.examples if example.photo not in photos]
    return replace(dataset, examples=kept)


def _known_validation_photos(parts: Sequence[Dataset], checks: ContentChecks) -> set[Path]:
    """Returns the validation photos that are not `unseen`, unless too few would be left."""
    if not checks.unseen:
        return set()
    validation = set[Path]()
    unseen = set[Path]()
    for part in parts:
        examples = in_split(part.examples, "val")
        validation.update(example.photo for example in examples)
        unseen.update(example.photo for example in checks.unseen(part, examples))
    if unseen != validation and len(unseen) < _FEWEST_VALIDATION_IMAGES:
        log.warning(
            "The model of init_from or labeller was trained on these validation photos, and there "
            "are no others, so the validation scores are too high. Add photos that it has not "
            "seen."
        )
        return set()
    return validation - unseen


def _copies(
    parts: Sequence[Dataset], cache_root: Path | None, checks: ContentChecks
) -> Iterator[tuple[Example, Example]]:
    """Yields each training example that has a scored one's photo or features, with that one.

    Within one dataset only identical photo files count, so that a published split is kept as it is.
    """
    if cache_root:
        examples = (example for part in parts for example in part.examples)
        for group in _identical_photos(examples, is_relevant=_is_trained_and_scored):
            for example in in_split(group, "train"):
                yield example, in_split(group, *_SCORED)[0]
    for one, other in permutations(parts, 2):
        scored = in_split(one.examples, *_SCORED)
        training = in_split(other.examples, "train")
        if cache_root:
            from tfscst.data.likeness import copies, sketch_photos  # NumPy is slow to import

            scored_sketches = sketch_photos([example.photo for example in scored], cache_root)
            training_sketches = sketch_photos([example.photo for example in training], cache_root)
            for scored_index, training_index in copies(scored_sketches, training_sketches):
                yield training[training_index], scored[scored_index]
        elif checks.feature_hashes:
            scored_by_hash = dict(zip(checks.feature_hashes(one, scored), scored, strict=True))
            for key, example in zip(checks.feature_hashes(other, training), training, strict=True):
                if key and key in scored_by_hash:
                    yield example, scored_by_hash[key]


def _is_trained_and_scored(group: Sequence[Example]) -> bool:
    return bool(in_split(group, "train") and in_split(group, *_SCORED))


def _refuse_divided_groups(dataset: Dataset) -> None:
    """Raises `InputError` if the data's own splits train on part of a group and score the rest."""
    groups = _groups_by_name(dataset.listed)
    divided = [name for name, group in groups.items() if _is_trained_and_scored(group)]
    if divided:
        raise InputError(
            f"{dataset.source}: its own splits divide groups of data.group_by between training and "
            f"scoring: {short_list(divided)}. Put each group in one split, or remove the splits."
        )


def _refuse_shared_photos(dataset: Dataset) -> None:
    """Raises `InputError` if the annotations put the same photo in two splits."""
    counts = Counter(str(example.photo) for example in dataset.examples)
    shared = [example for example in dataset.examples if counts[str(example.photo)] > 1]
    if shared:
        repeats = [example for example in shared if example.photo == shared[0].photo]
        places = [f"{example.split} at {example.where}" for example in repeats]
        raise InputError(
            f"{dataset.source}: these photos are in two splits: "
            f"{short_list(dict.fromkeys(example.name for example in shared))} (the first is in "
            f"{' and '.join(places[:2])}). Keep each photo in one, or validation will score what "
            "was trained on."
        )


def _groups_by_name(examples: Iterable[Example]) -> dict[str, Group]:
    """Returns the examples that share each value of `data.group_by`."""
    groups = defaultdict(list)
    for example in examples:
        for name in example.groups:
            groups[name].append(example)
    return groups


def _identical_photos(
    examples: Iterable[Example], is_relevant: Callable[[Group], bool] = lambda _: True
) -> list[Group]:
    """Returns the groups of examples with identical files for which `is_relevant` is true.

    Files are compared by size, then by a sample of their bytes, and then in full. Groups that are
    not relevant are dropped at each step, so `is_relevant` must also be true of every superset of a
    relevant group.
    """
    groups = [list(examples)]
    for key_of in (os.path.getsize, _middle_bytes_hash, file_digest):
        by_key: dict[Hashable, Group] = defaultdict(list)
        for index, group in enumerate(groups):
            for example in group:
                with suppress(OSError):  # feature extraction reports an unreadable photo
                    by_key[index, key_of(example.photo)].append(example)
        groups = [group for group in by_key.values() if len(group) > 1 and is_relevant(group)]
    return groups


def _hash_order(group: Group) -> tuple[str, str]:
    """Returns a sort key that shuffles groups reproducibly, by a hash of a photo's name."""
    photos = (example.photo for example in group)
    name, path = min((unicodedata.normalize("NFC", photo.name), str(photo)) for photo in photos)
    return json_digest(name), path


class _Groups:
    """A partition of examples, in which each begins alone."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples
        self._group_of = {id(example): [example] for example in examples}

    def join(self, links: Iterable[Group], largest: int | None = None) -> None:
        """Joins the groups of each link's examples in turn, unless that would exceed `largest`."""
        for linked in links:
            *others, kept = sorted(self._groups_of(linked), key=len)
            moved = [example for group in others for example in group]
            if largest is None or len(kept) + len(moved) <= largest:
                kept += moved
                self._group_of |= {id(example): kept for example in moved}

    def all(self) -> list[Group]:
        return self._groups_of(self.examples)

    def _groups_of(self, examples: Iterable[Example]) -> list[Group]:
        groups = (self._group_of[id(example)] for example in examples)
        return list({id(group): group for group in groups}.values())


def _middle_bytes_hash(photo: Path) -> int:
    with photo.open("rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _SAMPLE_BYTES) // 2)
        return hash(file.read(_SAMPLE_BYTES))


def _spread_over_folders(groups: Sequence[Group]) -> list[Group]:
    """Shuffles the groups so that the first of them draw on each folder in proportion."""
    firsts = [min(example.photo for example in group) for group in groups]
    # Paths are hashed without their common folder, so that the order stays if the dataset moves.
    depth = len(common_folder(firsts).parts)
    by_folder = defaultdict(list)
    for photo, group in zip(firsts, groups, strict=True):
        name = unicodedata.normalize("NFC", "/".join(photo.parts[depth:]))
        by_folder[photo.parent].append((json_digest(name), group))
    placed = []
    for hashed in by_folder.values():
        size = sum(len(group) for _, group in hashed)
        before = 0
        for digest, group in sorted(hashed, key=itemgetter(0)):
            # The jitter gives a folder of one or two photos the same chance as any other.
            jitter = int(digest[-4:], 16) / 16**4
            placed.append(((before + jitter * len(group)) / size, group))
            before += len(group)
    return [group for _, group in sorted(placed, key=itemgetter(0))]


def _roughly(groups: Sequence[Group], wanted: int, total: int) -> Group:
    """Returns the first groups that reach the wanted size within twice that, or the smallest."""
    chosen = _first_that_fit(groups, wanted, most=min(2 * wanted, total // 2))
    smallest = min(groups, key=len, default=[])
    return chosen or (smallest if len(smallest) < total else [])


def _first_that_fit(groups: Iterable[Group], wanted: int, most: int) -> Group:
    chosen: Group = []
    for group in groups:
        if len(chosen) < wanted and len(chosen) + len(group) <= most:
            chosen += group
    return chosen
