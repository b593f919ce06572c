"""One picture's values at several depths, and further bands to add to them."""

import imagecodecs
import numpy as np
from photo_kinds import picture

RGB = np.asarray(picture())
GREY = RGB[..., :1]
TWELVE, FULL, FRACTIONS = RGB.astype("u2") * 16, RGB.astype("u2") * 257, RGB.astype("f4") / 255
INFRARED = np.random.default_rng(0).integers(0, 256, GREY.shape, np.uint8)
MASK = np.where(GREY > 128, 255, 0).astype("u1")
FADE = np.broadcast_to(np.linspace(0, 255, 60).astype("u1")[:, None], GREY.shape)
png = imagecodecs.png_encode


def with_spot(values, spot):
    """Returns the values with another first pixel, which the comparisons leave out."""
    values = values.copy()
    values[0, 0] = spot
    return values


def stacked(*layers):
    return np.concatenate(layers, axis=2)
