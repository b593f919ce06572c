"""Reads and writes named arrays as safetensors files that hold their own hash."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

from tfscst.runs.contents import FORMAT_VERSION
from tfscst.runs.older_formats.folders import seem_intact_without_hash
from tfscst.support import files
from tfscst.support.errors import InputError

Arrays = Mapping[str, np.ndarray]


def write_arrays(path: Path, arrays: Arrays) -> None:
    # One key holds it all: safetensors writes several in a random order, so files would differ.
    metadata = {"tfscst": json.dumps({"format": FORMAT_VERSION, "digest": _digest(arrays)})}
    files.write_durably(path, safetensors.numpy.save(dict(arrays), metadata))


def read_arrays(path: Path) -> Arrays:
    """Returns a file's arrays, or raises `InputError` if it is missing or damaged."""
    with suppress(OSError, ValueError, TypeError, safetensors.SafetensorError):
        with safetensors.safe_open(path, "numpy") as file:
            stored = json.loads((file.metadata() or {}).get("tfscst", "{}"))
        arrays = safetensors.numpy.load_file(path)
        if stored and stored.get("digest") == _digest(arrays):
            return arrays
        if not stored and seem_intact_without_hash(arrays):
            return arrays
    raise InputError(f"{path} is missing or damaged. Restore it from a copy.")


def is_intact(path: Path) -> bool:
    with suppress(InputError):
        read_arrays(path)
        return True
    return False


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]
