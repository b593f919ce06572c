"""The forms in which a photo may be given, its limits, and its flipped and turned views."""

from pathlib import Path

import numpy as np
from PIL import Image

from tfscst.support.files import json_digest

Photo = Path | bytes | Image.Image | np.ndarray
"""A photo's file, all of that file's bytes, a Pillow image, or [height, width] or [height, width,
bands]. The bands are grey or RGB, and maybe opacity."""

MOST_PIXELS = 150_000_000
LONGEST_SIDE = 1_000_000
MOST_PIXELS_AT_FULL_SIZE = 52_000_000
"""A larger photo is read at half its width and height. Phones' 50 megapixels are just below."""
UPRIGHT = 1
"""The EXIF orientation of a photo that needs no turning."""

# Each turn gives two views: itself and its mirror image. The half turn comes second, so that
# `encoder.views: 4` never lays a photo on its side.
_QUARTER_TURNS = (0, 2, 1, 3)


class Unreadable(Exception):
    """A photo or a file of features cannot be read. The message says why."""


def as_image(levels: np.ndarray) -> Image.Image:
    """Returns uint8 [height, width] or [height, width, bands] as an image."""
    return Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)


def turned(pixels: np.ndarray, view: int) -> np.ndarray:
    """Returns one of `encoder.augment`'s views, from 0 to 7, of `pixels` [height, width, 3]."""
    pair, is_mirrored = divmod(view, 2)
    pixels = np.rot90(pixels, _QUARTER_TURNS[pair])
    return np.fliplr(pixels) if is_mirrored else pixels


def view_key(photo_key: str, view: int) -> str:
    """Returns a view's key in the cache. View 0's is the photo's, which every run shares."""
    return json_digest([photo_key, "view", view]) if view else photo_key
