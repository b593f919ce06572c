"""Checks the paths that commands write to, before the work that would be wasted."""

import os
from pathlib import Path

from tfscst.support.errors import InputError
from tfscst.support.files import absolute


def check_writable(path: Path, option: str) -> None:
    """Raises `InputError` if the output file that `option` names cannot be written."""
    folder = next(parent for parent in absolute(path).parents if parent.exists())
    if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{option} {path}: no file can be written there. Choose another path.")
