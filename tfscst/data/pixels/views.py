"""The eight ways to flip and turn a photo, which `encoder.augment` trains on."""

import numpy as np

from tfscst.support.files import json_digest

# Each turn gives two views: itself and its mirror image. The half turn comes second, so that
# `encoder.views: 4` never lays a photo on its side.
_QUARTER_TURNS = (0, 2, 1, 3)


def turned(pixels: np.ndarray, view: int) -> np.ndarray:
    """Returns one of the views, from 0 to 7, of `pixels` [height, width, 3]."""
    pair, is_mirrored = divmod(view, 2)
    pixels = np.rot90(pixels, _QUARTER_TURNS[pair])
    return np.fliplr(pixels) if is_mirrored else pixels


def view_key(photo_key: str, view: int) -> str:
    """Returns a view's key in the cache. View 0's is the photo's, which every run shares."""
    return json_digest([photo_key, "view", view]) if view else photo_key
