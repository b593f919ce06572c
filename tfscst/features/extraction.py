"""Returns the features of examples from the cache, after extracting those that it lacks."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfscst.data.examples import Example, Skipped, too_many_lost
from tfscst.data.pixels.photo import Unreadable
from tfscst.features.cache import DTYPE, CachedFeatures, FeatureCache, PhotoFeatures
from tfscst.features.source import NotFinite, Source
from tfscst.support.errors import InputError, TrainingError, some
from tfscst.support.events import Events
from tfscst.support.garbage import without_garbage_collection
from tfscst.support.terminal import log, progress, readable_size
from tfscst.support.workers import ALONE, WorkerGroup

_PHOTOS_PER_SHARD = 512  # a killed extraction loses one shard at most

Usable = tuple[list[Example], CachedFeatures]
"""The examples that have features, and those features in the same order."""


def cached_features(
    examples: Sequence[Example], source: Source, cache_root: Path, split: str
) -> Usable:
    """Returns one split's usable examples and their features, as `cached_splits` does."""
    return cached_splits({split: examples}, source, cache_root)[split]


def cached_splits(
    splits: Mapping[str, Sequence[Example]],
    source: Source,
    cache_root: Path,
    workers: WorkerGroup = ALONE,
    events: Events | None = None,
) -> dict[str, Usable]:
    """Returns each split's usable examples and their features, extracting any that are not cached.

    All workers must call this together, and each extracts a share of the photos. A few unreadable
    photos are left out, with a warning for each.

    Raises:
        InputError: if too many of a split's photos are unreadable, or the disk lacks room.
        TrainingError: if any features are not finite in float16.
    """
    cache = FeatureCache(cache_root, source.identity, source.name)
    if not workers.is_chief:
        # The chief hashes first. The cache remembers that, so the others need not read the photos.
        workers.meet()
    with without_garbage_collection():
        digests = {
            split: source.digests(examples, cache_root, events)
            for split, examples in splits.items()
        }
        wanted = {
            digest: example
            for split, examples in splits.items()
            for digest, example in zip(digests[split], examples, strict=True)
            if isinstance(digest, str)
        }
        entries = cache.verified_entries(wanted, events)
    problems: dict[str, str] = {}
    missing = {digest: example for digest, example in wanted.items() if digest not in entries}
    if missing and not cache.is_writable:
        problems, missing = _only_unreadable(missing, source, cache), {}
    if missing_count := len(missing):
        _check_room(missing_count, source, cache)
    if workers.is_chief:
        workers.meet()
    if workers.size > 1:
        share = dict(list(wanted.items())[workers.index :: workers.size])
        problems |= (
            _extract(share, source, cache, f"{workers.index}-of-{workers.size}", events)
            if missing_count
            else {}
        )
        workers.meet()
    if missing_count:  # workers that share no cache now encode the other shares too
        rest = {digest: example for digest, example in wanted.items() if digest not in problems}
        problems |= _extract(rest, source, cache, "all", events)
        entries = cache.entries()

    def usable(split: str) -> Usable:
        kept, kept_entries, skipped = [], [], []
        for example, digest in zip(splits[split], digests[split], strict=True):
            if isinstance(digest, str) and digest in entries:
                kept.append(example)
                kept_entries.append(entries[digest])
            else:
                reason = problems.get(digest, "not cached") if isinstance(digest, str) else digest
                skipped.append(Skipped(str(example.photo), str(reason)))
        _report_skipped(skipped, len(splits[split]), split)
        return kept, CachedFeatures(cache, kept_entries)

    return {split: usable(split) for split in splits}


def cached_views(
    usable: Usable,
    source: Source,
    cache_root: Path,
    workers: WorkerGroup = ALONE,
    events: Events | None = None,
) -> CachedFeatures:
    """Returns the features of all examples in view 0, then of all in view 1, and so on."""
    examples, features = usable
    if source.views == 1:
        return features
    views = [replace(example, view=view) for view in range(source.views) for example in examples]
    kept, features = cached_splits({"train": views}, source, cache_root, workers, events)["train"]
    if len(kept) < len(views):
        raise InputError("Some photos changed while they were encoded. Run the command again.")
    return features


def _only_unreadable(
    missing: Mapping[str, Example], source: Source, cache: FeatureCache
) -> dict[str, str]:
    """Returns why each photo that a read-only cache lacks is unreadable, or refuses the cache."""
    problems: dict[str, str] = {}
    for digest, result in zip(missing, source.encode_examples([*missing.values()]), strict=True):
        if not isinstance(result, Unreadable):
            cache.check_writable(len(missing) - len(problems))
        problems[digest] = str(result)
    return problems


def _report_skipped(skipped: Sequence[Skipped], total: int, split: str) -> None:
    """Warns of each skipped photo, or raises `InputError` if there are too many of them."""
    if too_many_lost(skipped, total):
        listed = some(f"{photo} ({reason})" for photo, reason in skipped)
        raise InputError(
            f"{len(skipped):,} of the {total:,} {split} photos cannot be read: "
            f"{listed}. Was the download cut short?"
        )
    for photo, reason in skipped:
        log.warning(f"Skipped {photo}: {reason}.")


def _estimated_bytes(photo_count: int, source: Source) -> int:
    """Returns roughly how much of the disk the features of so many photos take."""
    return photo_count * (1 + source.usual_regions) * source.size * DTYPE.itemsize


def _check_room(photo_count: int, source: Source, cache: FeatureCache) -> None:
    """Raises `InputError` unless the disk has room for the features of so many more photos."""
    cache.remove_unfinished_shards()
    needed, free = _estimated_bytes(photo_count, source), shutil.disk_usage(cache.folder).free
    if needed > free:
        raise InputError(
            f"The features need {readable_size(needed)}, but {cache.folder} has "
            f"{readable_size(free)} free. Lower encoder.grid, move the cache with TFSCST_CACHE, "
            "or prune it with `tfscst cache`."
        )


def _extract(
    examples: Mapping[str, Example],
    source: Source,
    cache: FeatureCache,
    share: str,
    events: Events | None,
) -> dict[str, str]:
    """Adds missing features to the cache. Returns why each unreadable photo failed, by digest.

    Args:
        examples: the examples whose features are wanted, by digest.
        share: names this part of the photos. Runs that write the same part take turns.
    """
    problems: dict[str, str] = {}

    def encode(shard: list[tuple[str, Example]]) -> Iterator[PhotoFeatures]:
        results = source.encode_examples([example for _, example in shard])
        for (digest, example), result in zip(shard, results, strict=True):
            if isinstance(result, NotFinite):
                raise TrainingError(
                    f"The features of {example.name} are unusable: {result}. Make them "
                    "again, or delete them to leave the image out."
                )
            if isinstance(result, Unreadable):
                problems[digest] = str(result)
            elif all(np.isfinite(values).all() for values in result):
                yield PhotoFeatures(digest, *result)
            else:
                raise TrainingError(
                    f"The encoder's features of {example.photo} hold NaN or overflow float16. "
                    "Check its weights, or choose another encoder.preset."
                )
            bar.advance()

    with cache.writing(share):
        cached = cache.entries()  # another run may have added some
        pending = [(digest, examples[digest]) for digest in examples if digest not in cached]
        if pending:
            size = readable_size(_estimated_bytes(len(pending), source))
            what = "views of photos" if any(example.view for _, example in pending) else "photos"
            log.info(f"Extracting features of {len(pending):,} {what} ({size}).")
            with progress("Features", len(pending), events=events) as bar:
                for start in range(0, len(pending), _PHOTOS_PER_SHARD):
                    cache.add_shard(encode(pending[start : start + _PHOTOS_PER_SHARD]))
    return problems
