"""Finds the photos that annotations name."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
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
    if settings.rules > 1 and all(_UPLOAD_PREFIX.match(each.photo.name) for each in examples):
        return _locate_uploads(examples, roots, split, settings)
    return _locate(examples, roots, split, settings)


def _locate_uploads(
    examples: Sequence[Example], roots: Sequence[Folder], split: str | None, settings: DataSettings
) -> list[str]:
    """Looks for photos by their names, or if none is found, by those without the prefix."""
    written = [example.photo for example in examples]
    notes = _locate(examples, roots, split, settings)
    if not all(example.lost for example in examples):
        return notes
    names = {path: Path(_UPLOAD_PREFIX.sub("", path.name)) for path in written}
    pairs = zip(examples, written, strict=True)
    renamed = [replace(example, photo=names[path], lost=None) for example, path in pairs]
    _locate(renamed, roots, split, settings)
    if len(set(names.values())) < len(names) or all(example.lost for example in renamed):
        for example in examples:
            example.lost = f"{example.lost}; its name has the prefix of an upload"
        return notes
    for example, found in zip(examples, renamed, strict=True):
        example.photo, example.lost = found.photo, found.lost
    return [f"Photos are found without the prefix of names such as {written[0].name}."]


def _locate(
    examples: Sequence[Example], roots: Sequence[Folder], split: str | None, settings: DataSettings
) -> list[str]:
    tails = _usable_tails(examples)
    # A folder that the user has named wins over absolute paths.
    prefers_tails = settings.images and examples[0].photo.is_absolute()
    tails = {**tails, _WHOLE: ()} if prefers_tails else {_WHOLE: (), **tails}
    by_split = defaultdict(list)
    for example in examples:
        by_split[example.split or split].append(example)
    notes = []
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
        # A few missing photos must not send the search to their masks or thumbnails.
        if held == len(sample) or (settings.rules > 1 and 2 * held > len(sample)):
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
            place, *tied = (place for rank, place in ranked if rank == best)
            present = filter(place.holds, sample)
            if any(other.holds(example) for example in present for other in tied):
                folders = some(candidate.folder.path for candidate in (place, *tied))
                remedy = "Name just one of them." if settings.images else "Choose: --images."
                raise InputError(f"The photos' names fit several folders ({folders}). {remedy}")
            if settings.rules > 1 and not paths_have_folders and not best[0]:
                _refuse_namesakes(sample, [other.folder for _, other in ranked])
            return place, root
    return _Place(roots[0], _WHOLE), roots[0]


def _refuse_namesakes(sample: Sequence[Example], folders: Sequence[Folder]) -> None:
    """Raises `InputError` if each name has as many captions as there are photos of that name."""
    holders = [
        [folder.path for folder in folders if folder.photos_named(example.photo.name)]
        for example in sample
    ]
    counts = [len(example.captions) for example in sample]
    if len(set(counts)) > 1 and counts == list(map(len, holders)):
        index = counts.index(max(counts))
        raise InputError(
            f"{sample[index].where}: {sample[index].name} fits a photo in each of "
            f"{some(holders[index])}, and has a caption for each. Write each photo's folder too."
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
