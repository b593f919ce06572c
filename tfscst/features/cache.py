"""The float16 feature cache that runs share. No TensorFlow.

Each encoder has a folder of shards, which never change once written. `NAME.f16` holds, for each
photo, its mean feature and then its regions. `NAME.json` lists the photos, by a hash of their
bytes. It is written last, so a shard without one was never finished.
"""

import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from tfscst.support import files
from tfscst.support.errors import InputError, TrainingError
from tfscst.support.terminal import log, readable_size

FORMAT_VERSION = 1
DTYPE = np.dtype("<f2")
_ABOUT = "encoder.json"
_DESCRIBED = ("preset", "image_size", "grid")
_SECONDS_A_DAY = 86_400


class Entry(NamedTuple):
    shard: Path
    offset: int
    """In bytes."""
    regions: int


class PhotoFeatures(NamedTuple):
    digest: str
    mean: np.ndarray
    """[size]"""
    regions: np.ndarray
    """[regions, size]"""


class FeatureCache:
    """One encoder's features. While this object lives, `prune` leaves them alone.

    Args:
        root: the cache folder.
        identity: everything that decides the features, including their `size`.
        name: the encoder's name, for people.
    """

    def __init__(self, root: Path, identity: dict[str, Any], name: str) -> None:
        about = {"format": FORMAT_VERSION, **identity}
        self.folder = root / "features" / files.json_digest(about)[:12]
        self.size: int = identity["size"]
        self._user = uuid.uuid4().hex
        try:
            (self.folder / "users").mkdir(parents=True, exist_ok=True)
            self._use = FileLock(self.folder / "users" / self._user, thread_local=False)
            self._use.acquire()
            files.write_json(self.folder / _ABOUT, {**about, "preset": name})
        except OSError as error:
            raise InputError(
                f"The feature cache {root} cannot be written ({error.strerror}). "
                "Choose another with TFSCST_CACHE or cache_dir."
            ) from None

    def entries(self) -> dict[str, Entry]:
        """Returns the place of each cached photo, by digest."""
        return _read_entries(self.folder, self.size)

    @contextmanager
    def writing(self, share: str) -> Iterator[None]:
        """Takes turns with other runs that write this share, so that no photo is encoded twice."""
        lock = FileLock(self.folder / f"writing-{share}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Another run is writing to the feature cache. Waiting for it.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def remove_unfinished_shards(self) -> None:
        """A shard's name holds its writer's, who may still be at work on another share."""
        paths = list((self.folder / "shards").glob("*"))
        living = [user.name for user in self.folder.glob("users/*") if _is_held(user)]
        whole = {entry.shard.stem for entry in self.entries().values()}
        for path in paths:
            if path.stem not in whole and not any(user in path.name for user in living):
                files.remove(path)

    def add_shard(self, photos: Iterable[PhotoFeatures]) -> None:
        shard = self.folder / "shards" / f"{self._user}-{uuid.uuid4().hex[:8]}.f16"
        listed = []
        with files.atomic(shard) as scratch:
            with scratch.open("wb") as file:
                for photo in photos:
                    file.write(np.vstack([photo.mean, photo.regions]).astype(DTYPE).tobytes())
                    listed.append((photo.digest, len(photo.regions)))
            files.flush_to_disk(scratch)
        files.write_json(shard.with_suffix(".json"), {"photos": listed})


class CachedFeatures:
    """The features of a list of photos, read from disk as they are asked for."""

    def __init__(self, cache: FeatureCache, entries: Sequence[Entry]) -> None:
        self._cache, self._entries = cache, entries
        self.size = cache.size
        self.most_regions = max(entry.regions for entry in entries)

    def __len__(self) -> int:
        return len(self._entries)

    def part(self, photos: Sequence[int]) -> "CachedFeatures":
        return CachedFeatures(self._cache, [self._entries[photo] for photo in photos])

    def read(self, photos: Sequence[int], with_regions: bool) -> dict[str, np.ndarray]:
        """Returns `mean` [n, size], and if asked `regions` [n, most, size], `region_count` [n]."""
        entries = [self._entries[photo] for photo in photos]
        rows = np.zeros((len(entries), 1 + with_regions * self.most_regions, self.size), DTYPE)
        for entry, target in zip(entries, rows, strict=True):
            wanted = target[: 1 + entry.regions]
            # Plain reads: mapped pages would count towards the process's memory.
            with entry.shard.open("rb") as file:
                file.seek(entry.offset)
                if file.readinto(wanted.data) != wanted.nbytes:
                    raise TrainingError(f"{entry.shard} was cut short. Run the command again.")
        if not with_regions:
            return {"mean": rows[:, 0]}
        counts = np.array([entry.regions for entry in entries], np.int32)
        return {"mean": rows[:, 0], "regions": rows[:, 1:], "region_count": counts}


def list_stores(root: Path) -> list[dict[str, Any]]:
    """Describes each encoder's part of the cache. `last_used` is in seconds since 1970.

    A damaged store, or one of a newer format, is listed too, so that it can be pruned.
    """
    stores = []
    for path in sorted(root.glob(f"features/*/{_ABOUT}")):
        store: dict[str, Any] = {"id": path.parent.name, **dict.fromkeys(_DESCRIBED), "photos": 0}
        with suppress(InputError, KeyError, TypeError):
            about = files.read_json(path)
            store |= {key: about[key] for key in _DESCRIBED}
            store["photos"] = len(_read_entries(path.parent, about["size"]))
        store["bytes"] = sum(it.stat().st_size for it in path.parent.glob("shards/*"))
        stores.append(store | {"last_used": path.stat().st_mtime})
    return stores


def prune(root: Path, ids: Sequence[str], unused_days: float | None) -> None:
    """Deletes the stores with these ids or unused for so long, except those in use now."""
    stores = {store["id"]: store for store in list_stores(root)}
    if unknown := [it for it in ids if it not in stores]:
        raise InputError(f"{root} has no features with the id {unknown[0]}. See `tfscst cache`.")
    for name, store in stores.items():
        days = (time.time() - store["last_used"]) / _SECONDS_A_DAY
        if name in ids or (unused_days is not None and days >= unused_days):
            if any(map(_is_held, root.glob(f"features/{name}/users/*"))):
                log.warning(f"{name} is kept, because a running process uses it.")
            else:
                files.remove(root / "features" / name)
                log.info(f"Removed {name} ({readable_size(store['bytes'])}).")


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True


def _read_entries(folder: Path, size: int) -> dict[str, Entry]:
    entries = {}
    for index in sorted(folder.glob("shards/[!.]*.json")):
        # A damaged shard counts as absent, so its photos are encoded again.
        with suppress(InputError, OSError, KeyError, TypeError, ValueError):
            shard, offset, found = index.with_suffix(".f16"), 0, {}
            for digest, regions in files.read_json(index)["photos"]:
                found[digest] = Entry(shard, offset, regions)
                offset += (1 + regions) * size * DTYPE.itemsize
            if shard.stat().st_size == offset:
                entries.update(found)
    return entries
