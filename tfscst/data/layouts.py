"""Finds a dataset's annotation files, and the reader for each."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tfscst.config.data import DataSettings
from tfscst.data.feature_search import is_feature_table
from tfscst.data.folders import Folder
from tfscst.data.names import split_in_name, split_of_folder
from tfscst.data.readers import SIDECARS, TEXT_READERS, WORKBOOKS
from tfscst.data.readers.base import AnnotationFile, Fit, Reader
from tfscst.data.readers.sidecar import has_photo_beside, sidecars_in
from tfscst.support.errors import InputError, some
from tfscst.support.terminal import log

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".token", ".csv", ".tsv", *_WORKBOOK_SUFFIXES)
_REMEDIES = {
    **dict.fromkeys((".xls", ".ods", ".numbers", ".parquet"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "Unpack it first."),
}
_ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|.*text", re.IGNORECASE)
# COCO's and Flickr8k's downloads hold these beside the captions. Some are huge.
_NOT_CAPTIONS = re.compile(
    r"^(instances_|person_keypoints_|stuff_|panoptic_|image_info_)|\.lemma\."
)
_MOST_TEXT_FILES = 100  # a folder with more .txt files than this is taken to hold sidecars


class Part(NamedTuple):
    """An annotation file, or a folder of sidecar files, with the reader that fits it best."""

    reader: Reader
    file: AnnotationFile
    fit: Fit = Fit.SURE

    @property
    def split(self) -> str | None:
        """The split that the name of the file or of its folder indicates, if any."""
        return _split_of(self.file.path)


def detect_layout(path: Path, settings: DataSettings) -> list[Part]:
    """Returns the annotation files at `path`, which is a file or a folder, with their readers.

    There are several if each split has its own file, or each folder its own `metadata` file.
    """
    if not os.path.exists(path):  # noqa: PTH110  # `Path.exists` raises on an impossible name
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if path.is_dir():
        return _parts_in(Folder(path), settings)
    if remedy := _REMEDIES.get(path.suffix.lower()):
        raise InputError(f"{path}: {path.suffix} files are not read. {remedy}")
    if is_feature_table(path):
        raise InputError(f"{path} holds features. Give it as --features, and captions as --data.")
    if (part := _recognize(path, settings)).fit:
        return [part]
    raise _unknown_layout_error(path, "the file is empty" if not part.file.text.strip() else None)


def dataset_root(annotations: Path) -> Path:
    """Returns the folder of the annotations, or its parent if it has a name like `annotations`."""
    folder = annotations if annotations.is_dir() else annotations.parent
    return folder.parent if _ANNOTATION_FOLDER.fullmatch(folder.name) else folder


def _parts_in(root: Folder, settings: DataSettings) -> list[Part]:
    """Searches a folder for annotations: in the usual places, then as sidecars, then deeper."""
    usual_folders = [root, *filter(_is_usual_place, root.children)]
    parts, problems = _recognize_all(usual_folders, settings)
    if not any(part.fit == Fit.SURE for part in parts):
        sidecars = Part(SIDECARS, AnnotationFile(root.path, settings))
        folders = root.walk()
        text_files = [(folder, name) for folder in folders for name in sidecars_in(folder)]
        if any(has_photo_beside(folder, name) for folder, name in text_files):
            return [sidecars]
        other_folders = [folder for folder in folders if folder not in usual_folders]
        deeper, _ = _recognize_all(other_folders, settings)
        parts += [part for part in deeper if part.fit == Fit.SURE]
        if not any(part.fit for part in parts):
            if len(text_files) > 1 and not problems:  # their photos may be elsewhere
                return [sidecars]
            raise problems[0] if problems else _unknown_layout_error(root.path)
    return _choose(root.path, parts)


def _choose(root: Path, parts: list[Part]) -> list[Part]:
    """Returns the parts that fit best, which must be one, or one for each split or folder."""
    best = max(part.fit for part in parts)
    chosen = [part for part in parts if part.fit == best]
    if splits := {part.split for part in chosen} - {None}:
        # Another split's file must not be dropped silently just because it fits less well.
        for part in (part for part in parts if part.split and part.split not in splits):
            if part.fit:
                chosen.append(part)
            elif part.file.path.suffix == chosen[0].file.path.suffix:
                log.warning(f"{part.file.path} is left out: it has no captions in a known layout.")
    paths = [part.file.path for part in chosen]
    one_per_split = len({part.split for part in chosen} - {None}) == len(chosen)
    metadata_folders = {path.parent for path in paths if path.stem.lower() == "metadata"}
    one_per_folder = len(metadata_folders) == len(chosen)
    if len(chosen) > 1 and not (one_per_split or one_per_folder):
        names = some((path.relative_to(root) for path in paths), shown=5)
        raise InputError(f"{root} holds several caption files ({names}). Give the path of one.")
    for part in chosen:
        part.file.name = part.file.path.relative_to(root).as_posix()
    return chosen


def _recognize_all(
    folders: Iterable[Folder], settings: DataSettings
) -> tuple[list[Part], list[InputError]]:
    """Tries the readers on the folders' files. Returns the parts, and unreadable files' errors."""
    parts, problems = [], []
    for path in (path for folder in folders for path in _candidates(folder)):
        try:
            parts.append(_recognize(path, settings))
        except InputError as error:
            # A stray file is harmless, but these may be one split's captions.
            if _split_of(path) or path.stem.lower() == "metadata":
                raise
            problems.append(error)
    if any(part.fit for part in parts):
        for problem in problems:
            log.warning(f"Left out {problem}")
    return parts, problems


def _recognize(path: Path, settings: DataSettings) -> Part:
    """Returns the file with the reader that fits it best. The fit is `Fit.NO` if none does."""
    file = AnnotationFile(path, settings)
    best = Part(TEXT_READERS[0], file, Fit.NO)
    for reader in (WORKBOOKS,) if path.suffix.lower() in _WORKBOOK_SUFFIXES else TEXT_READERS:
        if (fit := reader.fit(file)) > best.fit:
            best = Part(reader, file, fit)
        if fit == Fit.SURE:
            break
    return best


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


def _split_of(file: Path) -> str | None:
    return None if file.is_dir() else split_in_name(file) or split_of_folder(file.parent.name)


def _unknown_layout_error(path: Path, cause: str | None = None) -> InputError:
    layouts = ", ".join(reader.layout for reader in (*TEXT_READERS, WORKBOOKS, SIDECARS))
    return InputError(
        f"{path}: {cause or 'found no captions in a known layout'}. The layouts are: {layouts}. "
        "The simplest is a CSV file whose first line is `image,caption`."
    )
