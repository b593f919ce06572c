"""Chooses one `encoder.pixel_range` for a dataset or a command, so that dark photos stay dark."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tfscst.config.settings import Config
from tfscst.data.examples import Example
from tfscst.data.pixels import levels
from tfscst.data.pixels.levels import Extent, PixelRange
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.older_formats.pixels import pixel_rules
from tfscst.support.errors import short_list
from tfscst.support.terminal import log

_NEVER_DEEP = {".jpg", ".jpeg", ".jpe", ".jfif", ".gif", ".bmp", ".webp", ".heic", ".heif", ".avif"}
_MOST_PHOTOS_A_SUFFIX = 1_000
_MOST_PIXELS_MEASURED = 500_000_000


def with_pixel_range(config: Config, examples: Iterable[Example]) -> Config:
    """Returns a new run's config, with a pixel range if the examples have photos of over 8 bits.

    The range depends only on the photos, so that every command and worker finds the same one.
    """
    rules = pixel_rules(config.encoder)
    if not (_lacks_range(config) and rules.reads_all_bits):
        return config
    extents = _measure(example.photo for example in examples)
    is_mixed = len({extent.is_fractions for _, extent in extents}) > 1
    if not extents or (is_mixed and not rules.fractions_keep_own_range):
        return config
    return config.updated("encoder", pixel_range=_range_of(extents))


def with_shared_range(members: Sequence[ModelRef], photos: Iterable[Photo]) -> list[ModelRef]:
    """Returns the models for one command. Those that store no range get one for its deep photos."""

    def shares(member: ModelRef) -> bool:
        return _lacks_range(member.config) and pixel_rules(member.config.encoder).shares_range

    extents = _measure(photos) if any(map(shares, members)) else []
    members = list(members)
    if extents:
        pixel_range = _range_of(extents)
        for index, member in enumerate(members):
            if shares(member):
                config = member.config.updated("encoder", pixel_range=pixel_range)
                members[index] = replace(member, config=config)
    return members


def _lacks_range(config: Config) -> bool:
    return not (config.encoder.pixel_range or config.data.features)


def _range_of(extents: Sequence[tuple[str, Extent]]) -> PixelRange:
    """Returns the range that fits these named photos, and tells the user of it."""
    # Photos of fractions among others are read in a range of their own.
    others = [(name, extent) for name, extent in extents if not extent.is_fractions]
    names, measured = zip(*(others or extents), strict=True)
    extent = levels.joint_extent(measured)
    black, white = levels.guess_range(extent)
    settled = f"encoder.pixel_range is {levels.format_range((black, white))}"
    if (black, white) in levels.CLEAR_RANGES:
        log.info(f"{settled} for the photos of more than 8 bits.")
    else:
        examples = short_list(dict.fromkeys(names))
        log.warning(
            f"The photos of more than 8 bits, such as {examples}, do not say "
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
        elif photo.suffix.lower() not in _NEVER_DEEP:
            by_suffix[photo.suffix.lower()].append(photo)
    for _, paths in sorted(by_suffix.items()):
        candidates += sorted(paths, key=str)[:: math.ceil(len(paths) / _MOST_PHOTOS_A_SUFFIX)]
    return candidates


def _measure(photos: Iterable[Photo]) -> list[tuple[str, Extent]]:
    """Returns the name and extent of each deep photo, or of an even sample if they are large."""
    candidates = _candidates(photos)
    if not candidates:
        return []
    from tfscst.data.pixels import photo_files  # its libraries are slow to import

    deep = []
    pixel_count = 0
    for photo in candidates:
        with suppress(Unreadable):  # whoever encodes it reports that
            header = photo_files.read_header(photo)
            if header.is_deep:
                deep.append(photo)
                pixel_count += header.pixel_count
    extents = []
    for photo in deep[:: 1 + pixel_count // _MOST_PIXELS_MEASURED]:
        name = str(photo) if isinstance(photo, Path) else "a photo in memory"
        with suppress(Unreadable), photo_files.opened(photo) as header:
            extent = levels.extent_of(photo_files.decode_bands(photo, header)[0].colours)
            extents.append((name, extent))
    return extents
