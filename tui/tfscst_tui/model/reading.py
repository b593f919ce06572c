"""Reads files that may be absent, half written or damaged."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from tfscst.support.errors import InputError

Stamp = tuple[int, int] | None
_Value = TypeVar("_Value")
_TAIL_BYTES = 100_000


def stamp(path: Path) -> Stamp:
    """Returns a file's modification time and size, to detect changes, or None if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def last_lines(path: Path) -> list[str]:
    """Returns the lines in a file's last 100 kB, or an empty list if it cannot be read."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = file.read(_TAIL_BYTES).decode(errors="replace").splitlines()
    except OSError:
        return []
    return lines[1:] if start else lines  # the first may have lost its beginning


class WatchedFile(Generic[_Value]):
    """A file that `parse` reads again only when it has changed.

    Attributes:
        value: the result of the last `read`. It is None if the file is absent or damaged.
    """

    def __init__(self, path: Path, parse: Callable[[], _Value | None]) -> None:
        self._path = path
        self._parse = parse
        self.stamp: Stamp = None
        self.value: _Value | None = None

    def read(self) -> _Value | None:
        current = stamp(self._path)
        if current != self.stamp:
            try:
                self.value = self._parse()
            except (InputError, OSError):
                self.value = None
            self.stamp = current
        return self.value
