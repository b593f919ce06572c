"""Hashes of files' bytes, remembered by size and times so that a warm start reads no file."""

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
    """Returns each file's digest. Files that cannot be opened are left out."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parts[:-1]].append(path)
    digests = {}
    with progress("Checking photos", len(paths), events=events) as bar:
        for folder, members in by_folder.items():
            memo: dict[str, list[str]] = {}
            memo_file = memo_path(Path(*folder), cache_root)
            with suppress(InputError):
                memo = files.read_json(memo_file)
            remembered = dict(memo)
            for path in members:
                with suppress(OSError):
                    if memo.get(path.name, [None])[0] != (now := stamp(path)):
                        memo[path.name] = [now, files.file_digest(path)]
                    digests[path] = memo[path.name][1]
                bar.advance()
            if memo != remembered:
                files.write_json(memo_file, memo)
    return digests


def stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def memo_path(of: Path, cache_root: Path) -> Path:
    return cache_root / "digests" / f"{files.json_digest(str(of))}.json"
