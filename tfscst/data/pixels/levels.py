"""Maps values of more than 8 bits to the 256 levels that an encoder reads.

Such a file does not say which value is white: a 12-bit camera fills a sixteenth of a 16-bit file's
range. So a run or a command has a pixel range, and a photo read without one gets a guess.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

PixelRange = tuple[float, float]
"""The values of black and of white."""

USUAL_WHITES = (255, 1_023, 4_095, 16_383, 65_535)
OVERSHOOT = 1.1  # sharpening and resampling leave values a little above white
OUTLIERS = 0.001  # this share of the pixels may be hot or dead
SAMPLE_SIDE = 512
CLEAR_RANGES = ((0, 1), (0, 65_535))
"""The ranges that viewers assume, for floats and for 16 bits."""
NEARLY_BLACK = 1 / 16
_NO_DATA = -9_999  # rasters mark missing pixels with this, or with their type's lowest value


class Extent(NamedTuple):
    """The lowest and highest values of one or more photos, without outliers."""

    low: float
    high: float
    is_float: bool

    @property
    def is_fractions(self) -> bool:
        """Whether the values are floats whose white is 1."""
        return self.is_float and self.high <= OVERSHOOT


def sample_of(values: np.ndarray) -> np.ndarray:
    """Returns an even grid of the pixels [height, width, bands], with 0 for missing values."""
    row_step, column_step = (math.ceil(side / SAMPLE_SIDE) for side in values.shape[:2])
    sample = values[::row_step, ::column_step].astype(np.float64)
    return np.where(np.isfinite(sample) & (sample > _NO_DATA), sample, 0)


def extent_of(colours: np.ndarray) -> Extent:
    """Returns the extent of one photo's colours [height, width, bands]."""
    sample = sample_of(colours)
    lows = np.sort(sample.min(axis=2), axis=None)
    highs = np.sort(sample.max(axis=2), axis=None)
    outliers = min(math.ceil(OUTLIERS * len(highs)), (len(highs) - 1) // 2)
    return Extent(float(lows[outliers]), float(highs[-1 - outliers]), colours.dtype.kind == "f")


def joint_extent(extents: Sequence[Extent]) -> Extent:
    """Returns the extent of several photos. One in a hundred may be a stray that lies outside."""
    lows, highs, are_floats = zip(*extents, strict=True)
    strays = len(extents) // 100
    return Extent(sorted(lows)[strays], sorted(highs)[-1 - strays], all(are_floats))


def guess_range(extent: Extent) -> PixelRange:
    """Returns the narrowest usual range that holds the extent, or else the extent itself."""
    low, high, is_float = extent
    whites = (1, *USUAL_WHITES) if is_float else USUAL_WHITES
    white = next((white for white in whites if high <= OVERSHOOT * white), _rounded(high))
    if is_float and OVERSHOOT < high < white / 4:  # floats need not come near a usual white
        white = _rounded(high)
    if low >= (1 - OVERSHOOT) * white:
        return 0, white
    if white == 1 and low >= -OVERSHOOT:
        return -1, 1
    return _rounded(low), white


def range_doubt(extent: Extent, pixel_range: PixelRange | None) -> str | None:
    """Says why a photo may be misread with this range, or with a guess if there is none."""
    used = pixel_range or guess_range(extent)
    black, white = used
    width = white - black
    if extent.high - black <= NEARLY_BLACK * width:
        problem = f"so it is nearly black in the range {format_range(used)}"
    elif extent.high > white + width or extent.low < min(0, black - width / 2):
        problem = f"so much of it lies outside the range {format_range(used)}"
    elif not pixel_range and used not in CLEAR_RANGES:
        problem = f"and its range was guessed to be {format_range(used)}"
    else:
        return None
    return (
        f"its values run from {extent.low:g} to {extent.high:g}, {problem}. If that is wrong, set "
        "encoder.pixel_range to the values of black and white. A trained run has it in config.yaml"
    )


def to_levels(values: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """Splits the range into 256 equal parts, and returns each value's part as uint8.

    The values are [height, width, bands]. Only one band at a time is copied as floats.
    """
    black, white = pixel_range
    levels = np.empty(values.shape, np.uint8)
    scaled = np.empty(values.shape[:2], np.float32)
    for band in range(values.shape[2]):
        with np.errstate(all="ignore"):  # values that mark missing data may overflow
            scaled[:] = values[..., band]
            scaled -= np.float32(black)
            scaled *= np.float32(256 / (white - black))
        np.fmax(scaled, 0, out=scaled)  # unlike `clip`, this makes NaN black
        levels[..., band] = np.fmin(scaled, 255, out=scaled)
    return levels


def format_range(pixel_range: PixelRange) -> str:
    """Returns a range as a config gives it, such as `[0, 4095]`."""
    return "[{:g}, {:g}]".format(*pixel_range)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
