"""Finds a dataset's annotation files, and the reader for them."""

import re
from pathlib import Path

from tfscst.data.readers import READERS
from tfscst.data.readers.base import AnnotationFile, Reader, standard_split
from tfscst.support.errors import InputError, some

_SUFFIXES = {".json", ".txt", ".token"}
_ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|.*text", re.IGNORECASE)
# COCO's and Flickr8k's downloads hold these beside the captions. Some are huge.
_NOT_CAPTIONS = re.compile(r"^(\.|instances_|person_keypoints_|stuff_|panoptic_|image_info_)|lemma")


def detect_layout(path: Path) -> tuple[Reader, list[AnnotationFile]]:
    """Returns one file, or one for each split, and their reader."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    found, problems = [], []
    for file in map(AnnotationFile, _candidates(path) if path.is_dir() else [path]):
        try:
            if reader := next((it for it in READERS if it.recognizes(file)), None):
                found.append((reader, file))
        except InputError as problem:
            # A stray text file is harmless, but these may be one split's captions.
            if file.path.suffix.lower() == ".json" or split_in_name(file.path):
                raise
            problems.append(problem)
    if not found:
        layouts = ", ".join(reader.layout for reader in READERS)
        unknown = InputError(f"{path}: found no captions in a known layout. These are: {layouts}.")
        raise problems[0] if problems else unknown

    readers, files = [reader for reader, _ in found], [file for _, file in found]
    splits = {split_in_name(file.path) for file in files} - {None}
    if len(files) > 1 and (len(set(readers)) > 1 or len(splits) < len(files)):
        names = some((file.path.relative_to(path) for file in files), shown=5)
        raise InputError(f"{path} holds several caption files ({names}). Give the path of one.")
    return readers[0], files


def split_in_name(path: Path) -> str | None:
    """Returns `val` for `captions_val2017.json` or `val2017/`."""
    return next(filter(None, map(standard_split, re.findall("[A-Za-z]+", path.stem))), None)


def dataset_root(file: Path) -> Path:
    return file.parent.parent if _ANNOTATION_FOLDER.fullmatch(file.parent.name) else file.parent


def _candidates(root: Path) -> list[Path]:
    inner = [it for it in root.iterdir() if _ANNOTATION_FOLDER.fullmatch(it.name) and it.is_dir()]
    return sorted(
        path
        for folder in (root, *inner)
        for path in folder.iterdir()
        if path.suffix.lower() in _SUFFIXES
        and not _NOT_CAPTIONS.search(path.name)
        and path.is_file()
    )
