"""Returns the features of examples from the cache, after extracting those that it lacks."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfscst.data.examples import Example, Skipped, too_many_lost
from tfscst.data.pixels.photo import Unreadable
from tfscst.features.cache import CachedFeatures, Entry, FeatureCache, PhotoFeatures, photo_bytes
from tfscst.features.source import NotFinite, Source
from tfscst.support.allocator import without_garbage_collection
from tfscst.support.errors import InputError, TrainingError, short_list
from tfscst.support.terminal import Events, Progress, log, progress, readable_size
from tfscst.support.workers import ALONE, WorkerGroup

_PHOTOS_PER_SHARD = 512  # a killed extraction loses one shard at most


class CachedSplit(NamedTuple):
    """The examples that have features, and those features in the same order."""

    examples: list[Example]
    features: CachedFeatures


def cached_features(
    examples: Sequence[Example], source: Source, cache_root: Path, split: str
) -> CachedSplit:
    """Returns one split's usable examples and their features, as `cached_splits` does."""
    return cached_splits({split: examples}, source, cache_root)[split]


def cached_splits(
    splits: Mapping[str, Sequence[Example]],
    source: Source,
    cache_root: Path,
    workers: WorkerGroup = ALONE,
    events: Events | None = None,
) -> dict[str, CachedSplit]:
    """Returns each split's usable examples and their features, extracting any that are not cached.

    All workers must call this together, and each extracts a share of the photos. A few unreadable
    photos are left out, with a warning for each.

    Raises:
        InputError: if too many of a split's photos are unreadable, or the disk lacks room.
        TrainingError: if any features are not finite in float16.
    """
    cache = FeatureCache(cache_root, source.identity, source.name)
    extractor = _Extractor(source, cache, events)
    if not workers.is_chief:
        # The chief hashes first. The cache remembers that, so the others need not read the photos.
        workers.barrier()
    digests = {}
    wanted = {}
    with without_garbage_collection():
        for split, examples in splits.items():
            digests[split] = source.digests(examples, cache_root, events)
            for digest, example in zip(digests[split], examples, strict=True):
                if isinstance(digest, str):
                    wanted[digest] = example
        entries = cache.verified_entries(wanted, events)
    missing = {digest: example for digest, example in wanted.items() if digest not in entries}
    if missing:
        extractor.check_room(missing)
    must_extract = bool(missing) and cache.is_writable
    if workers.is_chief:
        workers.barrier()
    if workers.size > 1:
        if must_extract:
            share = dict(list(wanted.items())[workers.index :: workers.size])
            extractor.extract(share, f"{workers.index}-of-{workers.size}")
        workers.barrier()
    if must_extract:  # workers that share no cache now encode the other shares too
        extractor.extract(wanted, "all")
        entries = cache.entries()
    return {
        split: extractor.usable(split, examples, digests[split], entries)
        for split, examples in splits.items()
    }


def cached_views(
    split: CachedSplit,
    source: Source,
    cache_root: Path,
    workers: WorkerGroup = ALONE,
    events: Events | None = None,
) -> CachedFeatures:
    """Returns the features of all examples in view 0, then of all in view 1, and so on."""
    examples, features = split
    if source.views == 1:
        return features
    views = [replace(example, view=view) for view in range(source.views) for example in examples]
    cached = cached_splits({"train": views}, source, cache_root, workers, events)["train"]
    if len(cached.examples) < len(views):
        raise InputError("Some photos changed while they were encoded. Run the command again.")
    return cached.features


class _Extractor:
    """Fills a cache from a source, and remembers the photos that could not be read.

    Its methods take examples by the digests that the source gave them.
    """

    def __init__(self, source: Source, cache: FeatureCache, events: Events | None) -> None:
        self._source = source
        self._cache = cache
        self._events = events
        self._problems: dict[str, str] = {}

    def check_room(self, missing: Mapping[str, Example]) -> None:
        """Raises `InputError` unless the cache can take all of these photos that are readable."""
        if not self._cache.is_writable:
            results = self._source.encode_examples(list(missing.values()))
            for digest, result in zip(missing, results, strict=True):
                if not isinstance(result, Unreadable):
                    raise self._cache.read_only_error(len(missing) - len(self._problems))
                self._problems[digest] = str(result)
            return
        self._cache.remove_unfinished_shards()
        needed = self._estimated_bytes(len(missing))
        free = shutil.disk_usage(self._cache.folder).free
        if needed > free:
            raise InputError(
                f"The features need {readable_size(needed)}, but {self._cache.folder} has "
                f"{readable_size(free)} free. Lower encoder.grid, move the cache with "
                "TFSCST_CACHE, or prune it with `tfscst cache`."
            )

    def extract(self, examples: Mapping[str, Example], share: str) -> None:
        """Adds the features that the cache lacks. Runs that write the same `share` take turns."""
        with self._cache.writing(share):
            done = self._cache.entries().keys() | self._problems  # another run may have added some
            pending = [item for item in examples.items() if item[0] not in done]
            if not pending:
                return
            size = readable_size(self._estimated_bytes(len(pending)))
            what = "views of photos" if any(example.view for _, example in pending) else "photos"
            log.info(f"Extracting features of {len(pending):,} {what} ({size}).")
            with progress("Features", len(pending), events=self._events) as bar:
                for start in range(0, len(pending), _PHOTOS_PER_SHARD):
                    shard = dict(pending[start : start + _PHOTOS_PER_SHARD])
                    self._cache.add_shard(self._encode(shard, bar))

    def _encode(self, examples: Mapping[str, Example], bar: Progress) -> Iterator[PhotoFeatures]:
        results = self._source.encode_examples(list(examples.values()))
        for (digest, example), result in zip(examples.items(), results, strict=True):
            if isinstance(result, NotFinite):
                raise TrainingError(
                    f"The features of {example.name} are unusable: {result}. Make them "
                    "again, or delete them to leave the image out."
                )
            if isinstance(result, Unreadable):
                self._problems[digest] = str(result)
            elif all(np.isfinite(values).all() for values in result):
                yield PhotoFeatures(digest, *result)
            else:
                raise TrainingError(
                    f"The encoder's features of {example.photo} hold NaN or overflow float16. "
                    "Check its weights, or choose another encoder.preset."
                )
            bar.advance()

    def usable(
        self,
        split: str,
        examples: Sequence[Example],
        digests: Sequence[str | Unreadable],
        entries: Mapping[str, Entry],
    ) -> CachedSplit:
        """Leaves out the examples without features, and raises `InputError` if they are many."""
        kept = []
        kept_entries = []
        skipped = []
        for example, digest in zip(examples, digests, strict=True):
            if isinstance(digest, Unreadable):
                skipped.append(Skipped(str(example.photo), str(digest)))
            elif digest in entries:
                kept.append(example)
                kept_entries.append(entries[digest])
            else:
                reason = self._problems.get(digest, "not cached")
                skipped.append(Skipped(str(example.photo), reason))
        if too_many_lost(skipped, len(examples)):
            listed = short_list(f"{photo} ({reason})" for photo, reason in skipped)
            raise InputError(
                f"{len(skipped):,} of the {len(examples):,} {split} photos cannot be read: "
                f"{listed}. Was the download cut short?"
            )
        for photo, reason in skipped:
            log.warning(f"Skipped {photo}: {reason}.")
        return CachedSplit(kept, CachedFeatures(self._cache, kept_entries))

    def _estimated_bytes(self, photo_count: int) -> int:
        return photo_count * photo_bytes(self._source.usual_regions, self._source.size)
