"""Reads and writes named arrays as safetensors files that hold their own hash."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from tfscst.runs.folder import FORMAT_VERSION
from tfscst.support import files
from tfscst.support.errors import InputError

Arrays = Mapping[str, np.ndarray]
_METADATA_OF_FORMAT_1 = {"format": "1"}


def write_arrays(path: Path, arrays: Arrays) -> None:
    with files.atomic(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(dict(arrays), _metadata(arrays)))
        files.flush_to_disk(scratch)


def read_arrays(path: Path) -> Arrays:
    """Returns a file's arrays, or raises `InputError` if it is missing or damaged."""
    if (arrays := _intact_arrays(path)) is None:
        raise InputError(f"{path} is missing or damaged. Restore it from a copy.")
    return arrays


def is_intact(path: Path) -> bool:
    """Returns whether `read_arrays` would succeed."""
    return _intact_arrays(path) is not None


def is_of_format_1(path: Path) -> bool:
    """Returns whether an intact file is of run format 1, which stored no hash in it."""
    with safetensors.safe_open(path, "numpy") as file:
        return bool(file.metadata() == _METADATA_OF_FORMAT_1)


def _intact_arrays(path: Path) -> Arrays | None:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stored = json.loads((file.metadata() or {}).get("tfscst", "{}"))
        arrays = safetensors.numpy.load_file(path)
    except (OSError, ValueError, TypeError, safetensors.SafetensorError):
        return None
    if stored:
        return arrays if stored.get("digest") == _digest(arrays) else None
    # Without a hash, all that is known is that no run ever stores NaN in its weights.
    return arrays if all(np.isfinite(array).all() for array in arrays.values()) else None


def _metadata(arrays: Arrays) -> dict[str, str]:
    # safetensors writes several keys in a random order, and equal weights should give equal files.
    return {"tfscst": json.dumps({"format": FORMAT_VERSION, "digest": _digest(arrays)})}


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]
