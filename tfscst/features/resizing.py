"""Brings a photo to an encoder's size, a strip at a time. Pixels run from 0 to 255."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.data.pixels.photo_files import STRIP_PIXELS

Crop = Callable[[slice, slice], tf.Tensor | np.ndarray]
"""Maps some rows and columns to [rows, columns, bands]: grey or RGB, and maybe opacity."""

_TILES_A_SIDE = 4
_LONGEST_BETWEEN_PASSES = 2**14


class Resize(NamedTuple):
    """A way of resizing, which filters one axis of a photo and then the other."""

    scale: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    """Maps pixels [height, width, 3] and a new height and width to pixels of that size."""
    dtype: tf.DType
    """That of `scale`'s result."""
    last_axis: int
    """The axis that `scale` filters last. Cutting it into strips does not change the result."""
    steps: Callable[[tf.Tensor, tf.Tensor], list[tf.Tensor]]
    """Maps a photo's size and the wanted one to the sizes that it is scaled to in turn."""


def resize_on_white(crop: Crop, shape: tf.Tensor, size: tf.Tensor, method: Resize) -> tf.Tensor:
    """Lays a photo of `shape` [2] on white, and returns it as RGB of `size` [2], in float32."""
    steps, is_small = method.steps(shape, size), tf.reduce_prod(shape) <= STRIP_PIXELS
    pixels = tf.cond(
        is_small & (tf.reduce_max(shape) <= _LONGEST_BETWEEN_PASSES),
        lambda: method.scale(_on_white(crop(slice(None), slice(None))), steps[0]),
        lambda: method.scale(_first_pass(crop, shape, steps[0], method), steps[0]),
    )
    for step in steps[1:]:
        pixels = method.scale(pixels, step)
    return tf.cast(pixels, tf.float32)


def _first_pass(crop: Crop, shape: tf.Tensor, size: tf.Tensor, method: Resize) -> tf.Tensor:
    """Scales all but the last axis, strip by strip, so that no float32 copy of the whole is made.

    An extremely long last axis is shortened too, or else the result might outgrow the photo.
    """
    axis = method.last_axis
    length, shortening = shape[axis], -(-shape[axis] // _LONGEST_BETWEEN_PASSES)
    thickness = tf.minimum(STRIP_PIXELS // shape[1 - axis], STRIP_PIXELS // size[1 - axis])
    thickness = shortening * tf.maximum(1, thickness // shortening)
    count, last_axis_first = -(-length // thickness), [axis, 1 - axis, 2]

    def add_strip(index: tf.Tensor, strips: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        part, whole = slice(index * thickness, (index + 1) * thickness), slice(None)
        strip = _on_white(crop(whole, part) if axis else crop(part, whole))
        shortened = -(-tf.shape(strip)[axis] // shortening)
        scaled = method.scale(strip, tf.where([axis == 0, axis == 1], shortened, size))
        return index + 1, strips.write(index, tf.transpose(scaled, last_axis_first))

    _, strips = tf.while_loop(
        lambda index, _: index < count,
        add_strip,
        (0, tf.TensorArray(method.dtype, count, infer_shape=False, element_shape=[None, None, 3])),
        parallel_iterations=1,
    )
    return tf.transpose(strips.concat(), last_axis_first)


def _on_white(strip: tf.Tensor | np.ndarray) -> tf.Tensor:
    """Returns grey or RGB levels, with or without a last band of opacity, as opaque RGB."""
    if strip.shape[2] == 3:  # resizing reads any type, so this needs no copy in float32
        return tf.convert_to_tensor(strip)
    pixels = tf.cast(strip, tf.float32)
    bands = tf.shape(pixels)[2]
    rgb = pixels[..., : tf.where(bands < 3, 1, 3)]
    opacity = tf.where(bands % 2 == 0, pixels[..., -1:], 255.0) / 255
    blended = rgb * opacity + 255 * (1 - opacity)
    return tf.ensure_shape(tf.tile(blended, [1, 1, tf.where(bands < 3, 3, 1)]), [None, None, 3])


def _bilinear(pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.image.resize(pixels, size, antialias=True)


def _as_pillow(kernel: str, pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Resizes as Pillow does: the width and then the height, each rounded to 8 bits."""
    for length in (size[1], size[0]):
        # As one column with many channels, the other axis is not filtered, which is much faster.
        column = tf.reshape(tf.transpose(pixels, [1, 0, 2]), [tf.shape(pixels)[1], 1, -1])
        column = tf.image.resize(column, [length, 1], kernel, antialias=True)
        pixels = tf.reshape(tf.saturate_cast(column + 0.5, tf.uint8), [length, -1, 3])
    return pixels


def _through_tiled_size(shape: tf.Tensor, size: tf.Tensor) -> list[tf.Tensor]:
    own, longest = tf.cast(shape, tf.float64), _TILES_A_SIDE * tf.reduce_max(size)
    tiled = tf.cast(own * tf.cast(longest, tf.float64) / tf.reduce_max(own), tf.int32)
    return [tf.maximum(tiled + tiled % 2, 1), size]


BILINEAR = Resize(_bilinear, tf.float32, 1, lambda _, size: [size])
BICUBIC = Resize(partial(_as_pillow, "bicubic"), tf.uint8, 0, lambda _, size: [size])
AS_FOR_SMOLVLM = Resize(partial(_as_pillow, "lanczos3"), tf.uint8, 0, _through_tiled_size)
"""Resizes twice, as the publisher's processor does: first to the size that it could tile.

Resizing once would change the pixels by one level in 255, and the image vectors by up to 10%.
"""
RESIZE_METHODS = {"bilinear": BILINEAR, "bicubic": BICUBIC, "smolvlm": AS_FOR_SMOLVLM}
