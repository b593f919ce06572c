"""Reads a file's bytes in TensorFlow ops."""

import tensorflow as tf


def part(encoded: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """Unlike `substr`, it never fails on bytes that are cut short."""
    return tf.strings.substr(encoded, tf.minimum(start, tf.strings.length(encoded)), length)


def number_at(
    encoded: tf.Tensor, start: tf.Tensor | int, length: int, big: bool = True
) -> tf.Tensor:
    """Reads an unsigned integer, big-endian by default, as int64."""
    digits = tf.io.decode_raw(part(encoded, start, length), tf.uint8, fixed_length=length)
    powers = tf.constant([256**it for it in range(length)][:: -1 if big else 1], tf.int64)
    return tf.reduce_sum(tf.cast(digits, tf.int64) * powers)
