"""Turns a photo's file into the encoder's pixels, alike for training, captioning and exports."""

import io
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image, UnidentifiedImageError

from tfscst.features.conversion import upright_rgba
from tfscst.features.exif import jpeg_orientation, png_orientation, turn_upright
from tfscst.features.gif import gif_on_white
from tfscst.features.raw_bytes import bytes_at
from tfscst.features.resizing import Resize, bilinear
from tfscst.features.source import Unreadable

VERSION = 1  # part of the cache key: raise it whenever `preprocess` gives other pixels
MOST_PIXELS = 150_000_000
OWN_SIZE = 0
"""The value of `side` that keeps a photo at its own size."""
# These limit a photo that keeps its own size. COCO's photos reach 640 pixels.
_LONGEST_SIDE, _SHORTEST_SIDE = 1024, 32
_DAMAGED = "it is truncated or damaged"


def preprocess(encoded: tf.Tensor | bytes, side: int, method: Resize = bilinear) -> tf.Tensor:
    """Decodes a JPEG, PNG or GIF into upright RGB [side, side, 3], from 0 to 255, without cropping.

    Transparent parts are shown on white. If `side` is `OWN_SIZE`, the result is [height, width, 3],
    and only a very large or very small photo is resized.
    """
    return _preprocess(tf.convert_to_tensor(encoded), tf.constant(side), method)


@tf.function(autograph=False)
def _preprocess(encoded: tf.Tensor, side: tf.Tensor, method: Resize) -> tf.Tensor:
    def resize(pixels: tf.Tensor) -> tf.Tensor:
        own_size = tf.cast(tf.shape(pixels)[:2], tf.float32)
        own_size = tf.round(own_size * tf.minimum(1.0, _LONGEST_SIDE / tf.reduce_max(own_size)))
        own_size = tf.maximum(tf.cast(own_size, tf.int32), _SHORTEST_SIDE)
        return method(pixels, tf.where(side == OWN_SIZE, own_size, side))

    def from_jpeg() -> tf.Tensor:
        pixels = tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE")
        return turn_upright(resize(pixels), jpeg_orientation(encoded))

    def from_png() -> tf.Tensor:
        pixels = tf.cast(tf.io.decode_png(encoded, channels=4), tf.float32)
        opacity = pixels[..., 3:] / 255
        on_white = pixels[..., :3] * opacity + 255 * (1 - opacity)
        return turn_upright(resize(on_white), png_orientation(encoded))

    def from_gif() -> tf.Tensor:
        frame = tf.raw_ops.DecodeImage(
            contents=gif_on_white(encoded), channels=3, expand_animations=False
        )
        return resize(tf.ensure_shape(frame, [None, None, 3]))

    is_gif = bytes_at(encoded, 0, 3) == b"GIF"
    return tf.case([(tf.io.is_jpeg(encoded), from_jpeg), (is_gif, from_gif)], from_png)


def load_photo(path: Path, side: int, method: Resize = bilinear) -> np.ndarray:
    """Returns the pixels [height, width, 3] that `preprocess` gives, for any format Pillow knows.

    Raises:
        Unreadable: if the file is missing, damaged, too large or not a photo.
    """
    try:
        encoded = _as_jpeg_or_png(path)
    except UnidentifiedImageError:
        raise Unreadable("it is empty, or not a photo in a known format") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"it has more than {MOST_PIXELS:,} pixels") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        raise Unreadable(getattr(error, "strerror", None) or _DAMAGED) from None
    try:
        return preprocess(encoded, side, method).numpy()
    except tf.errors.InvalidArgumentError:
        raise Unreadable(_DAMAGED) from None


def _as_jpeg_or_png(path: Path) -> bytes:
    """Returns the file's bytes, converted to PNG if `preprocess` might refuse or misread them."""
    with Image.open(path) as photo:
        if photo.width * photo.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if photo.format in ("JPEG", "MPO"):
            return path.read_bytes()
        if photo.format == "PNG" and photo.mode in ("RGB", "RGBA") and not photo.getexif():
            return path.read_bytes()
        upright_rgba(photo).save(converted := io.BytesIO(), "PNG", compress_level=1)
    return converted.getvalue()
