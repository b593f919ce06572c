"""From a photo's file to the encoder's pixels. Training and captioning share this one path."""

import io
import warnings
from pathlib import Path

import numpy as np
import pillow_heif
import tensorflow as tf
from PIL import Image, ImageOps, UnidentifiedImageError

from tfscst.features.exif import jpeg_orientation, turn_upright

VERSION = 1  # part of the cache key: raise it whenever `preprocess` gives other pixels
MOST_PIXELS = 150_000_000

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadablePhoto(Exception):
    """The message says why."""


@tf.function(
    input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)], autograph=False
)
def preprocess(encoded: tf.Tensor, side: tf.Tensor) -> tf.Tensor:
    """Decodes a JPEG or PNG into upright RGB [side, side, 3], from 0 to 255, without cropping."""

    def resize(pixels: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(pixels, [side, side], antialias=True)

    def from_jpeg() -> tf.Tensor:
        pixels = tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE")
        return turn_upright(resize(pixels), jpeg_orientation(encoded))

    def from_png() -> tf.Tensor:
        pixels = tf.cast(tf.io.decode_png(encoded, channels=4), tf.float32)
        opacity = pixels[..., 3:] / 255
        return resize(pixels[..., :3] * opacity + 255 * (1 - opacity))

    return tf.cond(tf.io.is_jpeg(encoded), from_jpeg, from_png)


def load_photo(path: Path, side: int) -> np.ndarray:
    """Returns the pixels [side, side, 3] of a photo in any format that Pillow knows."""
    try:
        return preprocess(_as_jpeg_or_png(path.read_bytes()), side).numpy()
    except UnidentifiedImageError:
        raise UnreadablePhoto("it is empty, or not a photo in a known format") from None
    except Image.DecompressionBombError:
        raise UnreadablePhoto(f"it has more than {MOST_PIXELS:,} pixels") from None
    except (tf.errors.InvalidArgumentError, OSError, SyntaxError, ValueError, EOFError) as error:
        raise UnreadablePhoto(
            getattr(error, "strerror", None) or "it is truncated or damaged"
        ) from None


def _as_jpeg_or_png(encoded: bytes) -> bytes:
    """Converts only what `preprocess` would refuse or misread."""
    with Image.open(io.BytesIO(encoded)) as photo:
        if photo.width * photo.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if photo.format in ("JPEG", "MPO"):
            return encoded
        if photo.format == "PNG" and photo.mode in ("RGB", "RGBA") and not photo.getexif():
            return encoded
        upright = ImageOps.exif_transpose(photo)
    if upright.mode.startswith("I;16"):  # Pillow would clip these at 255 instead of scaling
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    converted = io.BytesIO()
    upright.convert("RGBA").save(converted, "PNG", compress_level=1)
    return converted.getvalue()
