"""Hashes files' bytes, and remembers the hashes so that an unchanged file is read only once."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.events import Events
from tfscst.support.terminal import progress


def file_digests(
    paths: Sequence[Path], cache_root: Path, events: Events | None = None
) -> dict[Path, str]:
    """Returns the hash of each file's bytes. Files that cannot be opened are left out.

    The hashes are remembered under `cache_root`, in one memo for each folder of files.
    """
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parts[:-1]].append(path)
    digests = {}
    with progress("Checking photos", len(paths), events=events) as bar:
        for folder, folder_paths in by_folder.items():
            memo: dict[str, list[str]] = {}
            memo_file = memo_path(Path(*folder), cache_root)
            with suppress(InputError):
                memo = files.read_json(memo_file)
            remembered = dict(memo)
            for path in folder_paths:
                with suppress(OSError):
                    if memo.get(path.name, [None])[0] != (current_stamp := change_stamp(path)):
                        memo[path.name] = [current_stamp, files.file_digest(path)]
                    digests[path] = memo[path.name][1]
                bar.advance()
            if memo != remembered:
                remember(memo_file, memo)
    return digests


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
    return cache_root / "digests" / f"{files.json_digest(str(subject))}.json"
