"""Remembers in the cache what was computed from files, so that an unchanged file is read once."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.events import Events
from tfscst.support.terminal import progress

_THREADS = min(4, os.cpu_count() or 1)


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
    """Returns `compute(path)` for each of `paths` that is a regular file and can be opened.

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
            memo_file = _memo_file(Path(*folder), memos)
            memo: dict[str, list[str]] = {}
            with suppress(InputError):
                memo = files.read_json(memo_file)
            stamps = {path: change_stamp(path) for path in folder_paths if os.path.isfile(path)}  # noqa: PTH113
            changed = [path for path in stamps if memo.get(path.name, [None])[0] != stamps[path]]
            bar.advance(len(folder_paths) - len(changed))
            pool = ThreadPoolExecutor(_THREADS)
            try:
                for path, future in [(path, pool.submit(compute, path)) for path in changed]:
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
    return _memo_file(subject, cache_root / "digests")


def _memo_file(subject: Path, memos: Path) -> Path:
    return memos / f"{files.json_digest(str(subject))}.json"
