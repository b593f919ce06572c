"""Stateless random draws, so that resuming and the number of replicas change nothing."""

import enum
from typing import NamedTuple

import tensorflow as tf

_BITS = 23  # a float32 holds so many exactly


class Purpose(enum.IntEnum):
    DROPOUT = 0
    WORD = 1
    FEEDBACK = 2


class StatelessRng(NamedTuple):
    """Draws that depend on the seed, the step, the example, the row and the position alone."""

    seed: int
    step: tf.Tensor
    example_ids: tf.Tensor
    """[images]"""
    training: bool = True
    """If not, there is no dropout."""

    def uniform(self, purpose: Purpose, positions: int, rows: int, *rest: int) -> tf.Tensor:
        """Returns [positions, images, rows, *rest], in [0, 1)."""
        stream = tf.constant(self.seed * 2**4 + purpose, tf.int64)
        keys = tf.cast(self.step, tf.int64) * 2**32 + tf.cast(self.example_ids, tf.int64)
        # Philox gives the same integers with and without XLA, but they are made into other floats.
        bits = tf.map_fn(
            lambda key: tf.random.stateless_uniform(
                [positions, rows, *rest], [stream, key], None, None, tf.uint32, alg="philox"
            ),
            keys,
            fn_output_signature=tf.uint32,
        )
        draws = tf.cast(tf.bitwise.right_shift(bits, 32 - _BITS), tf.float32) / 2**_BITS
        return tf.transpose(draws, [1, 0, *range(2, draws.shape.rank)])

    def dropout(self, rate: float, positions: int, rows: int, units: int) -> tf.Tensor:
        """Returns masks [positions, images, rows, units] whose mean is 1."""
        if not self.training:
            return tf.ones([positions, 1, 1, units])
        kept = self.uniform(Purpose.DROPOUT, positions, rows, units) >= rate
        return tf.cast(kept, tf.float32) / (1 - rate)
