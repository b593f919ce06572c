"""Shortens paths for files that are handed on, so that they do not give away a user's name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path


def without_own_folders(paths: Sequence[Path]) -> list[str]:
    """Returns the paths without the folders that they share, or any home folder."""
    home = re.compile(rf"^({re.escape(str(Path.home()))}|(.*/)?(home|Users)/[^/]+)/")
    paths = [Path(home.sub("", path.as_posix())) if path.is_absolute() else path for path in paths]
    shared = len(os.path.commonprefix([path.parent.parts for path in paths]))  # noqa: RUF071
    return [Path(*path.parts[shared:]).as_posix().removeprefix("/") for path in paths]
