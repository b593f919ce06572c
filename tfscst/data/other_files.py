"""Recognizes the other files of a dataset's folder: ready-made features, and tfscst's outputs."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tfscst.data.examples import Example
from tfscst.data.folders import Folder
from tfscst.data.names import FEATURES_SUFFIX, bare_name, split_in_name
from tfscst.runs.outputs import Output
from tfscst.support.errors import InputError, some

_TSV_NAME = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)  # COCO's come in numbered parts
# An id, a width, a height, the number of boxes, and the boxes in Base64.
_TSV_ROW = re.compile(rb"^[^\t\n]+(?:\t[\d.]+){3}\t(?:b')?[A-Za-z0-9+/]{20}", re.MULTILINE)
_JSON_TEXT = rb'"(?:[^"\\]|\\.)*"'
_RESULT = re.compile(rb'\{"image_id": (-?\d+|%s), "caption": %s\}' % (_JSON_TEXT, _JSON_TEXT))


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
            f"{root.path} has features in several folders ({some(feature_folders)}). "
            "Choose one with --features PATH."
        )
    return os.path.commonpath(feature_folders) if feature_folders else None


def is_own_output(path: Path) -> bool:
    """Returns whether a file is one of `caption --output`, `--per-image` or `--results`."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(2**13)
        if b"mean_log_probability" in start or (b"CIDEr" in start and b"references" in start):
            return True
        if start.startswith(b"[") and _RESULT.match(start, 1):
            # References in the same form have several captions for an image, or end otherwise.
            ids = _RESULT.findall(start)
            file.seek(-2, os.SEEK_END)
            if len(set(ids)) == len(ids) and file.read() == b"]\n":
                return True
        return Output(path, "").receipt.exists()
    return False


def is_corrected(path: Path) -> bool:
    """Returns whether an output's receipt shows that someone has changed it."""
    output = Output(path, "")
    return "digests" in output.last_entry() and not output.is_unchanged()
