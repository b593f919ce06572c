"""Opens photos for display, and shades them by a model's attention."""

import math
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

_SHOWN_SIDE = 800
_DARKEST = 0.8


def open_photo(path: str | Path) -> Image.Image | None:
    """Returns a photo as training saw it, upright and on white, or None if it cannot be read."""
    from tfscst.data.pixels.photo import Unreadable
    from tfscst.data.pixels.pictures import thumbnail  # its libraries would delay the first screen

    try:
        return thumbnail(Path(path), _SHOWN_SIDE) if Path(path).is_file() else None
    except (Unreadable, OSError, ValueError):
        return None


def shaded(photo: Image.Image, weights: Sequence[float]) -> Image.Image:
    """Darkens a photo where the weights, of a square grid's cells, are low."""
    side = math.isqrt(len(weights))
    highest = max(weights) or 1
    levels = bytes(round(255 * _DARKEST * (1 - weight / highest)) for weight in weights)
    shade = Image.frombytes("L", (side, side), levels).resize(photo.size, Image.Resampling.BILINEAR)
    return Image.composite(Image.new("RGB", photo.size), photo, shade)
