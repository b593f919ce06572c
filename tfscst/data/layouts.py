"""Finds a dataset's annotation files, and opens each in its layout."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from tfscst.config.data import DataSettings
from tfscst.data.feature_search import is_feature_table
from tfscst.data.folders import Folder
from tfscst.data.locating import ANNOTATION_FOLDER
from tfscst.data.names import (
    shard_of,
    split_in_name,
    split_name,
    split_of_file,
    split_of_folder,
    standard_split,
)
from tfscst.data.outputs import is_own_output
from tfscst.data.parts import Opened, Part
from tfscst.data.readers import BINARY_FORMATS
from tfscst.data.readers.base import NEEDED_SPLITS, AnnotationFile, Fit
from tfscst.data.readers.headers import HEADER_LIMIT
from tfscst.data.readers.sidecar import has_photo_beside, sidecars_in
from tfscst.data.rivals import Reading, best_reading
from tfscst.data.split_lists import lists_in
from tfscst.support.errors import InputError, some
from tfscst.support.terminal import log

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".token", ".csv", ".tsv", *BINARY_FORMATS)
_REMEDIES = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "Unpack it first."),
    ".arrow": "Save the dataset with `to_parquet`, or pass it to `CaptionEstimator.fit`.",
}
# COCO's and Flickr8k's downloads hold these beside the captions. Some are huge.
_NOT_CAPTIONS = re.compile(
    r"^(instances_|person_keypoints_|stuff_|panoptic_|image_info_)|\.lemma\."
)
_MOST_TEXT_FILES = 100  # a folder with more .txt files than this is taken to hold sidecars
_SIGN_OF_CAPTIONS = re.compile(rb"caption|annotation|\.(jpe?g|png|webp|tiff?|heic)", re.IGNORECASE)
_BYTES_SNIFFED = 2**16
_COUNTED_SHARD = re.compile(r"(?:(?:part|shard|chunk)[-_.]?|(?<!\d)0)(\d+)$", re.IGNORECASE)


def detect_layout(path: Path, settings: DataSettings, cache_root: Path | None) -> list[Part]:
    """Returns the annotations at `path`, which is a file or a folder.

    There are several parts if each split has its own file, or each folder its own `metadata` file.
    Photos inside the files will be written under `cache_root`, unless that is None.
    """
    new_file = partial(AnnotationFile, settings=settings, cache_root=cache_root)
    if os.path.isdir(path):  # noqa: PTH112  # `Path.is_dir` raises on an impossible name
        return _Search(Folder(path), new_file, settings.rules).parts()
    return [Part([open_annotations(new_file(path))], split_of_file(path, settings.rules))]


def open_annotations(file: AnnotationFile) -> Opened:
    """Opens one file, or raises `InputError` if it is in no known layout."""
    path = file.path
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if remedy := _REMEDIES.get(path.suffix.lower()):
        raise InputError(f"{path}: {path.suffix} files are not read. {remedy}")
    if is_feature_table(path):
        raise InputError(f"{path} holds features. Give it as --features, and captions as --data.")
    opened = Opened.of(file)
    if opened.contents.fit <= Fit.NO:
        raise _unknown_layout_error(path, opened.contents.fit == Fit.EMPTY, file.holds_results)
    return opened


class _Search:
    """A search of a dataset's folder. Names and formats suggest a reading, and photos check it."""

    def __init__(
        self, root: Folder, new_file: Callable[[Path], AnnotationFile], rules: int
    ) -> None:
        self._root, self._new_file, self._rules = root, new_file, rules
        self._opened: list[Part] = []
        self._unreadable: dict[Path, InputError] = {}
        self._outputs: list[Path] = []
        self._takes_outputs = rules == 1

    def parts(self) -> list[Part]:
        """Returns the annotations. tfscst's own outputs count only if nothing else does."""
        parts = self._fitting()
        if not parts and self._outputs:
            self._takes_outputs = True
            parts = self._fitting()
        elif not any(part.split == "train" for part in parts):
            # A model's captions may be the training split, beside people's in a file named alike.
            names = {_name_without_split(part.path) for part in parts if part.split}
            alike = (path for path in self._outputs if _name_without_split(path) in names)
            parts += self._open([path for path in alike if split_of_file(path) == "train"])
        for path, error in self._unreadable.items():
            if self._rules > 1 and _may_hold_captions(path):
                raise InputError(f"{error} If it holds no captions, move it away.")
        if not parts:
            raise [*self._unreadable.values(), _unknown_layout_error(self._root.path)][0]
        for error in self._unreadable.values():
            log.warning(f"Left out {error}")
        usual = self._best_fitting(parts)
        reading = Reading(self._root.path, usual) if self._is_one_dataset(usual) else None
        if self._rules > 1:
            reading = best_reading(reading, self._other_readings(reading))
        if not reading:
            raise InputError(
                f"{self._root.path} holds several caption files "
                f"({some((part.file.name for part in usual), shown=5)}). Give the path of one, or "
                "of a folder that has one for each split."
            )
        self._check_whole(reading.parts)
        return reading.parts

    def _fitting(self) -> list[Part]:
        """Looks for annotations in the usual places, then as sidecars, and then deeper."""
        usual_folders = [self._root, *filter(self._is_usual_place, self._root.children)]
        parts = self._open_all(usual_folders)
        if any(part.fit == Fit.SURE for part in parts):
            return parts
        has_problems = bool(self._unreadable)
        other_folders = [folder for folder in self._root.walk() if folder not in usual_folders]
        if self._has_sidecars_beside_photos:
            if self._rules > 1 and len(self._text_files) <= _MOST_TEXT_FILES:
                self._open_all(other_folders)  # a few notes must not hide a table
            return [self._sidecars()]
        deeper = self._open_all(other_folders)
        parts += [part for part in deeper if part.fit == Fit.SURE]
        if any(part.fit > Fit.WEAK for part in parts):
            return parts
        fitting = [part for part in parts if part.fit > Fit.NO]
        fitting = fitting or [part for part in deeper if part.fit > Fit.NO]
        # Sidecars' photos may be elsewhere, and a few sidecars may look like ids and captions.
        if len(self._text_files) > 1 + 2 * len(fitting) and not has_problems:
            return [self._sidecars()]
        return fitting

    @cached_property
    def _text_files(self) -> list[tuple[Folder, str]]:
        return [
            (folder, name)
            for folder in self._root.walk()
            for name in sidecars_in(folder, self._rules)
        ]

    @cached_property
    def _has_sidecars_beside_photos(self) -> bool:
        return any(has_photo_beside(folder, name) for folder, name in self._text_files)

    def _sidecars(self) -> Part:
        return Part([Opened.of(self._new_file(self._root.path))], None)

    def _best_fitting(self, parts: list[Part]) -> list[Part]:
        """Returns the parts that fit best, and those of the splits that they lack."""

        def rank(part: Part) -> tuple[Fit, bool]:
            return part.fit, part.path.suffix != ".parquet"  # beside a table, it is usually a copy

        best = max(map(rank, parts))
        chosen = [part for part in parts if rank(part) == best]
        if splits := {part.split for part in chosen} - {None}:
            # Another split's file must not be dropped silently just because it fits less well.
            for part in (part for part in parts if part.split and part.split not in splits):
                is_alike = part.path.suffix == chosen[0].path.suffix
                if part.fit > (Fit.NO if is_alike else Fit.WEAK):
                    chosen.append(part)
        return chosen

    def _is_one_dataset(self, parts: list[Part]) -> bool:
        """Returns whether there is one part, or one for each split or for each folder."""
        labels = set()
        for part in filter(lambda part: part.split, parts):
            # `restval` and `train` are one split, as are `eval` and `test`, but by two names.
            is_later_name = split_of_file(part.path, rules=1) is None
            labels.add((part.split, shard_of(part.path)[0] == "restval", is_later_name))
        folders = {part.path.parent for part in parts if part.path.stem.lower() == "metadata"}
        return len(parts) <= max(1, len(labels), len(folders))

    def _other_readings(self, usual: Reading | None) -> list[Reading]:
        """Returns the sidecars and the other files, of which those named alike go together."""
        chosen = usual.parts if usual else []
        has_table = any(
            part.fit == Fit.SURE for part in self._opened if part.path.suffix != ".parquet"
        )
        by_name = defaultdict(list)
        for part in self._opened:
            if part not in chosen and not (has_table and part.path.suffix == ".parquet"):
                by_name[_name_without_split(part.path)].append(part)
        readings = [Reading(self._root.path, parts) for parts in by_name.values()]
        has_sidecars = self._has_sidecars_beside_photos or len(self._text_files) > 1 + 2 * len(
            chosen
        )
        if has_sidecars and not (usual and usual.is_sidecars):
            readings.append(Reading(self._root.path, [self._sidecars()]))
            if not self._has_sidecars_beside_photos:
                readings[-1].fit = Fit.WEAK
        return [reading for reading in readings if reading.fit > Fit.NO]

    def _check_whole(self, parts: list[Part]) -> None:
        """Raises `InputError` if shards, or a split's captions, are missing. Rules 1 only warn."""
        problems = [_missing_shards(part) for part in parts]
        splits = {part.split for part in parts}
        lists = lists_in(Folder(parts[0].path.parent), self._rules) if len(parts) == 1 else {}
        for part in (part for part in self._opened if part.path.name not in lists):
            is_alike = part.path.suffix == parts[0].path.suffix and parts[0].split and part.split
            is_lacking = is_alike and part.split not in splits
            for file, contents in part.shards if is_lacking or part in parts else ():
                if contents.fit <= Fit.NO and (not is_lacking or _may_hold_captions(file.path)):
                    problem = f"{file.path} has no captions in a known layout. Check the file."
                    if part.split in NEEDED_SPLITS:
                        problems.append(problem)
                    else:  # many datasets withhold their test captions
                        log.warning(
                            f"{file.path} is left out: it has no captions in a known layout."
                        )
        for problem in filter(None, problems):
            if self._rules > 1:
                raise InputError(problem)
            log.warning(problem)

    def _open_all(self, folders: Iterable[Folder]) -> list[Part]:
        paths = []
        for path in (path for folder in folders for path in _candidates(folder, self._rules)):
            if self._takes_outputs or not is_own_output(path):
                paths.append(path)
            else:
                self._outputs.append(path)
        return self._open(paths)

    def _open(self, candidates: Iterable[Path]) -> list[Part]:
        """Opens files, joining shards, and notes those that cannot be read."""
        families: dict[tuple[object, ...], list[Path]] = defaultdict(list)
        for path in candidates:
            stem, count = shard_of(path)
            # Numbered text files are as likely to be sidecars.
            is_named = count or path.suffix != ".txt" or split_in_name(path, self._rules)
            is_shard = stem != path.stem and is_named
            families[(path.parent, stem, count, path.suffix) if is_shard else (path,)].append(path)
        parts = []
        for paths in families.values():
            stem, count = shard_of(paths[0])
            # A whole dataset may well lie in a folder called `train_data`.
            rules = 1 if paths[0].parent == self._root.path else self._rules
            split = split_in_name(paths[0], self._rules) or split_of_file(paths[0], rules)
            files = list(map(self._new_file, paths))
            for file in files:
                file.name = file.path.relative_to(self._root.path).as_posix()
            try:
                shards = list(map(Opened.of, files))
            except InputError as error:
                # A stray file is harmless, but these may be one split's captions.
                if split or count or stem.lower() == "metadata":
                    raise
                self._unreadable[paths[0]] = error
            else:
                # The Hugging Face Hub names shards for their split, whatever that is called.
                parts.append(
                    Part(shards, split or (count and split_name(stem, self._rules)) or None)
                )
        self._opened += parts
        return parts

    def _is_usual_place(self, folder: Folder) -> bool:
        name = folder.path.name
        if ANNOTATION_FOLDER.fullmatch(name) or split_of_folder(name, self._rules):
            return True
        # Beside folders of splits, another with a `metadata` file is not to be dropped in silence.
        return (
            self._rules > 1
            and self._has_split_folders
            and bool(folder.files_ending("metadata.jsonl", "metadata.csv"))
        )

    @cached_property
    def _has_split_folders(self) -> bool:
        return any(split_of_folder(folder.path.name) for folder in self._root.children)


def _candidates(folder: Folder, rules: int) -> list[Path]:
    """Returns the files of a folder that may hold annotations, judging mostly by their names."""
    text_files = sidecars_in(folder, rules)
    sidecars = set(text_files) if len(text_files) > _MOST_TEXT_FILES else set()
    paths = (
        folder.path / name
        for name in folder.files_ending(*_SUFFIXES)
        if name not in sidecars
        and not _NOT_CAPTIONS.search(name)
        and not has_photo_beside(folder, name)
    )
    return [path for path in paths if path.is_file() and not is_feature_table(path)]


def _name_without_split(path: Path) -> tuple[str, ...]:
    words = re.findall(r"[^\W\d_]+|\d+", shard_of(path)[0])
    return *(word for word in words if not standard_split(word)), path.suffix


def _may_hold_captions(path: Path) -> bool:
    """Returns whether a file that cannot be read is more than a note or another program's own."""
    if path.stem.lower() in ("readme", "license", "licence"):
        return False
    with suppress(OSError), path.open("rb") as file:
        start = file.read(_BYTES_SNIFFED).replace(b"\0", b"").strip()
        is_binary = path.suffix.lower() in BINARY_FORMATS
        return (
            is_binary or not start or bool(_SIGN_OF_CAPTIONS.search(os.fsencode(path.name) + start))
        )
    return True


def _missing_shards(part: Part) -> str | None:
    """Returns a message if the shards' names give their number, or have a gap, and some lack."""
    matches = (_COUNTED_SHARD.search(file.path.stem) for file, _ in part.shards)
    numbers = [int(match[1]) for match in matches if match]
    count = shard_of(part.path)[1] or max(numbers, default=0) - min(numbers, default=0) + 1
    if len(part.shards) >= count:
        return None
    return (
        f"Of the {count} shards like {part.path}, only {len(part.shards)} are there. Download the "
        "others, or rename these as `train-0-of-2` and `train-1-of-2` to use just them."
    )


def _unknown_layout_error(
    path: Path, is_empty: bool = False, is_results: bool = False
) -> InputError:
    cause = "the file is empty" if is_empty else "found no captions in a known layout"
    if is_results:
        return InputError(
            f"{path}: {cause}. The simplest results are a list: "
            '[{"image_id": 1, "caption": "..."}].'
        )
    return InputError(
        f"{path}: {cause}. The formats are delimited text, lines of a name and a caption, JSON, "
        "JSON Lines, Parquet, .xlsx and sidecar files. The simplest is a CSV file whose first "
        f"line is `image,caption`. {HEADER_LIMIT}"
    )
