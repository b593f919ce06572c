"""The forms in which a photo may be given, and the error for one that cannot be read."""

import stat
from pathlib import Path

import numpy as np
from PIL import Image

Photo = Path | bytes | Image.Image | np.ndarray
"""A photo's file, all of that file's bytes, a Pillow image, or [height, width] or [height, width,
bands]. The bands are grey or RGB, and maybe opacity."""


class Unreadable(Exception):
    """A photo or a file of features cannot be read. The message says why."""


def why_unopenable(path: Path) -> str | None:
    """Returns why a path is no file to read, if so. Opening a named pipe would wait for ever."""
    try:
        return None if stat.S_ISREG(path.stat().st_mode) else "it is not a regular file"
    except OSError as error:
        return error.strerror
