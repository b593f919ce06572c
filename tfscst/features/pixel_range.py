"""Chooses one `encoder.pixel_range` for a dataset, so that dark photos stay dark."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfscst.config.settings import Config
from tfscst.data.examples import Dataset
from tfscst.features.levels import (
    CLEAR_RANGES,
    Extent,
    extent_of,
    format_range,
    guess_range,
    joint_extent,
)
from tfscst.features.source import Unreadable
from tfscst.support.errors import some
from tfscst.support.terminal import log

_NEVER_DEEP = {".jpg", ".jpeg", ".jpe", ".jfif", ".gif", ".bmp", ".webp", ".heic", ".heif", ".avif"}
_MOST_PHOTOS_A_SUFFIX, _MOST_PIXELS_MEASURED = 1_000, 500_000_000


def with_pixel_range(config: Config, dataset: Dataset) -> Config:
    """Returns a new run's config, with a pixel range if the dataset has photos of over 8 bits.

    The range depends only on the photos, so that every command and worker finds the same one.
    """
    encoder = config.encoder
    if encoder.pixel_range or encoder.pixel_rules == 1 or config.data.features:
        return config
    if not (extents := dict(_measure(_candidates(dataset)))):
        return config
    floats = [extent for extent in extents.values() if extent.is_float]
    if 0 < len(floats) < len(extents) and guess_range(joint_extent(floats))[1] < 255:
        log.warning(
            "Some photos hold fractions and others whole numbers, so no one encoder.pixel_range "
            "fits them all. Each photo's range is guessed from its own values."
        )
        return config
    extent = joint_extent(list(extents.values()))
    black, white = pixel_range = guess_range(extent)
    settled = f"encoder.pixel_range is {format_range(pixel_range)}"
    if pixel_range in CLEAR_RANGES:
        log.info(f"{settled} for the photos of more than 8 bits.")
    else:
        log.warning(
            f"The photos of more than 8 bits, such as {some(path.name for path in extents)}, do "
            f"not say which value is white. Their values run from {extent.low:g} to "
            f"{extent.high:g}, so {settled}. If that is wrong, set it."
        )
    encoder = encoder.model_copy(update={"pixel_range": (float(black), float(white))})
    return config.model_copy(update={"encoder": encoder})


def _candidates(dataset: Dataset) -> list[Path]:
    """Returns an even sample of the photos whose suffixes allow more than 8 bits."""
    by_suffix = defaultdict(list)
    for example in dataset.examples:
        if (suffix := example.photo.suffix.lower()) not in _NEVER_DEEP:
            by_suffix[suffix].append(example.photo)
    return [
        photo
        for _, photos in sorted(by_suffix.items())
        for photo in sorted(photos, key=str)[:: math.ceil(len(photos) / _MOST_PHOTOS_A_SUFFIX)]
    ]


def _measure(photos: list[Path]) -> Iterator[tuple[Path, Extent]]:
    """Yields the extents of the photos of over 8 bits, or of an even sample if they are large."""
    if not photos:
        return
    from tfscst.features import photo_files  # its libraries are slow to import

    pixel_counts = {}
    for photo in photos:
        with suppress(Unreadable):  # extraction reports it
            if (header := photo_files.read_header(photo)).is_deep:
                pixel_counts[photo] = header.height * header.width
    step = 1 + sum(pixel_counts.values()) // _MOST_PIXELS_MEASURED
    for photo in list(pixel_counts)[::step]:
        with suppress(Unreadable), photo_files.opened(photo) as header:
            yield photo, extent_of(photo_files.decode_bands(photo, header)[0].colours)
