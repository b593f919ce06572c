"""Finds the photos that annotations name, or the ready-made features that replace them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfscst.config.settings import DataSettings
from tfscst.data.examples import MOST_LOST, Example
from tfscst.data.folders import Folder
from tfscst.data.names import FEATURES_SUFFIX, bare_name, is_photo_name, split_in_name
from tfscst.runs.older_formats.reading import reading_rules
from tfscst.support.errors import InputError, short_list
from tfscst.support.files import absolute

ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|.*text", re.IGNORECASE)
# Labelling tools put a hash, a UUID or a time before the name of a photo that is uploaded.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8,}(?:-[0-9a-f]{4}){0,3}(?:-[0-9a-f]{12})?[-_](?=\w)")
_NAMES_TRIED = 40  # about this many names are looked up to choose a folder
_TSV_NAME = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)  # COCO's come in numbered parts
# An id, a width, a height, the number of boxes, and the boxes in Base64.
_TSV_ROW = re.compile(rb"^[^\t\n]+(?:\t[\d.]+){3}\t(?:b')?[A-Za-z0-9+/]{20}", re.MULTILINE)

_Lookup = tuple[Folder, Sequence[str]]
"""The folder in which a photo was looked for, and the names of the files that match it."""


class _Tail(NamedTuple):
    """The last parts of paths. A path from another machine may match only in those."""

    length: int = 0
    """The number of parts. Zero stands for the whole path."""
    shared: Container[tuple[str, ...]] = ()
    """The tails that several paths end in. Finding one of them says nothing about a folder."""


class _Place(NamedTuple):
    """Where the photos may be: a folder, and the tail of their paths that is looked up in it."""

    folder: Folder
    tail: _Tail

    def find(self, example: Example) -> _Lookup:
        return self.folder.find(example.photo.parts[-self.tail.length :])

    def holds(self, example: Example) -> bool:
        parts = example.photo.parts[-self.tail.length :]
        _, matches = self.folder.find(parts)
        return bool(matches) and parts not in self.tail.shared


def dataset_root(annotations: Path) -> Path:
    """Returns the folder of the annotations, or its parent if it has a name like `annotations`."""
    folder = annotations if annotations.is_dir() else annotations.parent
    return folder.parent if ANNOTATION_FOLDER.fullmatch(folder.name) else folder


class PhotoFinder:
    """Looks for photos under `data.images`, or else under the folders of `annotations`."""

    def __init__(self, settings: DataSettings, *annotations: Path) -> None:
        paths = [absolute(settings.images)] if settings.images else map(dataset_root, annotations)
        self.roots = [Folder(path) for path in dict.fromkeys(paths)]
        self._is_folder_given = bool(settings.images)
        self._rules = reading_rules(settings)

    def locate(self, examples: Sequence[Example], file_split: str | None) -> list[str]:
        """Makes each example's `photo` absolute, or marks it as `lost`. Returns notes for the user.

        A split's photos are looked for in one folder, at most two levels under the first root that
        has any of them. Choosing the folder once keeps `train/1.jpg` from being taken for
        `val/1.jpg`. If that folder lacks too many, the photos may be spread over several.

        Args:
            file_split: The split of the annotation file, for examples that name none.
        """
        if not examples:
            return []
        notes = self._drop_upload_prefixes(examples) if self._rules.weighs_contents else []
        if self._is_folder_given and examples[0].photo.is_absolute():
            tails = [*_usable_tails(examples), _Tail()]  # the given folder wins over whole paths
        else:
            tails = [_Tail(), *_usable_tails(examples)]
        by_split = defaultdict(list)
        for example in examples:
            by_split[example.split or file_split].append(example)
        for split, split_examples in by_split.items():
            place, root = self._choose_place(split_examples, tails, split)
            lookups = [place.find(example) for example in split_examples]
            folder = lookups[0][0].path
            folder_split = split_in_name(folder, self._rules)
            if sum(not matches for _, matches in lookups) > MOST_LOST * len(lookups):
                lookups = _find_scattered(split_examples, root) or lookups
            elif split and split == file_split and folder_split not in (None, split):
                notes.append(f"The {split} photos are taken from {folder}.")
            for example, lookup in zip(split_examples, lookups, strict=True):
                _set_photo(example, *lookup)
        return notes

    def _drop_upload_prefixes(self, examples: Sequence[Example]) -> list[str]:
        """Renames the photos if they are found only without the prefix, and returns a note."""
        if not all(_UPLOAD_PREFIX.match(example.photo.name) for example in examples):
            return []
        plain = {each.photo: Path(_UPLOAD_PREFIX.sub("", each.photo.name)) for each in examples}
        folders = [folder for root in self.roots for folder in root.walk()]

        def any_is_found(paths: Iterable[Path]) -> bool:
            names = (path.name for path in islice(paths, _NAMES_TRIED))
            return any(folder.photos_named(name) for name in names for folder in folders)

        if any_is_found(plain) or not any_is_found(plain.values()):
            return []
        first = examples[0].photo.name
        if len(set(plain.values())) < len(plain):
            raise InputError(
                f"Names such as {first} have the prefix of an upload, and some are the same "
                "without it. Use the photos that the labelling tool exports."
            )
        for example in examples:
            example.photo = plain[example.photo]
        return [f"Photos are found without the prefix of names such as {first}."]

    def _choose_place(
        self, examples: Sequence[Example], tails: list[_Tail], split: str | None
    ) -> tuple[_Place, Folder]:
        """Returns the place that best matches a sample of the examples, and its root."""
        sample = examples[:: max(1, len(examples) // _NAMES_TRIED)]
        has_folders = any(len(example.photo.parts) > 1 for example in sample)
        # One photo that is where its path says is enough. Otherwise missing photos could send the
        # search to their masks, or to another year's namesakes.
        are_enough = any if self._rules.weighs_contents else all
        for root in self.roots:
            as_written = _Place(root, tails[0])
            if has_folders and are_enough(map(as_written.holds, sample)):
                return as_written, root
            ranked = []
            for folder in root.walk():
                is_for_split = bool(split) and split_in_name(folder.path, self._rules) == split
                is_trusted = is_for_split and not has_folders
                depth = len(folder.path.parts)
                for order, tail in enumerate(tails):
                    place = _Place(folder, tail)
                    hits = sum(map(place.holds, sample))
                    if hits:
                        ranked.append(((is_trusted, hits, -order, is_for_split, -depth), place))
            if not ranked:
                continue
            best_rank, best = max(ranked, key=lambda pair: pair[0])
            is_trusted = best_rank[0]
            if self._rules.is_strict and not (has_folders or is_trusted):
                # Finding more bare names does not show which of two namesakes a row means.
                depth = len(best.folder.path.parts)
                rivals = [place for _, place in ranked if len(place.folder.path.parts) == depth]
            else:
                rivals = [place for rank, place in ranked if rank == best_rank]
            self._refuse_namesakes(sample, best, rivals)
            return best, root
        return _Place(self.roots[0], _Tail()), self.roots[0]

    def _refuse_namesakes(
        self, sample: Sequence[Example], best: _Place, rivals: list[_Place]
    ) -> None:
        """Raises `InputError` if a photo of the best place is in another folder too."""
        for example in filter(best.holds, sample):
            folders = {place.folder.path for place in rivals if place.holds(example)}
            if len(folders) > 1:
                remedy = "choose one with --images"
                if self._is_folder_given:
                    remedy = "name just one of them"
                raise InputError(
                    f"The photos' names, such as {example.name}, fit several folders "
                    f"({short_list(sorted(folders))}). Write each photo's folder too, or {remedy}."
                )


def _usable_tails(examples: Sequence[Example]) -> list[_Tail]:
    """Returns the tails that keep all paths distinct, as two parts do `cats/1.jpg`, `dogs/1.jpg`.

    Among URLs from many sites a few file names always repeat, so there every length is usable.
    """
    paths = {example.photo.parts for example in examples}
    are_urls = all(example.url for example in examples)
    longest_tail = min(3, max(map(len, paths)) - 1)
    tails = []
    for length in range(longest_tail, 0, -1):
        counts = Counter(parts[-length:] for parts in paths)
        shared = {parts for parts, count in counts.items() if count > 1}
        if are_urls or not shared:
            tails.append(_Tail(length, shared))
    return tails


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
        name = example.photo.name
        folders = [each for each in folders_by_name[bare_name(name)] if each.photos_named(name)]
        if len(folders) > 1:
            return None
        lookups.append(folders[0].find([name]) if folders else (root, ()))
    return lookups


def _set_photo(example: Example, folder: Folder, matches: Sequence[str]) -> None:
    """Sets the example's path, and marks it as `lost` unless exactly one file matches."""
    written = example.photo.as_posix()
    example.photo = folder.path / (matches[0] if len(matches) == 1 else example.photo.name)
    if not matches:
        example.lost = f"the photo {written} was not found"
    elif len(matches) > 1:
        example.lost = f"the name {written} fits {short_list(sorted(matches))}; write it in full"


def is_feature_table(path: Path) -> bool:
    """Returns whether a file is a bottom-up-attention TSV of features, reading only its start."""
    if not (_TSV_NAME.search(path.name) and path.is_file()):
        return False
    with path.open("rb") as file:
        return bool(_TSV_ROW.search(file.read(2000)))


def find_features(root: Folder, examples: Sequence[Example]) -> str | None:
    """Returns the folder under `root` that holds the examples' features, or None.

    If each split has its own folder of features, the result is their common parent.
    """
    names = {bare_name(str(example.id)) for example in examples}
    names |= {bare_name(example.photo.stem) for example in examples}

    def is_features(path: Path) -> bool:
        is_array = FEATURES_SUFFIX.fullmatch(path.suffix)
        return bare_name(path.stem) in names if is_array else is_feature_table(path)

    feature_folders = [
        folder.path
        for folder in root.walk()
        if any(is_features(folder.path / name) for name in folder.files)
    ]
    splits = {split_in_name(path) for path in feature_folders} - {None}
    if len(feature_folders) > max(1, len(splits)):
        raise InputError(
            f"{root.path} has features in several folders ({short_list(feature_folders)}). "
            "Choose one with --features PATH."
        )
    return os.path.commonpath(feature_folders) if feature_folders else None
