"""Finds the photos that annotations name."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfscst.config.data import DataSettings
from tfscst.data.examples import MOST_LOST, Dataset, Example, Skipped, too_many_lost
from tfscst.data.folders import Folder
from tfscst.data.names import bare_name, is_photo_name, split_in_name
from tfscst.support.errors import InputError, some
from tfscst.support.files import absolute

ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|.*text", re.IGNORECASE)
# Labelling tools put a hash, a UUID or a time before the name of a photo that is uploaded.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8,}(?:-[0-9a-f]{4}){0,3}(?:-[0-9a-f]{12})?[-_](?=\w)")
_NAMES_TRIED = 40  # about this many names are looked up to choose a folder
# A path from another machine may match only in its last few parts, which are called its tail.
_TAILS = (3, 2, 1)
_WHOLE = 0  # the tail that stands for the whole path

_Tails = Mapping[int, Container[tuple[str, ...]]]
"""The tail lengths to try, in order, each with the tails that several paths end in."""
_Lookup = tuple[Folder, Sequence[str]]
"""The folder in which a photo was looked for, and the names of the files that match it."""


class _Place(NamedTuple):
    """A candidate for where the photos are: a folder, and how paths are resolved against it."""

    folder: Folder
    tail: int
    """The number of a path's last parts that are looked up in the folder, or `_WHOLE`."""
    shared: Container[tuple[str, ...]] = ()
    """The tails that several paths end in. Finding one of them says nothing about the place."""

    def find(self, example: Example) -> _Lookup:
        return self.folder.find(example.photo.parts[-self.tail :])

    def holds(self, example: Example) -> bool:
        is_shared = example.photo.parts[-self.tail :] in self.shared
        return not is_shared and bool(self.find(example)[1])


def dataset_root(annotations: Path) -> Path:
    """Returns the folder of the annotations, or its parent if it has a name like `annotations`."""
    folder = annotations if annotations.is_dir() else annotations.parent
    return folder.parent if ANNOTATION_FOLDER.fullmatch(folder.name) else folder


def photo_roots(images: str | Path | None, *annotations: Path) -> list[Folder]:
    """Returns the folders to look for photos in: `images`, or else those of the annotations."""
    paths = [absolute(images)] if images else map(dataset_root, annotations)
    return [Folder(path) for path in dict.fromkeys(paths)]


def locate_photos(
    examples: Sequence[Example], roots: Sequence[Folder], split: str | None, settings: DataSettings
) -> list[str]:
    """Makes each example's `photo` absolute, or marks it as `lost`. Returns notes for the user.

    A split's photos are looked for in one folder, at most two levels under the first of `roots`
    that has any of them. Choosing the folder once keeps `train/1.jpg` from being taken for
    `val/1.jpg`. If that folder lacks too many, the photos may be spread over several.

    Args:
        split: The split of the annotation file, for examples that name none.
    """
    if not examples:
        return []
    notes = _drop_upload_prefixes(examples, roots) if settings.rules > 1 else []
    tails = _usable_tails(examples)
    # A folder that the user has named wins over absolute paths.
    prefers_tails = settings.images and examples[0].photo.is_absolute()
    tails = {**tails, _WHOLE: ()} if prefers_tails else {_WHOLE: (), **tails}
    by_split = defaultdict(list)
    for example in examples:
        by_split[example.split or split].append(example)
    for name, split_examples in by_split.items():
        place, root = _choose_place(split_examples, roots, tails, name, settings)
        lookups = [place.find(example) for example in split_examples]
        folder = lookups[0][0].path
        if sum(not matches for _, matches in lookups) > MOST_LOST * len(lookups):
            lookups = _find_scattered(split_examples, root) or lookups
        elif name and name == split and split_in_name(folder, settings.rules) not in (None, name):
            notes.append(f"The {name} photos are taken from {folder}.")
        for example, lookup in zip(split_examples, lookups, strict=True):
            _set_photo(example, *lookup)
    return notes


def _drop_upload_prefixes(examples: Sequence[Example], roots: Sequence[Folder]) -> list[str]:
    """Renames the photos if they are found only without the prefix, and returns a note on that."""
    if not all(_UPLOAD_PREFIX.match(example.photo.name) for example in examples):
        return []
    plain = {each.photo: Path(_UPLOAD_PREFIX.sub("", each.photo.name)) for each in examples}
    folders = [folder for root in roots for folder in root.walk()]

    def any_is_found(paths: Iterable[Path]) -> bool:
        names = (path.name for path in islice(paths, _NAMES_TRIED))
        return any(folder.photos_named(name) for name in names for folder in folders)

    if any_is_found(plain) or not any_is_found(plain.values()):
        return []
    first = examples[0].photo.name
    if len(set(plain.values())) < len(plain):
        raise InputError(
            f"Names such as {first} have the prefix of an upload, and some are the same without "
            "it. Use the photos that the labelling tool exports."
        )
    for example in examples:
        example.photo = plain[example.photo]
    return [f"Photos are found without the prefix of names such as {first}."]


def skip_confused_urls(dataset: Dataset) -> None:
    """Skips the examples whose different URLs lead to one file, which can be only one's photo."""
    by_photo = defaultdict(list)
    for example in dataset.examples:
        if example.url:
            by_photo[example.photo].append(example)
    confused = {
        id(example): Skipped(example.where, f"other URLs also end in {example.name}")
        for group in by_photo.values()
        if len({example.url for example in group}) > 1
        and len({example.id for example in group}) > 1
        for example in group
    }
    if confused and too_many_lost(list(confused), len(dataset.examples)):
        where, why = next(iter(confused.values()))
        raise InputError(
            f"{dataset.source}: the URLs of {len(confused):,} of {len(dataset.examples):,} photos "
            f"do not tell their files apart ({where}: {why}). Save each photo under a name of its "
            "own, and give those names in a column `file_name`."
        )
    dataset.skipped += confused.values()
    dataset.examples = [example for example in dataset.examples if id(example) not in confused]


def _usable_tails(examples: Sequence[Example]) -> _Tails:
    """Returns the tail lengths that keep all paths distinct, as `cats/1.jpg` and `dogs/1.jpg`.

    Among URLs from many sites a few file names always repeat, so there every length is usable.
    """
    paths = {example.photo.parts for example in examples}
    longest, are_urls = max(map(len, paths)), all(example.url for example in examples)
    tails = {}
    for tail in (tail for tail in _TAILS if tail < longest):
        counts = Counter(parts[-tail:] for parts in paths)
        if are_urls or len(counts) == len(paths):
            tails[tail] = {parts for parts, count in counts.items() if count > 1}
    return tails


def _choose_place(
    examples: Sequence[Example],
    roots: Sequence[Folder],
    tails: _Tails,
    split: str | None,
    settings: DataSettings,
) -> tuple[_Place, Folder]:
    """Returns the place that best matches a sample of the examples, and the root that it is in."""
    sample = examples[:: max(1, len(examples) // _NAMES_TRIED)]
    paths_have_folders = any(len(example.photo.parts) > 1 for example in sample)
    for root in roots:
        as_written = _Place(root, *next(iter(tails.items())))
        held = sum(map(as_written.holds, sample)) if paths_have_folders else 0
        # Missing photos must not send the search to their masks, or to another year's namesakes.
        if held == len(sample) or (settings.rules > 1 and held):
            return as_written, root
        ranked = []
        for depth, level in enumerate(root.levels()):
            for folder in level:
                is_named_for_split = (
                    bool(split) and split_in_name(folder.path, settings.rules) == split
                )
                for order, (tail, shared) in enumerate(tails.items()):
                    place = _Place(folder, tail, shared)
                    if hits := sum(place.holds(example) for example in sample):
                        trusted = is_named_for_split and not paths_have_folders
                        ranked.append(((trusted, hits, -order, is_named_for_split, -depth), place))
        if ranked:
            best = max(rank for rank, _ in ranked)
            place, *rivals = (place for rank, place in ranked if rank == best)
            is_trusted = best[0]
            if settings.rules > 1 and not (paths_have_folders or is_trusted):
                # Finding more names does not show which of two namesakes a row means.
                depth = len(place.folder.path.parts)
                others = (other for _, other in ranked if other.folder is not place.folder)
                rivals = [other for other in others if len(other.folder.path.parts) == depth]
            _refuse_namesakes(sample, [place, *rivals], settings)
            return place, root
    return _Place(roots[0], _WHOLE), roots[0]


def _refuse_namesakes(
    sample: Sequence[Example], places: Sequence[_Place], settings: DataSettings
) -> None:
    """Raises `InputError` if a photo of the first place is in one of the others too."""
    for example in filter(places[0].holds, sample):
        folders = [place.folder.path for place in places if place.holds(example)]
        if len(folders) > 1:
            remedy = "name just one of them" if settings.images else "choose one with --images"
            raise InputError(
                f"The photos' names, such as {example.name}, fit several folders "
                f"({some(folders)}). Write each photo's folder too, or {remedy}."
            )


def _find_scattered(examples: Sequence[Example], root: Folder) -> list[_Lookup] | None:
    """Looks for each photo in all folders near `root`.

    Returns None if an example's path includes a folder, or if its name is found in two folders.
    """
    if any(len(example.photo.parts) != 1 for example in examples):
        return None
    folders_by_name = defaultdict(list)
    for folder in root.walk():
        for name in {bare_name(file) for file in folder.files if is_photo_name(file)}:
            folders_by_name[name].append(folder)
    lookups = []
    for example in examples:
        folders = folders_by_name[bare_name(example.photo.name)]
        tried = (folder.find(example.photo.parts) for folder in folders)
        first, *others = [(folder, names) for folder, names in tried if names] or [(root, ())]
        if others:
            return None
        lookups.append(first)
    return lookups


def _set_photo(example: Example, folder: Folder, matches: Sequence[str]) -> None:
    """Sets the example's path, and marks it as `lost` unless exactly one file matches."""
    written = example.photo.as_posix()
    example.photo = folder.path / (matches[0] if len(matches) == 1 else example.photo.name)
    if not matches:
        example.lost = f"the photo {written} was not found"
    elif len(matches) > 1:
        example.lost = f"the name {written} fits {some(sorted(matches))}; write it in full"
