"""Recognizes ready-made features in a dataset's folder."""

import os
import re
from pathlib import Path

from tfscst.data.folders import Folder
from tfscst.data.names import FEATURES_SUFFIX, split_in_name
from tfscst.support.errors import InputError, some

_TSV_NAME = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)  # COCO's come in numbered parts
# An id, a width, a height, the number of boxes, and the boxes in Base64.
_TSV_ROW = re.compile(rb"^[^\t\n]+(?:\t[\d.]+){3}\t(?:b')?[A-Za-z0-9+/]{20}", re.MULTILINE)
_BYTES_SNIFFED = 2000


def is_feature_table(path: Path) -> bool:
    """Tells bottom-up-attention TSV, which can be huge, from a table of captions."""
    if not (_TSV_NAME.search(path.name) and path.is_file()):
        return False
    with path.open("rb") as file:
        return bool(_TSV_ROW.search(file.read(_BYTES_SNIFFED)))


def find_features(root: Folder) -> str | None:
    """Returns the folder of features under `root`, or the one above a folder for each split."""
    holding = [
        folder.path
        for folder in root.walk()
        if any(map(FEATURES_SUFFIX.search, folder.files))
        or any(is_feature_table(folder.path / it) for it in folder.files if _TSV_NAME.search(it))
    ]
    splits = {split_in_name(path) for path in holding} - {None}
    if len(holding) > max(1, len(splits)):
        raise InputError(
            f"{root.path} has no photos, but features in several folders ({some(holding)}). "
            "Choose one with --features PATH."
        )
    return os.path.commonpath(holding) if holding else None
