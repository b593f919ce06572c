"""Fills the cache with the features that a list of examples lacks."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfscst.config.settings import Config, cache_folder
from tfscst.data.examples import Example, Skipped, too_many_lost
from tfscst.features.cache import DTYPE, CachedFeatures, FeatureCache, PhotoFeatures
from tfscst.features.encoder import Encoder
from tfscst.features.ready import ReadyFeatures
from tfscst.features.source import Source, Unreadable
from tfscst.support.errors import InputError, TrainingError, some
from tfscst.support.terminal import log, progress, readable_size

_PHOTOS_PER_SHARD = 512  # a killed extraction loses one shard at most


def open_source(config: Config, size: int | None = None) -> Source:
    """`size` is that of the features which a trained run expects."""
    if config.data.features:
        return ReadyFeatures(Path(config.data.features), cache_folder(config.cache_dir), size)
    return Encoder(config.encoder)


def cached_features(
    examples: Sequence[Example], source: Source, cache_root: Path, split: str
) -> tuple[list[Example], CachedFeatures]:
    """Returns the examples that have features, and those features in the same order."""
    cache = FeatureCache(cache_root, source.identity, source.name)
    digests = source.digests(examples, cache_root)
    wanted = {it: of for it, of in zip(digests, examples, strict=True) if isinstance(it, str)}
    entries, problems = cache.entries(), {}
    if not entries.keys() >= wanted.keys():
        with cache.writing():
            entries = cache.entries()  # another run may have added some
            lacking = {digest: it for digest, it in wanted.items() if digest not in entries}
            problems = _extract(lacking, source, cache, split)
        entries = cache.entries()

    usable, places, skipped = [], [], []
    for example, digest in zip(examples, digests, strict=True):
        if isinstance(digest, str) and digest in entries:
            usable.append(example)
            places.append(entries[digest])
        else:
            why = problems.get(digest, "it was not cached") if isinstance(digest, str) else digest
            skipped.append(Skipped(str(example.photo), str(why)))
    if too_many_lost(skipped, len(examples)):
        raise InputError(
            f"{len(skipped):,} of the {len(examples):,} {split} photos cannot be read: "
            f"{some(f'{photo} ({why})' for photo, why in skipped)}. Was the download cut short?"
        )
    for photo, why in skipped:
        log.warning(f"Skipped {photo}: {why}.")
    return usable, CachedFeatures(cache, places)


def _extract(
    photos: dict[str, Example], source: Source, cache: FeatureCache, split: str
) -> dict[str, str]:
    """Encodes `photos`, which are keyed by digest. Returns why the unreadable ones failed."""
    needed = len(photos) * (1 + source.usual_regions) * source.size * DTYPE.itemsize
    free = shutil.disk_usage(cache.folder).free
    if needed > free:
        raise InputError(
            f"The {split} features need {readable_size(needed)}, but {cache.folder} has "
            f"{readable_size(free)} free. Lower encoder.grid, move the cache with TFSCST_CACHE, "
            "or prune it with `tfscst cache`."
        )
    log.info(f"Extracting features of {len(photos):,} {split} photos ({readable_size(needed)}).")
    problems: dict[str, str] = {}
    pending = list(photos.items())

    def encode(part: list[tuple[str, Example]]) -> Iterator[PhotoFeatures]:
        results = source.encode_examples([example for _, example in part])
        for (digest, example), result in zip(part, results, strict=True):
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

    with progress(f"Features ({split})", len(photos)) as bar:
        for start in range(0, len(pending), _PHOTOS_PER_SHARD):
            cache.add_shard(encode(pending[start : start + _PHOTOS_PER_SHARD]))
    return problems
