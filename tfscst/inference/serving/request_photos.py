"""Encodes a request's photos inside the exported graph, where a bad one fails no others."""

from collections.abc import Callable

import tensorflow as tf

from tfscst.data.pixels import levels
from tfscst.data.pixels.photo import MOST_PIXELS, MOST_PIXELS_AT_FULL_SIZE, UPRIGHT
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import OWN_SIZE, preprocess
from tfscst.inference.serving import file_formats
from tfscst.runs.older_formats.pixels import pixel_rules

_PHOTOS_AT_ONCE = 16  # so that a larger request takes longer, and no more memory
_BLANK_SIDE = 32

EncodedPhotos = tuple[dict[str, tf.Tensor], tf.Tensor]
"""The features, as `mean` [batch, size] and `regions` [batch, num_regions, size] in float32, and a
boolean [batch] that says which photos were read. The others' features are zeros."""
_OfIndex = Callable[[tf.Tensor], tf.Tensor]


def encode_bytes(encoder: Encoder, image_bytes: tf.Tensor) -> EncodedPhotos:
    """Decodes and encodes the photo files in `image_bytes`, a string tensor [batch]."""
    return _encode(
        encoder,
        count=tf.size(image_bytes),
        is_readable=lambda index: file_formats.is_safe(image_bytes[index]),
        pixels_of=lambda index: pixels_of_file(image_bytes[index], encoder),
    )


def encode_values(encoder: Encoder, values: tf.Tensor, sizes: tf.Tensor) -> EncodedPhotos:
    """Encodes decoded photos [batch, height, width, 3], whose unpadded `sizes` are [batch, 2]."""

    def fits(index: tf.Tensor) -> tf.Tensor:
        size = sizes[index]
        is_inside = tf.reduce_all((size > 0) & (size <= tf.shape(values)[1:3]))
        return is_inside & (tf.reduce_prod(tf.cast(size, tf.int64)) <= MOST_PIXELS)

    return _encode(
        encoder,
        count=tf.shape(values)[0],
        is_readable=fits,
        pixels_of=lambda index: pixels_of_values(values[index], sizes[index], encoder),
    )


def pixels_of_file(file: tf.Tensor, encoder: Encoder) -> tf.Tensor:
    """Returns what `load_photo` does, for the bytes of a JPEG, a PNG or a GIF in sRGB."""

    def from_8_bits() -> tf.Tensor:
        return _halved_if_huge(file_formats.decode_8_bits(file))

    def from_16_bits() -> tf.Tensor:
        values = _halved_if_huge(tf.io.decode_png(file, channels=4, dtype=tf.uint16))
        black, white = encoder.settings.pixel_range or (0.0, _guess_white(values))
        is_colour = [True, True, True, False]
        blacks = tf.where(is_colour, black, 0.0)
        return _to_levels(values, blacks, tf.where(is_colour, white, 65_535.0))

    if pixel_rules(encoder.settings).reads_all_bits:
        decoded = tf.cond(file_formats.is_16_bit_png(file), from_16_bits, from_8_bits)
    else:
        decoded = from_8_bits()
    side = encoder.settings.image_size or OWN_SIZE
    return preprocess(decoded, file_formats.orientation_of(file), side, encoder.resize)


def pixels_of_values(values: tf.Tensor, size: tf.Tensor, encoder: Encoder) -> tf.Tensor:
    """Returns the encoder's pixels for the top left `size` [2] of `values` [height, width, 3]."""
    decoded = _to_levels(values[: size[0], : size[1]], *value_range(encoder))
    return preprocess(decoded, UPRIGHT, encoder.settings.image_size or OWN_SIZE, encoder.resize)


def value_range(encoder: Encoder) -> levels.PixelRange:
    """Returns the values of black and white in the pixels that clients decode themselves."""
    return encoder.settings.pixel_range or (0.0, 255.0)


def _halved_if_huge(values: tf.Tensor) -> tf.Tensor:
    """Averages each 2 × 2 pixels of integers [height, width, bands], if there are too many."""
    size = tf.shape(values)[:2]
    return tf.cond(
        tf.reduce_prod(size) > MOST_PIXELS_AT_FULL_SIZE,
        lambda: tf.cast(tf.image.resize(values, (size + 1) // 2) + 0.5, values.dtype),
        lambda: values,
    )


def _to_levels(values: tf.Tensor, black: tf.Tensor | float, white: tf.Tensor | float) -> tf.Tensor:
    """Does in a graph what `levels.to_levels` does."""
    scaled = (tf.cast(values, tf.float32) - black) * (256 / (white - black))
    return tf.saturate_cast(tf.where(tf.math.is_nan(scaled), 0.0, scaled), tf.uint8)


def _guess_white(values: tf.Tensor) -> tf.Tensor:
    """Does in a graph what `levels.guess_range` does, for one photo's 16-bit RGBA."""
    steps = (tf.shape(values) - 1) // levels.SAMPLE_SIDE + 1
    sample = tf.cast(values[:: steps[0], :: steps[1], :3], tf.float32)
    highs = tf.reshape(tf.reduce_max(sample, axis=2), [-1])
    count = tf.size(highs)
    outliers = tf.cast(tf.math.ceil(levels.OUTLIERS * tf.cast(count, tf.float64)), tf.int32)
    high = tf.math.top_k(highs, 1 + tf.minimum(outliers, (count - 1) // 2)).values[-1]
    whites = tf.constant(levels.USUAL_WHITES, tf.float32)
    return tf.reduce_min(tf.where(high <= levels.OVERSHOOT * whites, whites, whites[-1]))


def _encode(
    encoder: Encoder, count: tf.Tensor, is_readable: _OfIndex, pixels_of: _OfIndex
) -> EncodedPhotos:
    """Encodes the photos with indices up to `count`, a few at a time."""
    side = encoder.settings.image_size
    at_once = _PHOTOS_AT_ONCE if side else 1  # photos at their own sizes form no batch

    def encode_from(start: tf.Tensor, *so_far: tf.Tensor) -> list[tf.Tensor]:
        """Returns the next start, and the indices, means and regions of the photos so far."""
        wanted = tf.range(start, tf.minimum(count, start + at_once))
        indices, pixels = _read(wanted, is_readable, pixels_of, side)
        new = (indices, *_features(encoder, tf.ensure_shape(pixels, [None, side, side, 3])))
        return [start + at_once, *(tf.concat(pair, 0) for pair in zip(so_far, new, strict=True))]

    empty = [
        tf.zeros([0], tf.int32),
        tf.zeros([0, encoder.size], tf.float16),
        tf.zeros([0, encoder.num_regions, encoder.size], tf.float16),
    ]
    growing_shapes = [tf.TensorShape([None, *part.shape[1:]]) for part in empty]
    _, indices, means, regions = tf.while_loop(
        lambda start, *_: start < count,
        encode_from,
        [0, *empty],
        shape_invariants=[tf.TensorShape([]), *growing_shapes],
        parallel_iterations=1,
    )

    def in_request_order(values: tf.Tensor) -> tf.Tensor:
        """Moves each row to its photo's index, and drops those of the blanks, whose index is -1."""
        return tf.math.unsorted_segment_sum(tf.cast(values, tf.float32), indices, count)

    features = {"mean": in_request_order(means), "regions": in_request_order(regions)}
    return features, in_request_order(tf.ones_like(indices)) > 0


@tf.function(autograph=False)
def _features(encoder: Encoder, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Calls the encoder without XLA, in one function that all the signatures share."""
    return encoder.network(pixels)


def _read(
    wanted: tf.Tensor, is_readable: _OfIndex, pixels_of: _OfIndex, side: int | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Reads photos one by one, with tf.data because only its ops can go on after an error.

    Returns:
        The indices of the readable ones [photos], and their pixels [photos, height, width, 3]. If
        none is readable, there is one blank photo, whose index is -1.
    """

    def read(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return index, tf.ensure_shape(pixels_of(index), [None, None, 3])

    def blank(_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.constant(-1), tf.zeros([side or _BLANK_SIDE, side or _BLANK_SIDE, 3])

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
