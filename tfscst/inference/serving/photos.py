"""Encodes a request's photos inside the exported graph, where a bad one fails no others."""

from collections.abc import Callable

import tensorflow as tf

from tfscst.data.pixels.photo_files import MOST_PIXELS
from tfscst.features.encoder import Encoder
from tfscst.inference.serving.pixels import is_safe, pixels_of_file, pixels_of_values

_PHOTOS_AT_ONCE = 16  # so that a larger request takes longer, and no more memory
_BLANK_SIDE = 32

EncodedPhotos = tuple[dict[str, tf.Tensor], tf.Tensor]
"""The features, as `mean` [batch, size] and `regions` [batch, locations, size] in float32, and a
boolean [batch] that says which photos were read. The others' features are zeros."""


def encode_bytes(encoder: Encoder, image_bytes: tf.Tensor) -> EncodedPhotos:
    """Decodes and encodes the photo files in `image_bytes`, a string tensor [batch]."""
    return _encode(
        encoder,
        tf.size(image_bytes),
        lambda index: is_safe(image_bytes[index]),
        lambda index: pixels_of_file(image_bytes[index], encoder),
    )


def encode_values(encoder: Encoder, values: tf.Tensor, sizes: tf.Tensor) -> EncodedPhotos:
    """Encodes decoded photos [batch, height, width, 3], whose unpadded `sizes` are [batch, 2]."""

    def fits(index: tf.Tensor) -> tf.Tensor:
        size = sizes[index]
        is_inside = tf.reduce_all((size > 0) & (size <= tf.shape(values)[1:3]))
        return is_inside & (tf.reduce_prod(tf.cast(size, tf.int64)) <= MOST_PIXELS)

    return _encode(
        encoder,
        tf.shape(values)[0],
        fits,
        lambda index: pixels_of_values(values[index], sizes[index], encoder),
    )


def _encode(
    encoder: Encoder,
    count: tf.Tensor,
    is_readable: Callable[[tf.Tensor], tf.Tensor],
    pixels_of: Callable[[tf.Tensor], tf.Tensor],
) -> EncodedPhotos:
    """Encodes the photos with indices up to `count`, a few at a time."""
    side = encoder.settings.image_size
    at_once = _PHOTOS_AT_ONCE if side else 1  # photos at their own sizes form no batch
    batch_count = tf.maximum(1, -(-count // at_once))

    def encode_batch(
        batch: tf.Tensor, results: list[tf.TensorArray]
    ) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        wanted = tf.range(batch * at_once, tf.minimum(count, (batch + 1) * at_once))
        indices, pixels = _read(wanted, is_readable, pixels_of, side)
        new = (indices, *_features(encoder, tf.ensure_shape(pixels, [None, side, side, 3])))
        return batch + 1, [old.write(batch, part) for old, part in zip(results, new, strict=True)]

    parts = (
        (tf.int32, [None]),
        (tf.float16, [None, encoder.size]),
        (tf.float16, [None, encoder.locations, encoder.size]),
    )
    empty = [
        tf.TensorArray(dtype, batch_count, infer_shape=False, element_shape=shape)
        for dtype, shape in parts
    ]
    _, results = tf.while_loop(
        lambda batch, _: batch < batch_count, encode_batch, (0, empty), parallel_iterations=1
    )
    indices, *encoded = (result.concat() for result in results)
    # This moves each result to its photo's index in the request, and drops the blanks', at -1.
    was_read, mean, regions = (
        tf.math.unsorted_segment_sum(tf.cast(values, tf.float32), indices, count)
        for values in (tf.ones_like(indices), *encoded)
    )
    return {"mean": mean, "regions": regions}, was_read > 0


@tf.function(autograph=False)
def _features(encoder: Encoder, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Calls the encoder without XLA, in one function that all the signatures share."""
    return encoder.network(pixels)


def _read(
    wanted: tf.Tensor,
    is_readable: Callable[[tf.Tensor], tf.Tensor],
    pixels_of: Callable[[tf.Tensor], tf.Tensor],
    side: int | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Reads photos one by one, with tf.data because only its ops can go on after an error.

    Returns:
        The indices of the readable ones [photos], and their pixels [photos, height, width, 3]. If
        none is readable, there is one blank photo, whose index is -1.
    """

    def read(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return index, tf.ensure_shape(pixels_of(index), [None, None, 3])

    def blank(_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.constant(-1), tf.zeros([side or _BLANK_SIDE] * 2 + [3])

    photos = tf.data.Dataset.from_tensor_slices(wanted)
    readable = photos.filter(is_readable).map(read).ignore_errors()
    # An empty dataset would give no batch, so a blank is added. It is kept only if it is alone.
    indices, pixels = (
        readable.concatenate(tf.data.Dataset.range(1).map(blank))
        .padded_batch(_PHOTOS_AT_ONCE + 1, ([], [None, None, 3]))
        .get_single_element()
    )
    kept = tf.maximum(1, tf.size(indices) - 1)
    return indices[:kept], pixels[:kept]
