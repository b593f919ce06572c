"""The cache folder that commands share: where it is, its memos about files, and its leases."""

import os
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.terminal import Events, progress

CACHE_VARIABLE = "TFSCST_CACHE"
_THREADS = min(4, os.cpu_count() or 1)


def cache_folder(configured: str | Path | None = None) -> Path:
    """Returns the cache's folder: the configured one, `TFSCST_CACHE`, or the user's."""
    chosen = configured or os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("tfscst")
    return files.absolute(chosen)


def file_digests(
    paths: Sequence[Path], cache_root: Path, events: Events | None = None
) -> dict[Path, str]:
    """Returns the hash of each file's bytes. Files that cannot be opened are left out."""
    return memoized(files.file_digest, paths, cache_root / "digests", "Checking photos", events)


def memoized(
    compute: Callable[[Path], str],
    paths: Sequence[Path],
    memos: Path,
    task: str,
    events: Events | None = None,
) -> dict[Path, str]:
    """Returns `compute(path)` for each regular file that opens. An unchanged file is read once.

    Args:
        memos: the folder in which the results are remembered, in a file for each folder of paths.
        task: the name of the progress bar.
    """
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parts[:-1]].append(path)
    results: dict[Path, str] = {}
    with progress(task, len(paths), events=events) as bar:
        for folder, folder_paths in by_folder.items():
            memo_file = memos / _memo_name(Path(*folder))
            memo: dict[str, list[str]] = {}  # each file's change stamp and result, by its name
            with suppress(InputError):
                memo = files.read_json(memo_file)
            stamps = {path: change_stamp(path) for path in filter(os.path.isfile, folder_paths)}
            changed = [path for path in stamps if memo.get(path.name, [None])[0] != stamps[path]]
            bar.advance(len(folder_paths) - len(changed))
            pool = ThreadPoolExecutor(_THREADS)
            try:
                futures = {path: pool.submit(compute, path) for path in changed}
                for path, future in futures.items():
                    memo.pop(path.name, None)
                    with suppress(OSError):
                        memo[path.name] = [stamps[path], future.result()]
                    bar.advance()
            finally:
                pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
            if changed:
                remember(memo_file, memo)
            results |= {path: memo[path.name][1] for path in stamps if path.name in memo}
    return results


def remember(memo_file: Path, memo: object) -> None:
    """Writes a memo, and ignores a failure such as a read-only cache. Memos only save time."""
    with suppress(OSError):
        files.write_json(memo_file, memo)


def change_stamp(path: Path) -> str:
    """Returns the file's size and times as text, which changes whenever the file does."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def memo_path(subject: Path, cache_root: Path) -> Path:
    """Returns the JSON file in the cache that remembers the hashes of a folder or a TSV file."""
    return cache_root / "digests" / _memo_name(subject)


def _memo_name(subject: Path) -> str:
    return f"{files.json_digest(str(subject))}.json"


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
        # Without this lock, a new lease could be deleted between being made and being locked.
        with FileLock(folder / ".lock"):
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
