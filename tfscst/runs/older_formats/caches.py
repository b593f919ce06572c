"""What earlier versions left in the cache folder."""

import re
from pathlib import Path

import numpy as np

_ERASED_SECTOR = bytes(512)
_PHOTO_FOLDER = re.compile(r"/photos/([0-9a-f]{32})/")


def looks_intact(features: bytes) -> bool:
    """Judges float16 features from a shard that has no checksums, by NaN and runs of zeros.

    A false alarm only has the photo encoded again, and then with a checksum.
    """
    is_erased = _ERASED_SECTOR in features or not features.strip(b"\0")
    return not is_erased and bool(np.isfinite(np.frombuffer(features, "<f2")).all())


def photos_of_older_runs(cache_root: Path) -> set[str]:
    """Returns the folders in `photos` that hold the only copy of the data of a run of format 2."""
    folders = set()
    for records in cache_root.glob("records/*.jsonl"):
        folders.update(_PHOTO_FOLDER.findall(records.read_text("utf-8", errors="replace")))
    return folders
