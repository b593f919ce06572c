"""The part of the cache that holds programs. All of it may be deleted at any time."""

import os
import shutil
import stat
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from tfscst.support import files
from tfscst.support.cache_folder import cache_folder

_LEAST_FREE_BYTES = 2 * 10**9
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_KEPT_SECONDS = 30 * 86_400


def program_folder(kind: str) -> Path | None:
    """Returns the folder for one kind of program, or None if programs cannot be kept.

    What it holds is run, so only this user may be able to write there. For the same reason it is
    never under a config's `cache_dir`, which a stranger's run could set. Whatever in it has not
    been touched for 30 days is deleted.
    """
    with suppress(OSError):
        root = programs_root()
        root.mkdir(0o700, parents=True, exist_ok=True)
        status = root.lstat()
        is_private = status.st_uid == os.getuid() and not status.st_mode & _OTHERS_WRITE
        if is_private and shutil.disk_usage(root).free >= _LEAST_FREE_BYTES:
            root.chmod(0o700)  # XLA makes it anew, if it is deleted while a command runs
            (folder := root / kind).mkdir(exist_ok=True)
            for path in folder.iterdir():
                if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                    files.remove(path)
            return folder
    return None


def library_versions() -> list[str]:
    """Returns the versions of the libraries that trace and compile programs."""
    return [
        found.version
        for name in ("tensorflow", "tensorflow-cpu", "keras", "keras-hub")
        for found in metadata.distributions(name=name)
    ]


def programs_root() -> Path:
    """Returns the folder of all this user's programs."""
    return cache_folder() / f"programs-{os.getuid()}"
