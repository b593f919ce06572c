"""Encodes a request's photos, so that a bad one costs its neighbours nothing."""

import tensorflow as tf

from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import MOST_PIXELS, OWN_SIZE, preprocess
from tfscst.features.raw_bytes import number_at, part

DECODED_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif")
_PNG, _GIF_END = b"\x89PNG\r\n\x1a\n", b";"
_BLANK_SIDE = 32


def encode_bytes(
    encoder: Encoder, image_bytes: tf.Tensor
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """Returns the photos' features, which are zeros for the unreadable, and which were read."""
    count, side = tf.size(image_bytes), encoder.settings.image_size
    places, pixels, shapes = _decode(image_bytes, side)
    if side:
        encoded = encoder(tf.ensure_shape(pixels, [None, side, side, 3]))
    else:
        shape = (encoder.size,), (encoder.locations, encoder.size)
        encoded = tf.map_fn(
            lambda it: tuple(found[0] for found in encoder(it[0][None, : it[1][0], : it[1][1]])),
            (pixels, shapes),
            fn_output_signature=tuple(tf.TensorSpec(it, tf.float16) for it in shape),
            parallel_iterations=1,
        )
    ok, mean, regions = (
        tf.math.unsorted_segment_sum(tf.cast(it, tf.float32), places, count)
        for it in (tf.ones_like(places), *encoded)
    )
    return {"mean": mean, "regions": regions}, ok > 0


def _decode(image_bytes: tf.Tensor, side: int | None) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the readable photos' places in the request, their padded pixels, and their shapes.

    Of TensorFlow's ops, only tf.data's can go on after an error.
    """

    def decode(place: tf.Tensor, encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        pixels = tf.ensure_shape(preprocess(encoded, side or OWN_SIZE), [None, None, 3])
        return place, pixels, tf.shape(pixels)

    def blank(_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        shape = tf.constant([side or _BLANK_SIDE] * 2 + [3])
        return tf.constant(-1), tf.zeros(shape), shape

    count = tf.size(image_bytes)
    photos = tf.data.Dataset.from_tensor_slices((tf.range(count), image_bytes))
    readable = photos.filter(lambda _, it: _is_safe(it)).map(decode).ignore_errors()
    # A blank ends the batch, so that there is one. It is encoded only if it is alone.
    batch = (
        readable.concatenate(tf.data.Dataset.range(1).map(blank))
        .padded_batch(tf.cast(count, tf.int64) + 1, ([], [None, None, 3], [3]))
        .get_single_element()
    )
    kept = tf.maximum(1, tf.size(batch[0]) - 1)
    return batch[0][:kept], batch[1][:kept], batch[2][:kept]


def _is_safe(encoded: tf.Tensor) -> tf.Tensor:
    """Reads the header. TensorFlow would also take BMPs and half a GIF, and misread them."""

    def of_jpeg() -> tf.Tensor:
        return tf.reduce_prod(tf.cast(tf.io.extract_jpeg_shape(encoded)[:2], tf.float64))

    def area(start: int, length: int, big: bool) -> tf.Tensor:
        sides = [number_at(encoded, at, length, big) for at in (start, start + length)]
        return tf.reduce_prod(tf.cast(sides, tf.float64))

    last = part(encoded, tf.maximum(0, tf.strings.length(encoded) - 1), 1)
    formats = [
        (tf.io.is_jpeg(encoded), of_jpeg),
        (part(encoded, 0, len(_PNG)) == _PNG, lambda: area(16, 4, big=True)),
        ((part(encoded, 0, 4) == b"GIF8") & (last == _GIF_END), lambda: area(6, 2, big=False)),
    ]
    pixels = tf.case(formats, lambda: tf.constant(0, tf.float64))
    return (pixels > 0) & (pixels <= MOST_PIXELS)
