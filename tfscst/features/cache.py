"""The float16 feature cache that runs share. This module does not import TensorFlow.

Each encoder has a store: a folder of shards, which never change once written. `NAME.f16` holds,
for each photo, its mean feature and then its regions. `NAME.json` lists the photos by their
digests, which are hashes of their bytes, with a CRC-32 of each one's features. The list is written
last, so a shard without one was never finished. A photo whose features are found damaged is struck
from the list.
"""

import uuid
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from tfscst.support import files
from tfscst.support.errors import InputError, TrainingError
from tfscst.support.events import Events
from tfscst.support.leases import Lease, held_leases
from tfscst.support.terminal import log, progress

FORMAT_VERSION = 1
DTYPE = np.dtype("<f2")
_METADATA_FILE = "encoder.json"
_LISTED_KEYS = ("preset", "image_size", "grid")
_ERASED_SECTOR = bytes(512)


class Entry(NamedTuple):
    """Says where in the cache one photo's features lie."""

    shard: Path
    offset: int
    """The position in the shard at which they start, in bytes."""
    region_count: int
    checksum: int | None
    """It is None in shards that were written before there were checksums."""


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

    def check_writable(self, photo_count: int) -> None:
        """Raises `InputError` if the cache, which lacks so many photos, can only be read."""
        if self._write_error:
            raise InputError(
                f"The feature cache {self.folder.parents[1]} cannot be written "
                f"({self._write_error}), and lacks {photo_count:,} photos. Choose another with "
                "TFSCST_CACHE or cache_dir."
            )

    def entries(self) -> dict[str, Entry]:
        """Returns where each cached photo's features lie, by the photo's digest."""
        return _read_entries(self.folder, self.size)

    def verified_entries(
        self, digests: Iterable[str], events: Events | None = None
    ) -> dict[str, Entry]:
        """Reads these photos' features, and returns the entries of those that are intact."""
        entries = self.entries()
        entries = {digest: entries[digest] for digest in digests if digest in entries}
        by_shard = defaultdict(list)
        for digest, entry in entries.items():
            by_shard[entry.shard].append((entry, digest))
        with progress("Checking features", len(entries), events=events) as bar:
            for shard, photos in by_shard.items():
                with shard.open("rb") as file:
                    damaged = [
                        digest
                        for entry, digest in sorted(photos)
                        if not self._is_intact(file, entry)
                    ]
                if damaged:
                    log.warning(
                        f"{shard} is damaged, so {len(damaged):,} photos are extracted again."
                    )
                    self.check_writable(len(damaged))
                    _strike_out(shard, damaged)
                for digest in damaged:
                    del entries[digest]
                bar.advance(len(photos))
        return entries

    def _is_intact(self, file: BinaryIO, entry: Entry) -> bool:
        file.seek(entry.offset)
        stored = file.read((1 + entry.region_count) * self.size * DTYPE.itemsize)
        if entry.checksum is not None:
            return zlib.crc32(stored) == entry.checksum
        # A false alarm only has the photo encoded again, and then with a checksum.
        is_erased = _ERASED_SECTOR in stored or not stored.strip(b"\0")
        return not is_erased and bool(np.isfinite(np.frombuffer(stored, DTYPE)).all())

    @contextmanager
    def writing(self, share: str) -> Iterator[None]:
        """Waits for other runs that are writing the same photos, so that none is encoded twice.

        Args:
            share: names the part of the photos that the caller writes, such as `0-of-2` or `all`.
        """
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
        index, checksums = [], []
        with files.atomic(shard) as scratch:
            with scratch.open("wb") as file:
                for photo in photos:
                    stored = np.vstack([photo.mean, photo.regions]).astype(DTYPE).tobytes()
                    file.write(stored)
                    checksums.append(zlib.crc32(stored))
                    index.append((photo.digest, len(photo.regions)))
            files.flush_to_disk(scratch)
        files.write_json(shard.with_suffix(".json"), {"photos": index, "checksums": checksums})


class CachedFeatures:
    """The features of a list of photos, read from disk as they are asked for."""

    def __init__(self, cache: FeatureCache, entries: Sequence[Entry]) -> None:
        self._cache, self._entries = cache, entries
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
        rows = np.zeros((len(entries), 1 + with_regions * self.most_regions, self.size), DTYPE)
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


def is_in_use(root: Path, store_id: str = "*") -> bool:
    """Returns whether a running process uses this store, or by default any."""
    return any(map(held_leases, root.glob(f"features/{store_id}/users")))


def _strike_out(shard: Path, digests: Container[str]) -> None:
    """Blanks these photos in a shard's list, which keeps the others' places."""
    stored = files.read_json(index := shard.with_suffix(".json"))
    photos = [("" if digest in digests else digest, count) for digest, count in stored["photos"]]
    files.write_json(index, stored | {"photos": photos})


def _read_entries(folder: Path, size: int) -> dict[str, Entry]:
    """Returns the entries of all the store's finished shards, by digest."""
    entries = {}
    for index in sorted(folder.glob("shards/[!.]*.json")):
        # A damaged shard counts as absent, so its photos are encoded again.
        with suppress(InputError, OSError, KeyError, TypeError, ValueError):
            shard, offset, shard_entries = index.with_suffix(".f16"), 0, {}
            photos = (stored := files.read_json(index))["photos"]
            checksums = stored.get("checksums", [None] * len(photos))
            for (digest, region_count), checksum in zip(photos, checksums, strict=True):
                if digest:
                    shard_entries[digest] = Entry(shard, offset, region_count, checksum)
                offset += (1 + region_count) * size * DTYPE.itemsize
            if shard.stat().st_size == offset:
                entries.update(shard_entries)
    return entries
