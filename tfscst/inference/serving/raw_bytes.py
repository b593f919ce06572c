"""Reads parts of a file's bytes with TensorFlow ops, for use inside an export."""

import tensorflow as tf


def bytes_at(encoded: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """Returns `length` bytes of the scalar string `encoded` from `start`, or the rest for -1.

    Where the string ends too soon, this returns fewer bytes. `tf.strings.substr` would fail.
    """
    return tf.strings.substr(encoded, tf.minimum(start, tf.strings.length(encoded)), length)


def number_at(
    encoded: tf.Tensor, start: tf.Tensor | int, length: int, big_endian: bool = True
) -> tf.Tensor:
    """Returns the unsigned integer of `length` bytes at `start`, as int64. Missing bytes are 0."""
    digits = tf.io.decode_raw(bytes_at(encoded, start, length), tf.uint8, fixed_length=length)
    powers = tf.constant(
        [256**power for power in range(length)][:: -1 if big_endian else 1], tf.int64
    )
    return tf.reduce_sum(tf.cast(digits, tf.int64) * powers)
