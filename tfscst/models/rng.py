"""Stateless random draws, so that resuming and the number of replicas change nothing."""

import enum
from typing import NamedTuple

import tensorflow as tf

_FLOAT_BITS = 23  # a float32 holds so many exactly


class Purpose(enum.IntEnum):
    """What a draw decides. Each purpose has a stream of its own."""

    OUTPUT_DROPOUT = 0
    TOKEN = 1
    FEEDBACK = 2
    STEP_DROPOUT = 3
    IMAGE_DROPOUT = 4


class StatelessRng(NamedTuple):
    """Makes draws that depend only on the seed, the training step and the image that they are for.

    Attributes:
        step: the number of updates so far.
        example_ids: an integer for each image of the batch, [images].
        training: whether dropout and scheduled sampling apply.
    """

    seed: int
    step: tf.Tensor
    example_ids: tf.Tensor
    training: bool = True

    def bits(self, purpose: Purpose, rows: int, positions: int, *rest: int) -> tf.Tensor:
        """Returns random uint32 values [images, rows, positions, *rest]."""
        stream = tf.constant(self.seed * 2**4 + purpose, tf.int64)
        keys = tf.cast(self.step, tf.int64) * 2**32 + tf.cast(self.example_ids, tf.int64)
        # Positions come first in the stream, so that padding a batch's captions changes no draw.
        bits = _philox_bits(stream, keys, (positions, rows, *rest))
        return tf.transpose(bits, [0, 2, 1, *range(3, bits.shape.rank)])

    def uniform(self, purpose: Purpose, rows: int, positions: int, *rest: int) -> tf.Tensor:
        """Returns floats in [0, 1): [images, rows, positions, *rest]."""
        # Philox gives the same integers with and without XLA, but they are made into other floats.
        bits = tf.bitwise.right_shift(self.bits(purpose, rows, positions, *rest), 32 - _FLOAT_BITS)
        return tf.cast(bits, tf.float32) / 2**_FLOAT_BITS


@tf.function(autograph=False)  # so that an eager caller runs no Python loop over the images
def _philox_bits(stream: tf.Tensor, keys: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """Returns uint32 values [keys, *shape], drawn from a generator of its own for each key."""

    def draw(key: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform(
            shape, [stream, key], None, None, tf.uint32, alg="philox"
        )

    return tf.map_fn(draw, keys, fn_output_signature=tf.uint32)
