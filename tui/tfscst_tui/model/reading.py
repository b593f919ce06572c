"""Reads files that may be absent, half written or damaged."""

import json
import math
import os
from pathlib import Path
from typing import Any


def read_object(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, or an empty dictionary if it cannot be read as one."""
    try:
        return as_object(json.loads(path.read_bytes()))
    except (OSError, ValueError, RecursionError):
        return {}


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_number(value: Any) -> float | None:
    """Returns `value` if it is a finite number, or else None."""
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def stamp(path: Path) -> tuple[int, int] | None:
    """Returns a file's modification time and size, to detect changes, or None if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def last_lines(path: Path, most_bytes: int = 100_000) -> list[str]:
    """Returns the lines in a file's last `most_bytes`, or an empty list if it cannot be read."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
            return file.read(most_bytes).decode(errors="replace").splitlines()[bool(start) :]
    except OSError:
        return []


class WatchedObject:
    """A JSON file that is read again only when it has changed."""

    def __init__(self, path: Path) -> None:
        self._path, self._value = path, dict[str, Any]()
        self.stamp: tuple[int, int] | None = None

    def read(self) -> dict[str, Any]:
        if (current_stamp := stamp(self._path)) != self.stamp:
            self.stamp, self._value = current_stamp, read_object(self._path)
        return self._value
