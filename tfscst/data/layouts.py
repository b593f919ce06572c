"""Finds a dataset's annotation files, and opens each in its layout."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path

from tfscst.config.data import DataSettings
from tfscst.data.candidates import MOST_TEXT_FILES, candidates_in, may_hold_captions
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
from tfscst.data.outputs import is_corrected, is_own_output
from tfscst.data.parts import Opened, Part
from tfscst.data.readers.base import NEEDED_SPLITS, AnnotationFile, Fit
from tfscst.data.readers.headers import HEADER_LIMIT
from tfscst.data.readers.sidecar import has_photo_beside, sidecars_in
from tfscst.data.rivals import Reading, best_reading
from tfscst.data.split_lists import lists_in
from tfscst.support.errors import InputError, some
from tfscst.support.terminal import log

_REMEDIES = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "Unpack it first."),
    ".arrow": "Save the dataset with `to_parquet`, or pass it to `CaptionEstimator.fit`.",
}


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

    def parts(self) -> list[Part]:
        """Returns the annotations, or raises `InputError` if they are unclear or not whole."""
        parts = self._with_outputs(self._fitting())
        for path, error in self._unreadable.items():
            if self._rules > 1 and may_hold_captions(path):
                raise InputError(f"{error} If it holds no captions, move it away.")
        if not parts:
            raise [*self._unreadable.values(), _unknown_layout_error(self._root.path)][0]
        for error in self._unreadable.values():
            log.warning(f"Left out {error}")
        usual = _best_fitting(parts)
        reading = self._reading(usual) if _is_one_dataset(usual) else None
        if self._rules > 1:
            reading = best_reading(reading, self._other_readings(usual if reading else []))
        if not reading:
            raise InputError(
                f"{self._root.path} holds several caption files "
                f"({some((part.file.name for part in usual), shown=5)}). Give the path of one, or "
                "of a folder that has one for each split."
            )
        for problem in self._gaps(reading.parts):
            if self._rules > 1:
                raise InputError(problem)
            log.warning(problem)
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
            if self._rules > 1 and len(self._text_files) <= MOST_TEXT_FILES:
                self._open_all(other_folders)  # a few notes must not hide a table
            return [self._sidecars()]
        deeper = self._open_all(other_folders)
        parts += [part for part in deeper if part.fit == Fit.SURE]
        if any(part.fit > Fit.WEAK for part in parts):
            return parts
        fitting = [part for part in parts if part.fit > Fit.NO]
        fitting = fitting or [part for part in deeper if part.fit > Fit.NO]
        if self._has_many_text_files(fitting) and not has_problems:
            return [self._sidecars()]
        return fitting

    def _with_outputs(self, parts: list[Part]) -> list[Part]:
        """Adds tfscst's own outputs if there are no other captions, or none for training."""
        if self._outputs and all(self._reading([part]).is_stray for part in parts):
            outputs = [part for part in self._open(self._outputs) if part.fit > Fit.NO]
            if not parts or any(self._reading([part]).photos for part in outputs):
                return outputs
        elif not any(part.split == "train" for part in parts):
            # A model's captions may be the training split, beside people's in a file named alike.
            names = {_name_without_split(part.path) for part in parts if part.split}
            alike = (path for path in self._outputs if _name_without_split(path) in names)
            return parts + self._open(path for path in alike if split_of_file(path) == "train")
        return parts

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

    def _has_many_text_files(self, tables: list[Part]) -> bool:
        """Sidecars' photos may be elsewhere, and a few sidecars may look like ids and captions."""
        return len(self._text_files) > 1 + 2 * len(tables)

    def _sidecars(self) -> Part:
        file, contents = Opened.of(self._new_file(self._root.path))
        fit = Fit.SURE if self._has_sidecars_beside_photos else Fit.WEAK
        return Part([Opened(file, contents._replace(fit=fit))], None)

    def _reading(self, parts: list[Part]) -> Reading:
        return Reading(self._root.path, parts)

    def _other_readings(self, usual: list[Part]) -> list[Reading]:
        """Returns the sidecars and the other files, of which those named alike go together."""
        others = [part for part in self._opened if part not in usual and part.fit > Fit.NO]
        if any(part.fit == Fit.SURE and not part.is_parquet for part in self._opened):
            others = [part for part in others if not part.is_parquet]
        has_sidecars = self._has_sidecars_beside_photos or self._has_many_text_files(usual)
        if has_sidecars and not any(part.path == self._root.path for part in usual):
            others.insert(0, self._sidecars())
        by_name = defaultdict(list)
        for part in others:
            by_name[_name_without_split(part.path)].append(part)
        return list(map(self._reading, by_name.values()))

    def _gaps(self, parts: list[Part]) -> Iterator[str]:
        """Yields a message for each shard, or split's file, that is missing or has no captions."""
        yield from filter(None, (part.missing_shards for part in parts))
        for part in [*parts, *self._lacking_splits(parts)]:
            for path in (file.path for file, contents in part.shards if contents.fit <= Fit.NO):
                if part.split in NEEDED_SPLITS:
                    yield f"{path} has no captions in a known layout. Check the file."
                else:  # many datasets withhold their test captions
                    log.warning(f"{path} is left out: it has no captions in a known layout.")

    def _lacking_splits(self, parts: list[Part]) -> list[Part]:
        """Returns the files that are like `parts`, but named for a split that those lack."""
        first, splits = parts[0], {None, *(part.split for part in parts)}
        if not first.split:
            return []
        lists = lists_in(Folder(first.path.parent), self._rules) if len(parts) == 1 else {}
        return [
            part
            for part in self._opened
            if part.split not in splits
            and part.path.suffix == first.path.suffix
            and part.path.name not in lists
            and may_hold_captions(part.path)
        ]

    def _open_all(self, folders: Iterable[Folder]) -> list[Part]:
        """Opens the folders' files, but sets aside the outputs that nobody has corrected."""
        paths = []
        for path in (path for folder in folders for path in candidates_in(folder, self._rules)):
            if self._rules > 1 and is_own_output(path) and not is_corrected(path):
                self._outputs.append(path)
            else:
                paths.append(path)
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


def _best_fitting(parts: list[Part]) -> list[Part]:
    """Returns the parts that fit best, and those of the splits that they lack."""
    best = max(part.fit for part in parts)
    chosen = [part for part in parts if part.fit == best]
    # Beside a table, Parquet is usually a copy.
    chosen = [part for part in chosen if not part.is_parquet] or chosen
    if splits := {part.split for part in chosen} - {None}:
        # Another split's file must not be dropped silently just because it fits less well.
        for part in (part for part in parts if part.split and part.split not in splits):
            is_alike = part.path.suffix == chosen[0].path.suffix
            if part.fit > (Fit.NO if is_alike else Fit.WEAK):
                chosen.append(part)
    return chosen


def _is_one_dataset(parts: list[Part]) -> bool:
    """Returns whether there is one part, or one for each split or for each folder."""
    # `restval` and `train` are one split, but two names for it.
    labels = {"restval" if shard_of(part.path)[0] == "restval" else part.split for part in parts}
    folders = {part.path.parent for part in parts if part.path.stem.lower() == "metadata"}
    return len(parts) <= max(1, len(labels - {None}), len(folders))


def _name_without_split(path: Path) -> tuple[str, ...]:
    words = re.findall(r"[^\W\d_]+|\d+", shard_of(path)[0])
    return *(word for word in words if not standard_split(word)), path.suffix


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
