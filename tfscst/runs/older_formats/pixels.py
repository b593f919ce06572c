"""How runs with an older `encoder.pixel_rules` read photos. docs/training.md lists them."""

from typing import NamedTuple

import numpy as np

from tfscst.config.settings import EncoderSettings

DEEP_PHOTOS_SINCE = 2
COLOUR_PROFILES_SINCE = 3


class PixelRules(NamedTuple):
    """What a run does to photos. For a new run, every field is true."""

    reads_all_bits: bool
    """Deep photos are read in a pixel range, and a TIFF's fourth band may be a measurement."""
    converts_colours: bool
    """Colour profiles apply, and so does the transparent grey of a PNG of 2 or 4 bits."""
    fractions_keep_own_range: bool
    """A range that is meant for whole numbers does not apply to floats from 0 to 1."""
    shares_range: bool
    """If the run stores no range, one is chosen for all the photos of a command."""


def pixel_rules(settings: EncoderSettings) -> PixelRules:
    """Returns what the number `settings.pixel_rules` stands for."""
    version = settings.pixel_rules
    return PixelRules(
        reads_all_bits=version >= DEEP_PHOTOS_SINCE,
        converts_colours=version >= COLOUR_PROFILES_SINCE,
        fractions_keep_own_range=version >= 3,
        shares_range=version >= 3,
    )


def grey_levels_by_first_rules(values: np.ndarray) -> np.ndarray:
    """Returns a deep grey photo [height, width] as uint8.

    Of 16 bits, the high byte is kept. Other values are scaled by a white above the highest.
    """
    if values.itemsize == 2:
        return (values >> 8).astype(np.uint8)
    values = np.nan_to_num(values.astype(np.float32), copy=False).clip(0)
    highest = values.max()
    white = next((usual for usual in (1, 255, 65_535) if highest <= usual), highest)
    return (values / white * 255).round().astype(np.uint8)
