"""Fills the cache with the features that a list of examples lacks."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfscst.config.settings import Config, cache_folder
from tfscst.data.examples import Example, Skipped, too_many_lost
from tfscst.distributed.group import ALONE, WorkerGroup
from tfscst.features.cache import DTYPE, CachedFeatures, FeatureCache, PhotoFeatures
from tfscst.features.encoder import Encoder
from tfscst.features.ready import ReadyFeatures
from tfscst.features.source import NotFinite, Source, Unreadable
from tfscst.support.errors import InputError, TrainingError, some
from tfscst.support.events import Events
from tfscst.support.garbage import without_garbage_collection
from tfscst.support.terminal import log, progress, readable_size

_PHOTOS_PER_SHARD = 512  # a killed extraction loses one shard at most

Usable = tuple[list[Example], CachedFeatures]
"""The examples that have features, and those features in the same order."""


def open_source(config: Config, size: int | None = None) -> Source:
    """`size` is that of the features which a trained run expects."""
    if config.data.features:
        return ReadyFeatures(Path(config.data.features), cache_folder(config.cache_dir), size)
    return Encoder(config.encoder)


def cached_features(
    examples: Sequence[Example], source: Source, cache_root: Path, split: str
) -> Usable:
    return cached_splits({split: examples}, source, cache_root)[split]


def cached_splits(
    splits: Mapping[str, Sequence[Example]],
    source: Source,
    cache_root: Path,
    workers: WorkerGroup = ALONE,
    events: Events | None = None,
) -> dict[str, Usable]:
    cache = FeatureCache(cache_root, source.identity, source.name)
    if not workers.is_chief:
        # The chief hashes first. The cache remembers that, so the others need not read the photos.
        workers.meet()
    with without_garbage_collection():
        digests = {split: source.digests(it, cache_root, events) for split, it in splits.items()}
        entries, problems = cache.entries(), {}
    wanted = {
        digest: example
        for split, examples in splits.items()
        for digest, example in zip(digests[split], examples, strict=True)
        if isinstance(digest, str)
    }
    if lacking := len(wanted.keys() - entries.keys()):
        _check_room(lacking, source, cache)
    if workers.is_chief:
        workers.meet()
    if workers.size > 1:
        own = dict(list(wanted.items())[workers.index :: workers.size])
        problems = (
            _extract(own, source, cache, f"{workers.index}-of-{workers.size}", events)
            if lacking
            else {}
        )
        workers.meet()
    if lacking:  # workers that share no cache now encode the other shares too
        rest = {digest: it for digest, it in wanted.items() if digest not in problems}
        problems |= _extract(rest, source, cache, "all", events)
        entries = cache.entries()

    def usable(split: str) -> Usable:
        kept, places, skipped = [], [], []
        for example, digest in zip(splits[split], digests[split], strict=True):
            if isinstance(digest, str) and digest in entries:
                kept.append(example)
                places.append(entries[digest])
            else:
                why = problems.get(digest, "not cached") if isinstance(digest, str) else digest
                skipped.append(Skipped(str(example.photo), str(why)))
        _judge_skipped(skipped, len(splits[split]), split)
        return kept, CachedFeatures(cache, places)

    return {split: usable(split) for split in splits}


def _judge_skipped(skipped: Sequence[Skipped], total: int, split: str) -> None:
    if too_many_lost(skipped, total):
        raise InputError(
            f"{len(skipped):,} of the {total:,} {split} photos cannot be read: "
            f"{some(f'{photo} ({why})' for photo, why in skipped)}. Was the download cut short?"
        )
    for photo, why in skipped:
        log.warning(f"Skipped {photo}: {why}.")


def _size(photos: int, source: Source) -> int:
    return photos * (1 + source.usual_regions) * source.size * DTYPE.itemsize


def _check_room(photos: int, source: Source, cache: FeatureCache) -> None:
    cache.remove_unfinished_shards()
    needed, free = _size(photos, source), shutil.disk_usage(cache.folder).free
    if needed > free:
        raise InputError(
            f"The features need {readable_size(needed)}, but {cache.folder} has "
            f"{readable_size(free)} free. Lower encoder.grid, move the cache with TFSCST_CACHE, "
            "or prune it with `tfscst cache`."
        )


def _extract(
    photos: Mapping[str, Example],
    source: Source,
    cache: FeatureCache,
    share: str,
    events: Events | None,
) -> dict[str, str]:
    """Encodes what the cache lacks of `photos`. Returns why the unreadable ones failed."""
    problems: dict[str, str] = {}

    def encode(part: list[tuple[str, Example]]) -> Iterator[PhotoFeatures]:
        results = source.encode_examples([example for _, example in part])
        for (digest, example), result in zip(part, results, strict=True):
            if isinstance(result, NotFinite):
                raise TrainingError(
                    f"The features of {example.photo.name} are unusable: {result}. Make them "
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
        if pending := [(digest, it) for digest, it in photos.items() if digest not in cached]:
            size = readable_size(_size(len(pending), source))
            log.info(f"Extracting features of {len(pending):,} photos ({size}).")
            with progress("Features", len(pending), events=events) as bar:
                for start in range(0, len(pending), _PHOTOS_PER_SHARD):
                    cache.add_shard(encode(pending[start : start + _PHOTOS_PER_SHARD]))
    return problems
