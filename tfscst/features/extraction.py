"""Fills the cache with the features that a list of examples lacks."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfscst.data.examples import Example, Skipped, too_many_lost
from tfscst.features.cache import DTYPE, CachedFeatures, FeatureCache, PhotoFeatures
from tfscst.features.digests import photo_digests
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import UnreadablePhoto
from tfscst.support.errors import InputError, TrainingError, some
from tfscst.support.terminal import log, progress, readable_size

_PHOTOS_PER_SHARD = 512  # a killed extraction loses one shard at most


def cached_features(
    examples: Sequence[Example], encoder: Encoder, cache_root: Path, split: str
) -> tuple[list[Example], CachedFeatures]:
    """Returns the examples whose photos can be read, and their features in the same order."""
    cache = FeatureCache(cache_root, encoder.identity, encoder.settings.preset)
    digests = photo_digests([example.photo for example in examples], cache_root)
    entries, problems = cache.entries(), {}
    if not entries.keys() >= set(digests.values()):
        with cache.writing():
            entries = cache.entries()  # another run may have added some
            lacking = {digest: photo for photo, digest in digests.items() if digest not in entries}
            problems = _extract(lacking, encoder, cache, split)
        entries = cache.entries()

    usable, skipped = [], []
    for example in examples:
        digest = digests.get(example.photo, "")
        if digest in entries:
            usable.append(example)
        else:
            skipped.append(Skipped(str(example.photo), problems.get(digest, "it cannot be opened")))
    if too_many_lost(skipped, len(examples)):
        raise InputError(
            f"{len(skipped):,} of the {len(examples):,} {split} photos cannot be read: "
            f"{some(f'{photo} ({why})' for photo, why in skipped)}. Was the download cut short?"
        )
    for photo, why in skipped:
        log.warning(f"Skipped {photo}: {why}.")
    return usable, CachedFeatures(cache, [entries[digests[it.photo]] for it in usable])


def _extract(
    photos: dict[str, Path], encoder: Encoder, cache: FeatureCache, split: str
) -> dict[str, str]:
    """Encodes `photos`, which are keyed by digest. Returns why the unreadable ones failed."""
    needed = len(photos) * (1 + encoder.regions) * encoder.size * DTYPE.itemsize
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

    def encode(part: list[tuple[str, Path]]) -> Iterator[PhotoFeatures]:
        results = encoder.encode_photos([photo for _, photo in part])
        for (digest, photo), result in zip(part, results, strict=True):
            if isinstance(result, UnreadablePhoto):
                problems[digest] = str(result)
            elif all(np.isfinite(values).all() for values in result):
                yield PhotoFeatures(digest, *result)
            else:
                raise TrainingError(
                    f"The encoder's features of {photo} hold NaN or overflow float16. "
                    "Check its weights, or choose another encoder.preset."
                )
            bar.advance()

    with progress(f"Features ({split})", len(photos)) as bar:
        for start in range(0, len(pending), _PHOTOS_PER_SHARD):
            cache.add_shard(encode(pending[start : start + _PHOTOS_PER_SHARD]))
    return problems
