"""The ways of bringing a photo to an encoder's size. Pixels run from 0 to 255."""

from collections.abc import Callable

import tensorflow as tf

Resize = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Maps pixels [height, width, 3] and a new height and width to float32 pixels of that size."""

_TILES_A_SIDE = 4


def bilinear(pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.image.resize(pixels, size, antialias=True)


def as_for_smolvlm(pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Resizes twice, as the publisher's processor does: first to the size that it could tile.

    Resizing once would change the pixels by one level in 255, and the image vectors by up to 10%.
    """
    own, longest = tf.cast(tf.shape(pixels)[:2], tf.float64), _TILES_A_SIDE * tf.reduce_max(size)
    tiled = tf.cast(own * tf.cast(longest, tf.float64) / tf.reduce_max(own), tf.int32)
    tiled = tf.maximum(tiled + tiled % 2, 1)
    return tf.cast(_lanczos(_lanczos(pixels, tiled), size), tf.float32)


def _lanczos(pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Resizes as Pillow does: the width and then the height, each rounded to 8 bits."""
    for length in (size[1], size[0]):
        # As one column with many channels, the other axis is not filtered, which is much faster.
        column = tf.reshape(tf.transpose(pixels, [1, 0, 2]), [tf.shape(pixels)[1], 1, -1])
        column = tf.image.resize(column, [length, 1], "lanczos3", antialias=True)
        pixels = tf.reshape(tf.saturate_cast(column + 0.5, tf.uint8), [length, -1, 3])
    return pixels
