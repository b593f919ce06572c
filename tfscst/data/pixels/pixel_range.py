"""Chooses one `encoder.pixel_range` for a dataset or a command, so that dark photos stay dark."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tfscst.config.settings import Config
from tfscst.data.examples import Dataset
from tfscst.data.pixels.levels import (
    CLEAR_RANGES,
    Extent,
    PixelRange,
    extent_of,
    format_range,
    guess_range,
    joint_extent,
)
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.runs.model_refs import ModelRef
from tfscst.support.errors import some
from tfscst.support.terminal import log

_NEVER_DEEP = {".jpg", ".jpeg", ".jpe", ".jfif", ".gif", ".bmp", ".webp", ".heic", ".heif", ".avif"}
_MOST_PHOTOS_A_SUFFIX, _MOST_PIXELS_MEASURED = 1_000, 500_000_000


def with_pixel_range(config: Config, dataset: Dataset) -> Config:
    """Returns a new run's config, with a pixel range if the dataset has photos of over 8 bits.

    The range depends only on the photos, so that every command and worker finds the same one.
    """
    if not _lacks_range(config) or config.encoder.pixel_rules == 1:
        return config
    extents = list(_measure(example.photo for example in dataset.examples))
    is_mixed = len({extent.is_fractions for _, extent in extents}) > 1
    if not extents or (is_mixed and config.encoder.pixel_rules == 2):  # fractions would be black
        return config
    return _with_range(config, _range_of(extents))


def with_shared_range(members: Sequence[ModelRef], photos: Iterable[Photo]) -> list[ModelRef]:
    """Returns the models for one command. Those that store no range get one for its deep photos.

    Under rules 2, a model goes on guessing a range for each photo, as it did in training.
    """

    def shares(member: ModelRef) -> bool:
        return _lacks_range(member.config) and member.config.encoder.pixel_rules >= 3

    extents = list(_measure(photos)) if any(map(shares, members)) else []
    if not extents:
        return list(members)
    pixel_range = _range_of(extents)
    return [
        replace(member, config=_with_range(member.config, pixel_range))
        if shares(member)
        else member
        for member in members
    ]


def _lacks_range(config: Config) -> bool:
    return not (config.encoder.pixel_range or config.data.features)


def _with_range(config: Config, pixel_range: PixelRange) -> Config:
    encoder = config.encoder.model_copy(update={"pixel_range": pixel_range})
    return config.model_copy(update={"encoder": encoder})


def _range_of(extents: Sequence[tuple[str, Extent]]) -> PixelRange:
    """Returns the range that fits these named photos, and tells the user of it."""
    # Photos of fractions among others are read in a range of their own.
    others = [(name, extent) for name, extent in extents if not extent.is_fractions]
    names, measured = zip(*(others or extents), strict=True)
    extent = joint_extent(measured)
    black, white = pixel_range = guess_range(extent)
    settled = f"encoder.pixel_range is {format_range(pixel_range)}"
    if pixel_range in CLEAR_RANGES:
        log.info(f"{settled} for the photos of more than 8 bits.")
    else:
        log.warning(
            f"The photos of more than 8 bits, such as {some(dict.fromkeys(names))}, do not say "
            f"which value is white. Their values run from {extent.low:g} to {extent.high:g}, so "
            f"{settled}. If that is wrong, set it. A trained run has it in config.yaml."
        )
    return float(black), float(white)


def _candidates(photos: Iterable[Photo]) -> list[Photo]:
    """Returns the photos in memory, and an even sample of the files that may have over 8 bits."""
    candidates: list[Photo] = []
    by_suffix = defaultdict(list)
    for photo in photos:
        if not isinstance(photo, Path):
            candidates.append(photo)
        elif (suffix := photo.suffix.lower()) not in _NEVER_DEEP:
            by_suffix[suffix].append(photo)
    for _, paths in sorted(by_suffix.items()):
        candidates += sorted(paths, key=str)[:: math.ceil(len(paths) / _MOST_PHOTOS_A_SUFFIX)]
    return candidates


def _measure(photos: Iterable[Photo]) -> Iterator[tuple[str, Extent]]:
    """Yields the name and extent of each deep photo, or of an even sample if they are large."""
    if not (candidates := _candidates(photos)):
        return
    from tfscst.data.pixels import photo_files  # its libraries are slow to import

    deep, pixel_count = [], 0
    for photo in candidates:
        with suppress(Unreadable):  # whoever encodes it reports that
            if (header := photo_files.read_header(photo)).is_deep:
                deep.append(photo)
                pixel_count += header.height * header.width
    for photo in deep[:: 1 + pixel_count // _MOST_PIXELS_MEASURED]:
        name = str(photo) if isinstance(photo, Path) else "a photo in memory"
        with suppress(Unreadable), photo_files.opened(photo) as header:
            yield name, extent_of(photo_files.decode_bands(photo, header)[0].colours)
