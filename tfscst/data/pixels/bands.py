"""A photo's stored values, and whether their last band is transparency or a measurement."""

from typing import Literal, NamedTuple

import numpy as np

from tfscst.data.pixels.levels import extent_of, guess_range, sample_of

Alpha = Literal["straight", "premultiplied"] | None


class Bands(NamedTuple):
    """A photo's values as its file holds them."""

    values: np.ndarray
    """[height, width, bands]: one or three colours, and then the opacity if there is `alpha`."""
    alpha: Alpha = None
    opaque: float = 65_535
    is_negative: bool = False
    """Whether the lowest value is white."""
    doubt: str | None = None
    """Why the last band may have been misread."""

    @property
    def colours(self) -> np.ndarray:
        return self.values[..., :-1] if self.alpha else self.values


def with_checked_alpha(bands: Bands) -> Bands:
    """Finds the value of full opacity, or leaves the last band out if it does not look like alpha.

    TIFF writers call a fourth band alpha by default, so only its values tell it from near-infrared.
    """
    if not bands.alpha:
        return bands
    last = bands.values[..., -1:]
    bands = bands._replace(opaque=255 if last.itemsize == 1 else guess_range(extent_of(last))[1])
    opacity = sample_of(last)[..., 0] / bands.opaque
    if bands.alpha == "premultiplied" or _is_mask(opacity):
        return bands
    if _is_fade(opacity):
        return bands._replace(
            doubt="its last band was taken for transparency. If it is a measurement, such as "
            "near-infrared, save the photo without it"
        )
    return bands._replace(
        values=bands.colours,
        alpha=None,
        doubt="its last band looks like a measurement, such as near-infrared, and was left out. If "
        "it is transparency, save the photo as a PNG",
    )


def _is_mask(opacity: np.ndarray) -> bool:
    """Returns whether at least half of the pixels that show at all are opaque."""
    return bool(2 * (opacity >= 1).sum() >= (opacity > 0).sum())


def _is_fade(opacity: np.ndarray) -> bool:
    """Returns whether the band is constant, or rises to full opacity without any edge."""
    steepest = max(np.abs(np.diff(opacity, axis=axis)).max(initial=0) for axis in (0, 1))
    return steepest == 0 or (steepest <= 1 / 16 and opacity.max() > 0.95)
