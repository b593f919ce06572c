"""Turns a photo into the encoder's pixels, alike for training, captioning and exports."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfscst.config.encoder import EncoderSettings
from tfscst.data.pixels import photo_files
from tfscst.data.pixels.levels import NEARLY_BLACK
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.data.pixels.pictures import DEFAULT_SETTINGS, Picture, read_picture
from tfscst.features.resizing import BILINEAR, Crop, Resize, resize_on_white

VERSION = 1  # part of the cache key: raise it whenever an ordinary photo gets other pixels
OWN_SIZE = 0
"""The value of `side` that keeps a photo at its own size."""
# These limit a photo that keeps its own size. COCO's photos reach 640 pixels.
_LONGEST_SIDE, _SHORTEST_SIDE = 1024, 32
_MOST_PIXELS_FOR_TENSORFLOW = 2**22


def preprocess(
    crop: Crop, shape: tf.Tensor, orientation: tf.Tensor | int, side: int, method: Resize
) -> tf.Tensor:
    """Returns a decoded photo as upright RGB [side, side, 3], from 0 to 255, without cropping.

    Transparent parts are shown on white. If `side` is `OWN_SIZE`, the result is [height, width, 3],
    and only a very large or very small photo is resized.

    Args:
        crop: gives any part of the photo, in levels from 0 to 255.
        shape: the photo's height and width.
        orientation: its EXIF orientation, from 1 to 8.
    """
    size = tf.constant([side, side])
    if side == OWN_SIZE:
        own_size = tf.cast(shape, tf.float32)
        own_size = tf.round(own_size * tf.minimum(1.0, _LONGEST_SIDE / tf.reduce_max(own_size)))
        size = tf.maximum(tf.cast(own_size, tf.int32), _SHORTEST_SIDE)
    return _turn_upright(resize_on_white(crop, shape, size, method), orientation)


def preprocess_levels(
    levels: tf.Tensor, orientation: tf.Tensor | int, side: int, method: Resize
) -> tf.Tensor:
    """Returns what `preprocess` does, for a photo that is a tensor [height, width, bands]."""
    shape = tf.shape(levels)[:2]
    return preprocess(lambda rows, columns: levels[rows, columns], shape, orientation, side, method)


def decode_jpeg(encoded: tf.Tensor) -> tf.Tensor:
    """Returns a JPEG's levels [height, width, 3], which equal Pillow's unless it is CMYK."""
    return tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE")


def load_photo(
    photo: Photo,
    side: int,
    method: Resize = BILINEAR,
    settings: EncoderSettings = DEFAULT_SETTINGS,
    report_doubt: Callable[[str], None] = lambda _: None,
) -> np.ndarray:
    """Returns the pixels [height, width, 3] that `preprocess` gives for a photo.

    Threads may call this together. They wait for each other where memory would run short.

    Args:
        settings: their `pixel_range` and `pixel_rules` apply.
        report_doubt: is told each reason why the photo may have been misread.

    Raises:
        Unreadable: if the file is missing, damaged, too large or not a photo.
    """
    photo = photo_files.as_stored(photo)
    with photo_files.opened(photo) as header, tf.device("CPU"):
        is_small = header.height * header.width <= _MOST_PIXELS_FOR_TENSORFLOW
        is_plain_jpeg = header.format == "JPEG" and not header.under(settings.pixel_rules).to_srgb
        if isinstance(photo, Path | bytes) and is_plain_jpeg and is_small:
            return _compiled(side, method, 3)(_jpeg_levels(photo), header.orientation).numpy()
        return _picture_pixels(read_picture(photo, header, settings), side, method, report_doubt)


def _jpeg_levels(photo: Path | bytes) -> tf.Tensor:
    """Decodes as an export does. This is for small photos: TensorFlow keeps what it allocates."""
    with photo_files.explaining_damage():
        encoded = tf.constant(photo.read_bytes() if isinstance(photo, Path) else photo)
    try:
        return decode_jpeg(encoded)
    except tf.errors.InvalidArgumentError:
        raise Unreadable(photo_files.DAMAGED) from None


def _picture_pixels(
    picture: Picture, side: int, method: Resize, report_doubt: Callable[[str], None]
) -> np.ndarray:
    if picture.height * picture.width <= photo_files.STRIP_PIXELS:
        levels = picture.crop(slice(None), slice(None))
        pixels = _compiled(side, method, levels.shape[2])(levels, picture.orientation).numpy()
    else:  # run eagerly, so that only one strip at a time is copied into a tensor
        shape = tf.constant([picture.height, picture.width])
        pixels = preprocess(picture.crop, shape, picture.orientation, side, method).numpy()
    is_dark = picture.doubt_if_dark and np.quantile(pixels, 0.99) <= 256 * NEARLY_BLACK
    for doubt in filter(None, (*picture.doubts, picture.doubt_if_dark if is_dark else None)):
        report_doubt(doubt)
    return pixels


@cache
def _compiled(
    side: int, method: Resize, bands: int
) -> Callable[[tf.Tensor | np.ndarray, int], tf.Tensor]:
    return tf.function(
        lambda levels, orientation: preprocess_levels(levels, orientation, side, method),
        input_signature=[tf.TensorSpec([None, None, bands], tf.uint8), tf.TensorSpec([], tf.int32)],
        autograph=False,
    )


def _turn_upright(pixels: tf.Tensor, orientation: tf.Tensor | int) -> tf.Tensor:
    """Turns and mirrors `pixels` [height, width, channels] as their EXIF orientation says."""

    def is_one_of(*orientations: int) -> tf.Tensor:
        return tf.reduce_any(tf.equal(orientation, orientations))

    turned = tf.transpose(pixels, tf.where(is_one_of(5, 6, 7, 8), [1, 0, 2], [0, 1, 2]))
    is_reversed = tf.stack([is_one_of(3, 4, 7, 8), is_one_of(2, 3, 6, 7)])
    return tf.reverse(turned, tf.where(is_reversed)[:, 0])
