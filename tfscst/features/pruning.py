"""Lists what takes space in the cache folder, and deletes what can be made again."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfscst.features.cache import is_in_use, list_stores
from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.terminal import log, readable_size

COPIES = {"photos": "Photos from Parquet", "records": "Records from Python"}
"""The folders of data that was copied into the cache, and what `tfscst cache` calls them."""
_PHOTO_FOLDER = re.compile(rb"/photos/([0-9a-f]{32})/")
_HASH = "[0-9a-f]" * 32
_SECONDS_A_DAY = 86_400


def list_cache(root: Path) -> list[dict[str, Any]]:
    """Returns `list_stores`, and an entry with the same keys for each folder of copied data."""
    entries = list_stores(root)
    for name in COPIES:
        if statuses := {path: path.stat() for path in _copies(root, name)}:
            entries.append(
                {
                    "id": name,
                    **dict.fromkeys(("preset", "image_size", "grid")),
                    "photos": sum(path.suffix != ".jsonl" for path in statuses),
                    "bytes": sum(status.st_size for status in statuses.values()),
                    "last_used": max(
                        max(status.st_atime, status.st_mtime) for status in statuses.values()
                    ),
                }
            )
    return entries


def other_bytes(root: Path) -> int:
    """Returns the size of what `list_cache` leaves out: programs, memos and the demo's scenes."""
    folders = (path for path in root.glob("*") if path.name not in ("features", *COPIES))
    return sum(path.stat().st_size for folder in folders for path in _files_in(folder))


def prune(root: Path, ids: Sequence[str], unused_days: float | None) -> None:
    """Deletes the entries that have these ids or have been unused for `unused_days`.

    What a running process may use is kept, with a warning.
    """
    entries = {entry["id"]: entry for entry in list_cache(root)}
    if unknown := [name for name in ids if name not in entries]:
        raise InputError(f"{root} has nothing with the id {unknown[0]}. See `tfscst cache`.")
    for name, entry in entries.items():
        days = (time.time() - entry["last_used"]) / _SECONDS_A_DAY
        if name not in ids and (unused_days is None or days < unused_days):
            continue
        if is_in_use(root) if name in COPIES else is_in_use(root, name):
            log.warning(f"{name} is kept, because a running process uses it.")
        elif name in COPIES:
            _remove_copies(root, name)
        else:
            files.remove(root / "features" / name)
            log.info(f"Removed {name} ({readable_size(entry['bytes'])}).")


def _remove_copies(root: Path, name: str) -> None:
    """Runs of format 2 have no records of their own, so theirs are kept, with their photos."""
    older = list(root.glob("records/*.jsonl"))
    needed = {
        digest.decode() for path in older for digest in _PHOTO_FOLDER.findall(path.read_bytes())
    }
    size = 0
    for folder in root.glob(f"{name}/{_HASH}"):
        if folder.name not in needed:
            size += sum(path.stat().st_size for path in _files_in(folder))
            files.remove(folder)
    log.info(f"Removed {name} ({readable_size(size)}).")
    if _copies(root, name):
        log.info(f"The rest of {name} is kept: it may be the only copy of an older run's data.")


def _copies(root: Path, name: str) -> list[Path]:
    """Returns the files under the hashes in a folder of copies. Anything else is not tfscst's."""
    entries = root.glob(f"{name}/{_HASH}*")
    return [
        path for entry in entries for path in ([entry] if entry.is_file() else _files_in(entry))
    ]


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("[!.]*") if path.is_file()]
