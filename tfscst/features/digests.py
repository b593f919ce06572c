"""Hashes of photos' bytes, remembered by size and times so that a warm start reads no photo."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.terminal import progress


def photo_digests(photos: Sequence[Path], cache_root: Path) -> dict[Path, str]:
    """Returns each photo's digest. Photos that cannot be opened are left out."""
    by_folder = defaultdict(list)
    for photo in photos:
        by_folder[photo.parent].append(photo)
    digests = {}
    with progress("Checking photos", len(photos)) as bar:
        for folder, members in by_folder.items():
            memo_path = cache_root / "digests" / f"{files.json_digest(str(folder))}.json"
            memo: dict[str, list[str]] = {}
            with suppress(InputError):
                memo = files.read_json(memo_path)
            remembered = dict(memo)
            for photo in members:
                with suppress(OSError):
                    status = photo.stat()
                    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                    if memo.get(photo.name, [None])[0] != stamp:
                        memo[photo.name] = [stamp, files.file_digest(photo)]
                    digests[photo] = memo[photo.name][1]
                bar.advance()
            if memo != remembered:
                files.write_json(memo_path, memo)
    return digests
