"""Marks in a shared folder that last only as long as the process that made them."""

import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tfscst.support import files

_GUARD = ".lock"


class Lease:
    """A locked file in `folder`, which says that this object is alive.

    The file and `scratch` are deleted with the object. If its process is killed, the next lease of
    the same folder deletes them.

    Attributes:
        id: the name of the locked file.
        scratch: a path that the holder may use for a file or a folder.
    """

    def __init__(self, folder: Path) -> None:
        self.id = uuid.uuid4().hex
        self.scratch = folder / f"{self.id}.scratch"
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / self.id, thread_local=False)
        # Without the guard, a new lease could be deleted between being made and being locked.
        with FileLock(folder / _GUARD):
            lock.acquire()
            held = held_leases(folder)
            for path in folder.glob("[!.]*"):
                if path.stem not in held:
                    with suppress(OSError):  # it may be another user's
                        files.remove(path)
        self.release = weakref.finalize(self, _release, lock, self.scratch)


def held_leases(folder: Path) -> list[str]:
    """Returns the ids of the folder's leases whose holders are alive."""
    return [path.name for path in folder.glob("[!.]*") if not path.suffix and is_locked(path)]


def is_locked(path: Path) -> bool:
    """Returns whether a running process holds this lock file, or might: it cannot be opened."""
    try:
        with FileLock(path, blocking=False):
            return False
    except (Timeout, PermissionError):
        return True


def _release(lock: FileLock, scratch: Path) -> None:
    with suppress(OSError):
        files.remove(scratch)
        Path(lock.lock_file).unlink()
    lock.release()
