"""The float16 feature cache that runs share, and what `tfscst cache` lists and prunes.

Each encoder has a store: a folder of shards, which never change once written. `NAME.f16` holds,
for each photo, its mean feature and then its regions. `NAME.json` lists the photos by their
digests, which are hashes of their bytes, with a CRC-32 of each one's features. The list is written
last, so a shard without one was never finished. A photo whose features are found damaged is struck
from the list.
"""

import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from tfscst.runs.older_formats.caches import looks_intact, photos_of_older_runs
from tfscst.support import files
from tfscst.support.cache_folder import Lease, held_leases, is_locked
from tfscst.support.errors import InputError, TrainingError
from tfscst.support.terminal import Events, log, progress, readable_size

FORMAT_VERSION = 1
COPIES = {
    "photos": "Photos from Parquet",
    "records": "Records from Python",
    "labels": "Labellers' captions",
}
"""The folders of data in the cache, and what `tfscst cache` calls them."""
_DTYPE = np.dtype("<f2")
_METADATA_FILE = "encoder.json"
_LISTED_KEYS = ("preset", "image_size", "grid")
_HASH_PATTERN = "[0-9a-f]" * 32
_SECONDS_A_DAY = 86_400


def photo_bytes(region_count: int, size: int) -> int:
    """Returns how much of a shard a photo's mean feature and its regions take."""
    return (1 + region_count) * size * _DTYPE.itemsize


class Entry(NamedTuple):
    """Says where in the cache one photo's features lie."""

    shard: Path
    offset: int
    """The position in the shard at which they start, in bytes."""
    region_count: int
    checksum: int | None
    """It is None in shards that were written before there were checksums."""

    def matches(self, stored: bytes) -> bool:
        """Returns whether the bytes that were read from the shard are intact."""
        if self.checksum is None:
            return looks_intact(stored)
        return zlib.crc32(stored) == self.checksum


class PhotoFeatures(NamedTuple):
    """One photo's digest, its mean feature [size] and its regions [regions, size]."""

    digest: str
    mean: np.ndarray
    regions: np.ndarray


class FeatureCache:
    """The store of one encoder's features. While this object lives, pruning leaves it alone.

    Args:
        root: the cache folder.
        identity: everything that decides the features, including their `size`. Its hash names the
            store's folder.
        name: the encoder's name, as `tfscst cache` shows it.
    """

    def __init__(self, root: Path, identity: dict[str, Any], name: str) -> None:
        metadata = {"format": FORMAT_VERSION, **identity}
        self.folder = root / "features" / files.json_digest(metadata)[:12]
        self.size: int = identity["size"]
        self._write_error: str | None = None
        try:
            self._lease = Lease(self.folder / "users")
            files.write_json(self.folder / _METADATA_FILE, {**metadata, "preset": name})
        except OSError as error:
            self._write_error = error.strerror

    @property
    def is_writable(self) -> bool:
        return not self._write_error

    def read_only_error(self, photo_count: int) -> InputError:
        """Returns the error for a cache that lacks so many photos and cannot be written."""
        return InputError(
            f"The feature cache {self.folder.parents[1]} cannot be written ({self._write_error}), "
            f"and lacks {photo_count:,} photos. Choose another with TFSCST_CACHE or cache_dir."
        )

    def entries(self) -> dict[str, Entry]:
        """Returns where each cached photo's features lie, by the photo's digest."""
        return _read_entries(self.folder, self.size)

    def verified_entries(
        self, digests: Iterable[str], events: Events | None = None
    ) -> dict[str, Entry]:
        """Reads these photos' features, and returns the entries of those that are intact."""
        stored = self.entries()
        entries = {digest: stored[digest] for digest in digests if digest in stored}
        by_shard: dict[Path, dict[str, Entry]] = defaultdict(dict)
        for digest, entry in entries.items():
            by_shard[entry.shard][digest] = entry
        with progress("Checking features", len(entries), events=events) as bar:
            for shard, shard_entries in by_shard.items():
                for digest in self._drop_damaged(shard, shard_entries):
                    del entries[digest]
                bar.advance(len(shard_entries))
        return entries

    def _drop_damaged(self, shard: Path, entries: dict[str, Entry]) -> set[str]:
        """Blanks the damaged ones of these photos in the shard's list. Returns their digests."""
        damaged = set()
        with shard.open("rb") as file:
            for digest, entry in sorted(entries.items(), key=lambda item: item[1].offset):
                file.seek(entry.offset)
                if not entry.matches(file.read(photo_bytes(entry.region_count, self.size))):
                    damaged.add(digest)
        if damaged:
            log.warning(f"{shard} is damaged, so {len(damaged):,} photos are extracted again.")
            if not self.is_writable:
                raise self.read_only_error(len(damaged))
            index = files.read_json(shard.with_suffix(".json"))
            photos = [("" if name in damaged else name, count) for name, count in index["photos"]]
            files.write_json(shard.with_suffix(".json"), index | {"photos": photos})
        return damaged

    @contextmanager
    def writing(self, share: str) -> Iterator[None]:
        """Waits for other runs that are writing the same photos, so that none is encoded twice.

        Args:
            share: names the part of the photos that the caller writes, such as `0-of-2` or `all`.
        """
        lock_file = self.folder / f"writing-{share}.lock"
        if is_locked(lock_file):
            log.info("Another run is writing to the feature cache. Waiting for it.")
        with FileLock(lock_file):
            yield

    def remove_unfinished_shards(self) -> None:
        """Deletes unfinished or damaged shards, unless their writer is still running."""
        paths = list((self.folder / "shards").glob("*"))
        # A shard's name holds its writer's id, and each running user holds a lock of that name.
        running_users = held_leases(self.folder / "users")
        finished = {entry.shard.stem for entry in self.entries().values()}
        for path in paths:
            if path.stem not in finished and not any(user in path.name for user in running_users):
                files.remove(path)

    def add_shard(self, photos: Iterable[PhotoFeatures]) -> None:
        """Writes the photos' features as a new shard, which readers see whole or not at all."""
        shard = self.folder / "shards" / f"{self._lease.id}-{uuid.uuid4().hex[:8]}.f16"
        index = []
        checksums = []
        with files.atomic(shard) as scratch:
            with scratch.open("wb") as file:
                for photo in photos:
                    stored = np.vstack([photo.mean, photo.regions]).astype(_DTYPE).tobytes()
                    file.write(stored)
                    checksums.append(zlib.crc32(stored))
                    index.append((photo.digest, len(photo.regions)))
            files.flush_to_disk(scratch)
        files.write_json(shard.with_suffix(".json"), {"photos": index, "checksums": checksums})


class CachedFeatures:
    """The features of a list of photos, read from disk as they are asked for."""

    def __init__(self, cache: FeatureCache, entries: Sequence[Entry]) -> None:
        self._cache = cache  # whose lease keeps the shards from being pruned
        self._entries = entries
        self.size = cache.size
        self.most_regions = max(entry.region_count for entry in entries)

    def __len__(self) -> int:
        return len(self._entries)

    def part(self, photos: Sequence[int]) -> "CachedFeatures":
        """Returns the features of the photos at these indices, in that order."""
        return CachedFeatures(self._cache, [self._entries[photo] for photo in photos])

    def read(self, photos: Sequence[int], with_regions: bool) -> dict[str, np.ndarray]:
        """Reads the features of the photos at these indices.

        Returns:
            `mean` [photos, size] in float16. If `with_regions`, also `regions`
            [photos, most_regions, size], padded with zeros, and `region_count` [photos].
        """
        entries = [self._entries[photo] for photo in photos]
        region_count = self.most_regions if with_regions else 0
        rows = np.zeros((len(entries), 1 + region_count, self.size), _DTYPE)
        for entry, target in zip(entries, rows, strict=True):
            unpadded = target[: 1 + entry.region_count]
            # Memory-mapping the shard would count its pages towards the process's memory.
            with entry.shard.open("rb") as file:
                file.seek(entry.offset)
                if file.readinto(unpadded.data) != unpadded.nbytes:
                    raise TrainingError(f"{entry.shard} was cut short. Run the command again.")
        if not with_regions:
            return {"mean": rows[:, 0]}
        counts = np.array([entry.region_count for entry in entries], np.int32)
        return {"mean": rows[:, 0], "regions": rows[:, 1:], "region_count": counts}


def _read_entries(folder: Path, size: int) -> dict[str, Entry]:
    """Returns the entries of all the store's finished shards, by digest."""
    entries = {}
    for index_file in sorted(folder.glob("shards/[!.]*.json")):
        # A damaged shard counts as absent, so its photos are encoded again.
        with suppress(InputError, OSError, KeyError, TypeError, ValueError):
            shard = index_file.with_suffix(".f16")
            index = files.read_json(index_file)
            photos = index["photos"]
            checksums = index.get("checksums", [None] * len(photos))
            shard_entries = {}
            offset = 0
            for (digest, region_count), checksum in zip(photos, checksums, strict=True):
                if digest:
                    shard_entries[digest] = Entry(shard, offset, region_count, checksum)
                offset += photo_bytes(region_count, size)
            if shard.stat().st_size == offset:
                entries.update(shard_entries)
    return entries


def list_stores(root: Path) -> list[dict[str, Any]]:
    """Returns a description of each encoder's store in the cache folder `root`.

    Its keys are `id`, `preset`, `image_size`, `grid`, `photos`, `bytes` and `last_used`, which is
    in seconds since 1970. A damaged store, or one of a newer format, is listed too, so that it can
    be pruned.
    """
    stores = []
    for path in sorted(root.glob(f"features/*/{_METADATA_FILE}")):
        store: dict[str, Any] = {"id": path.parent.name, **dict.fromkeys(_LISTED_KEYS), "photos": 0}
        with suppress(InputError, KeyError, TypeError):
            metadata = files.read_json(path)
            store |= {key: metadata[key] for key in _LISTED_KEYS}
            store["photos"] = len(_read_entries(path.parent, metadata["size"]))
        store["bytes"] = sum(shard.stat().st_size for shard in path.parent.glob("shards/*"))
        stores.append(store | {"last_used": path.stat().st_mtime})
    return stores


def list_cache(root: Path) -> list[dict[str, Any]]:
    """Returns `list_stores`, and an entry with the same keys for each folder of copied data."""
    entries = list_stores(root)
    for name in COPIES:
        paths = _copied_files(root, name)
        if paths:
            statuses = [path.stat() for path in paths]
            entry: dict[str, Any] = {"id": name, **dict.fromkeys(_LISTED_KEYS)}
            entry["photos"] = sum(path.suffix not in (".jsonl", ".json") for path in paths)
            entry["bytes"] = sum(status.st_size for status in statuses)
            entry["last_used"] = max(max(status.st_atime, status.st_mtime) for status in statuses)
            entries.append(entry)
    return entries


def other_bytes(root: Path) -> int:
    """Returns the size of what `list_cache` leaves out: compiled code, memos and the demo."""
    folders = (path for path in root.glob("*") if path.name not in ("features", *COPIES))
    return sum(path.stat().st_size for folder in folders for path in _files_in(folder))


def prune(root: Path, ids: Sequence[str], unused_days: float | None) -> None:
    """Deletes the entries that have these ids or have been unused for `unused_days`.

    What a running process may use is kept, with a warning.
    """
    entries = {entry["id"]: entry for entry in list_cache(root)}
    for name in ids:
        if name not in entries:
            raise InputError(f"{root} has nothing with the id {name}. See `tfscst cache`.")
    for name, entry in entries.items():
        days = (time.time() - entry["last_used"]) / _SECONDS_A_DAY
        if name not in ids and (unused_days is None or days < unused_days):
            continue
        stores = "*" if name in COPIES else name  # a user of any store may be reading copies
        if any(held_leases(users) for users in root.glob(f"features/{stores}/users")):
            log.warning(f"{name} is kept, because a running process uses it.")
        elif name in COPIES:
            _remove_copies(root, name)
        else:
            files.remove(root / "features" / name)
            log.info(f"Removed {name} ({readable_size(entry['bytes'])}).")


def _remove_copies(root: Path, name: str) -> None:
    needed = photos_of_older_runs(root)
    size = 0
    for folder in root.glob(f"{name}/{_HASH_PATTERN}"):
        if folder.name not in needed:
            size += sum(path.stat().st_size for path in _files_in(folder))
            files.remove(folder)
    log.info(f"Removed {name} ({readable_size(size)}).")
    if _copied_files(root, name):
        log.info(f"The rest of {name} is kept: it may be the only copy of an older run's data.")


def _copied_files(root: Path, name: str) -> list[Path]:
    """Returns the files under the hashes in a folder of copies. Anything else is not tfscst's."""
    paths = []
    for entry in root.glob(f"{name}/{_HASH_PATTERN}*"):
        paths += [entry] if entry.is_file() else _files_in(entry)
    return paths


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("[!.]*") if path.is_file()]
