"""Finds a dataset's annotation files, and opens each in its layout."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tfscst.config.data import DataSettings
from tfscst.data.feature_search import is_feature_table
from tfscst.data.folders import Folder
from tfscst.data.names import shard_of, split_in_name, split_name, split_of_file, split_of_folder
from tfscst.data.readers import BINARY_FORMATS, open_file
from tfscst.data.readers.base import AnnotationFile, Contents, Fit
from tfscst.data.readers.headers import HEADER_LIMIT
from tfscst.data.readers.sidecar import has_photo_beside, open_sidecars, sidecars_in
from tfscst.support.errors import InputError, some
from tfscst.support.terminal import log

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".token", ".csv", ".tsv", *BINARY_FORMATS)
_REMEDIES = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "Unpack it first."),
    ".arrow": "Save the dataset with `to_parquet`, or pass it to `CaptionEstimator.fit`.",
}
_ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|.*text", re.IGNORECASE)
# COCO's and Flickr8k's downloads hold these beside the captions. Some are huge.
_NOT_CAPTIONS = re.compile(
    r"^(instances_|person_keypoints_|stuff_|panoptic_|image_info_)|\.lemma\."
)
_MOST_TEXT_FILES = 100  # a folder with more .txt files than this is taken to hold sidecars


class Opened(NamedTuple):
    """An annotation file, or a folder of sidecar files, in the layout that fits it best."""

    file: AnnotationFile
    contents: Contents

    @property
    def layout(self) -> str:
        """The layout's name, as it is shown to the user."""
        is_metadata = self.file.path.stem.lower() == "metadata" and self.file.path.suffix
        return "Hugging Face imagefolder" if is_metadata else self.contents.layout


class Part(NamedTuple):
    """One annotation file or its shards, and the split that their names indicate, if any."""

    shards: list[Opened]
    split: str | None

    @property
    def path(self) -> Path:
        return self.shards[0].file.path

    @property
    def fit(self) -> Fit:
        return max(shard.contents.fit for shard in self.shards)

    @property
    def paths_read(self) -> set[Path]:
        return {path for file, _ in self.shards for path in file.paths_read}

    @property
    def notes(self) -> list[str]:
        """What there is to tell the user about the files, once they have been read."""
        notes = [note for file, _ in self.shards for note in file.notes]
        if len(self.shards) > 1:
            notes.insert(0, f"{len(self.shards)} files like {self.path.name} are read as one.")
        return notes


def detect_layout(path: Path, settings: DataSettings, cache_root: Path | None) -> list[Part]:
    """Returns the annotations at `path`, which is a file or a folder.

    There are several parts if each split has its own file, or each folder its own `metadata` file.
    Photos inside the files will be written under `cache_root`, unless that is None.
    """
    new_file = partial(AnnotationFile, settings=settings, cache_root=cache_root)
    if os.path.isdir(path):  # noqa: PTH112  # `Path.is_dir` raises on an impossible name
        return _parts_in(Folder(path), new_file)
    return [Part([open_annotations(new_file(path))], split_of_file(path))]


def open_annotations(file: AnnotationFile) -> Opened:
    """Opens one file, or raises `InputError` if it is in no known layout."""
    path = file.path
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if remedy := _REMEDIES.get(path.suffix.lower()):
        raise InputError(f"{path}: {path.suffix} files are not read. {remedy}")
    if is_feature_table(path):
        raise InputError(f"{path} holds features. Give it as --features, and captions as --data.")
    if (contents := open_file(file)).fit > Fit.NO:
        return Opened(file, contents)
    raise _unknown_layout_error(path, contents.fit == Fit.EMPTY, file.holds_results)


def dataset_root(annotations: Path) -> Path:
    """Returns the folder of the annotations, or its parent if it has a name like `annotations`."""
    folder = annotations if annotations.is_dir() else annotations.parent
    return folder.parent if _ANNOTATION_FOLDER.fullmatch(folder.name) else folder


def _parts_in(root: Folder, new_file: Callable[[Path], AnnotationFile]) -> list[Part]:
    """Searches a folder for annotations: in the usual places, then as sidecars, then deeper."""
    usual_folders = [root, *filter(_is_usual_place, root.children)]
    parts, problems = _open_all(usual_folders, new_file)
    if not any(part.fit == Fit.SURE for part in parts):
        file = new_file(root.path)
        sidecars = [Part([Opened(file, open_sidecars(file))], None)]
        folders = root.walk()
        text_files = [(folder, name) for folder in folders for name in sidecars_in(folder)]
        if any(has_photo_beside(folder, name) for folder, name in text_files):
            return sidecars
        other_folders = [folder for folder in folders if folder not in usual_folders]
        deeper, deeper_problems = _open_all(other_folders, new_file)
        parts += [part for part in deeper if part.fit == Fit.SURE]
        if not any(part.fit > Fit.WEAK for part in parts):
            fitting = [part for part in parts if part.fit > Fit.NO]
            fitting = fitting or [part for part in deeper if part.fit > Fit.NO]
            # Sidecars' photos may be elsewhere, and a few sidecars may look like ids and captions.
            if len(text_files) > 1 + 2 * len(fitting) and not problems:
                return sidecars
            if not (parts := fitting):
                raise [*problems, *deeper_problems, _unknown_layout_error(root.path)][0]
    return _choose(root.path, parts)


def _choose(root: Path, parts: list[Part]) -> list[Part]:
    """Returns the parts that fit best, which must be one, or one for each split or folder."""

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
            elif is_alike:
                log.warning(f"{part.path} is left out: it has no captions in a known layout.")
    paths = [part.path for part in chosen]
    # `restval` and `train` are one split, but two names for it.
    stems = (shard_of(path)[0] for path in paths)
    labels = {
        stem if stem == "restval" else part.split for stem, part in zip(stems, chosen, strict=True)
    }
    metadata_folders = {path.parent for path in paths if path.stem.lower() == "metadata"}
    if len(chosen) > max(1, len(labels - {None}), len(metadata_folders)):
        names = some((path.relative_to(root) for path in paths), shown=5)
        raise InputError(
            f"{root} holds several caption files ({names}). Give the path of one, or of a folder "
            "that has one for each split."
        )
    for part in chosen:
        for file, _ in part.shards:
            file.name = file.path.relative_to(root).as_posix()
        if len(part.shards) < (count := shard_of(part.path)[1] or 0):
            log.warning(
                f"Of the {count} shards like {part.path}, only {len(part.shards)} are there."
            )
    return chosen


def _open_all(
    folders: Iterable[Folder], new_file: Callable[[Path], AnnotationFile]
) -> tuple[list[Part], list[InputError]]:
    """Opens the folders' files, joining shards. Returns the parts, and unreadable files' errors."""
    families: dict[tuple[object, ...], list[Path]] = defaultdict(list)
    for path in (path for folder in folders for path in _candidates(folder)):
        stem, count = shard_of(path)
        # Numbered text files are as likely to be sidecars.
        is_shard = stem != path.stem and (count or path.suffix != ".txt" or split_in_name(path))
        families[(path.parent, stem, count, path.suffix) if is_shard else (path,)].append(path)
    parts, problems = [], []
    for paths in families.values():
        split, (stem, count) = split_of_file(paths[0]), shard_of(paths[0])
        try:
            shards = [Opened(file, open_file(file)) for file in map(new_file, paths)]
        except InputError as error:
            # A stray file is harmless, but these may be one split's captions.
            if split or count or stem.lower() == "metadata":
                raise
            problems.append(error)
        else:
            # The Hugging Face Hub names shards for their split, whatever that is called.
            parts.append(Part(shards, split or (split_name(stem) if count else None) or None))
    if any(part.fit > Fit.NO for part in parts):
        for problem in problems:
            log.warning(f"Left out {problem}")
    return parts, problems


def _candidates(folder: Folder) -> list[Path]:
    """Returns the files of a folder that may hold annotations, judging mostly by their names."""
    text_files = sidecars_in(folder)
    sidecars = set(text_files) if len(text_files) > _MOST_TEXT_FILES else set()
    paths = (
        folder.path / name
        for name in folder.files_ending(*_SUFFIXES)
        if name not in sidecars
        and not _NOT_CAPTIONS.search(name)
        and not has_photo_beside(folder, name)
    )
    return [path for path in paths if path.is_file() and not is_feature_table(path)]


def _is_usual_place(folder: Folder) -> bool:
    return bool(_ANNOTATION_FOLDER.fullmatch(folder.path.name) or split_of_folder(folder.path.name))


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
