"""Encodes a request's photos inside the exported graph, where a bad one fails no others."""

import tensorflow as tf

from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import MOST_PIXELS, OWN_SIZE, preprocess
from tfscst.features.raw_bytes import bytes_at, number_at
from tfscst.features.resizing import Resize

DECODED_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif")
"""The suffixes of the formats that an export can decode."""
_PNG_SIGNATURE, _GIF_END = b"\x89PNG\r\n\x1a\n", b";"
_BLANK_SIDE = 32


def encode_bytes(
    encoder: Encoder, image_bytes: tf.Tensor
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """Decodes and encodes the photo files in `image_bytes`, a string tensor [batch].

    Returns:
        The features, as `mean` [batch, size] and `regions` [batch, locations, size] in float32, and
        a boolean [batch] that says which photos were read. The others' features are zeros.
    """
    count, side = tf.size(image_bytes), encoder.settings.image_size
    indices, pixels, shapes = _decode(image_bytes, side, encoder.resize)
    if side:
        encoded = encoder(tf.ensure_shape(pixels, [None, side, side, 3]))
    else:

        def encode_unpadded(photo: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
            padded, shape = photo
            mean, regions = encoder(padded[None, : shape[0], : shape[1]])
            return mean[0], regions[0]

        feature_shapes = (encoder.size,), (encoder.locations, encoder.size)
        encoded = tf.map_fn(
            encode_unpadded,
            (pixels, shapes),
            fn_output_signature=tuple(tf.TensorSpec(shape, tf.float16) for shape in feature_shapes),
            parallel_iterations=1,
        )
    # This moves each result to its photo's index in the request, and drops the blank's, at -1.
    was_read, mean, regions = (
        tf.math.unsorted_segment_sum(tf.cast(values, tf.float32), indices, count)
        for values in (tf.ones_like(indices), *encoded)
    )
    return {"mean": mean, "regions": regions}, was_read > 0


def _decode(
    image_bytes: tf.Tensor, side: int | None, resize: Resize
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Decodes the readable photos, with tf.data because only its ops can go on after an error.

    Returns:
        Their indices in the request [photos], their padded pixels [photos, height, width, 3], and
        their shapes before padding [photos, 3]. If none is readable, there is one blank photo,
        whose index is -1.
    """

    def decode(index: tf.Tensor, encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        pixels = tf.ensure_shape(preprocess(encoded, side or OWN_SIZE, resize), [None, None, 3])
        return index, pixels, tf.shape(pixels)

    def blank(_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        shape = tf.constant([side or _BLANK_SIDE] * 2 + [3])
        return tf.constant(-1), tf.zeros(shape), shape

    count = tf.size(image_bytes)
    photos = tf.data.Dataset.from_tensor_slices((tf.range(count), image_bytes))
    readable = photos.filter(lambda _, encoded: _is_safe(encoded)).map(decode).ignore_errors()
    # An empty dataset would give no batch, so a blank is added. It is kept only if it is alone.
    batch = (
        readable.concatenate(tf.data.Dataset.range(1).map(blank))
        .padded_batch(tf.cast(count, tf.int64) + 1, ([], [None, None, 3], [3]))
        .get_single_element()
    )
    kept = tf.maximum(1, tf.size(batch[0]) - 1)
    return batch[0][:kept], batch[1][:kept], batch[2][:kept]


def _is_safe(encoded: tf.Tensor) -> tf.Tensor:
    """Returns whether the bytes look like a JPEG, a PNG or a whole GIF, within `MOST_PIXELS`.

    TensorFlow's decoders would also accept a BMP or half a GIF, and misread them.
    """

    def jpeg_area() -> tf.Tensor:
        return tf.reduce_prod(tf.cast(tf.io.extract_jpeg_shape(encoded)[:2], tf.float64))

    def area(start: int, length: int, big_endian: bool) -> tf.Tensor:
        """Multiplies a header's width and height, which take `length` bytes each from `start`."""
        sides = [
            number_at(encoded, offset, length, big_endian) for offset in (start, start + length)
        ]
        return tf.reduce_prod(tf.cast(sides, tf.float64))

    last_byte = bytes_at(encoded, tf.maximum(0, tf.strings.length(encoded) - 1), 1)
    formats = [
        (tf.io.is_jpeg(encoded), jpeg_area),
        (
            bytes_at(encoded, 0, len(_PNG_SIGNATURE)) == _PNG_SIGNATURE,
            lambda: area(16, 4, big_endian=True),
        ),
        (
            (bytes_at(encoded, 0, 4) == b"GIF8") & (last_byte == _GIF_END),
            lambda: area(6, 2, big_endian=False),
        ),
    ]
    pixel_count = tf.case(formats, lambda: tf.constant(0, tf.float64))
    return (pixel_count > 0) & (pixel_count <= MOST_PIXELS)
