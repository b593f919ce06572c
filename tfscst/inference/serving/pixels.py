"""Turns a file's bytes, or decoded values, into the encoder's pixels with TensorFlow ops."""

import tensorflow as tf

from tfscst.data.pixels import levels
from tfscst.data.pixels.photo_files import MOST_PIXELS, UPRIGHT
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import OWN_SIZE, decode_jpeg, preprocess, preprocess_levels
from tfscst.inference.serving.exif import jpeg_orientation
from tfscst.inference.serving.gif import first_frame_on_white
from tfscst.inference.serving.png import bit_depth, decode_png, is_png, png_orientation
from tfscst.inference.serving.raw_bytes import bytes_at, number_at

DECODED_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif")
"""The suffixes of the formats that an export can decode."""
_GIF_END = b";"


def pixels_of_file(encoded: tf.Tensor, encoder: Encoder) -> tf.Tensor:
    """Returns what `load_photo` does, for the bytes of a JPEG, a PNG or a GIF in sRGB."""
    side = encoder.settings.image_size or OWN_SIZE
    orientation = tf.case(
        [
            (tf.io.is_jpeg(encoded), lambda: jpeg_orientation(encoded)),
            (is_png(encoded), lambda: png_orientation(encoded)),
        ],
        lambda: tf.constant(UPRIGHT),
    )

    def decode_gif() -> tf.Tensor:
        frame = tf.raw_ops.DecodeImage(
            contents=first_frame_on_white(encoded), channels=3, expand_animations=False
        )
        return tf.ensure_shape(frame, [None, None, 3])

    def from_8_bits() -> tf.Tensor:
        decoders = [
            (tf.io.is_jpeg(encoded), lambda: decode_jpeg(encoded)),
            (is_png(encoded), lambda: decode_png(encoded)),
        ]
        return preprocess_levels(tf.case(decoders, decode_gif), orientation, side, encoder.resize)

    def from_16_bits() -> tf.Tensor:
        values = tf.io.decode_png(encoded, channels=4, dtype=tf.uint16)
        black, white = encoder.settings.pixel_range or (0.0, _guess_white(values))
        is_colour = [True, True, True, False]
        blacks, whites = tf.where(is_colour, black, 0.0), tf.where(is_colour, white, 65_535.0)
        return preprocess(
            lambda rows, columns: _to_levels(values[rows, columns], blacks, whites),
            tf.shape(values)[:2],
            orientation,
            side,
            encoder.resize,
        )

    if encoder.settings.pixel_rules == 1:
        return from_8_bits()
    return tf.cond(is_png(encoded) & (bit_depth(encoded) == 16), from_16_bits, from_8_bits)


def pixels_of_values(values: tf.Tensor, size: tf.Tensor, encoder: Encoder) -> tf.Tensor:
    """Returns the encoder's pixels for the top left `size` [2] of `values` [height, width, 3]."""
    black, white = value_range(encoder)

    def crop(rows: slice, columns: slice) -> tf.Tensor:
        rows, columns = (
            slice(part.start, length if part.stop is None else tf.minimum(part.stop, length))
            for part, length in ((rows, size[0]), (columns, size[1]))
        )
        return _to_levels(values[rows, columns], black, white)

    return preprocess(crop, size, UPRIGHT, encoder.settings.image_size or OWN_SIZE, encoder.resize)


def value_range(encoder: Encoder) -> levels.PixelRange:
    """Returns the values of black and white in the pixels that clients decode themselves."""
    return encoder.settings.pixel_range or (0.0, 255.0)


def is_safe(encoded: tf.Tensor) -> tf.Tensor:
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
        (is_png(encoded), lambda: area(16, 4, big_endian=True)),
        (
            (bytes_at(encoded, 0, 4) == b"GIF8") & (last_byte == _GIF_END),
            lambda: area(6, 2, big_endian=False),
        ),
    ]
    pixel_count = tf.case(formats, lambda: tf.constant(0, tf.float64))
    return (pixel_count > 0) & (pixel_count <= MOST_PIXELS)


def _to_levels(values: tf.Tensor, black: tf.Tensor | float, white: tf.Tensor | float) -> tf.Tensor:
    """Does in a graph what `levels.to_levels` does."""
    scaled = (tf.cast(values, tf.float32) - black) * (256 / (white - black))
    return tf.floor(tf.clip_by_value(tf.where(tf.math.is_nan(scaled), 0.0, scaled), 0, 255))


def _guess_white(values: tf.Tensor) -> tf.Tensor:
    """Does in a graph what `levels.guess_range` does, for one photo's 16-bit RGBA."""
    steps = -(-tf.shape(values) // levels.SAMPLE_SIDE)
    sample = tf.cast(values[:: steps[0], :: steps[1], :3], tf.float32)
    highs = tf.reshape(tf.reduce_max(sample, axis=2), [-1])
    count = tf.size(highs)
    outliers = tf.cast(tf.math.ceil(levels.OUTLIERS * tf.cast(count, tf.float64)), tf.int32)
    high = tf.math.top_k(highs, 1 + tf.minimum(outliers, (count - 1) // 2)).values[-1]
    whites = tf.constant(levels.USUAL_WHITES, tf.float32)
    return tf.reduce_min(tf.where(high <= levels.OVERSHOOT * whites, whites, whites[-1]))
