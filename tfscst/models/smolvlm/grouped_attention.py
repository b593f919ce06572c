"""A Llama's attention: rotary positions, grouped queries, and a prefix that an image's rows share.

Queries are [images, groups, rows, queries, size], where a group is the heads that share their keys,
and each token has one query for each head of a group. Keys and values are [images, groups, rows,
keys, size], and a prefix's have one row.
"""

from typing import NamedTuple

import tensorflow as tf

from tfscst.models.scratch.transformer.layers import KeysAndValues
from tfscst.models.tensors import IMPOSSIBLE, shape_of
from tfscst.support.precision import mixed


class Rotation(NamedTuple):
    """The rotary position encoding (Su et al. 2021) of some tokens: [tokens, 1, size]."""

    cosines: tf.Tensor
    signed_sines: tf.Tensor

    @classmethod
    def at(cls, positions: tf.Tensor, size: int, base: float) -> "Rotation":
        frequencies = base ** -(tf.range(0, size, 2, tf.float32) / size)
        angles = tf.cast(positions, tf.float32)[:, None, None] * frequencies
        cosines, sines = tf.cos(angles), tf.sin(angles)
        return cls(tf.concat([cosines, cosines], -1), tf.concat([-sines, sines], -1))

    def apply(self, vectors: tf.Tensor) -> tf.Tensor:
        """Turns [tokens, heads × size]. Each unit is paired with the one half a head away."""
        size, width = self.cosines.shape[-1], vectors.shape[-1]
        by_head = tf.reshape(vectors, [-1, width // size, size])
        swapped = tf.concat(tf.split(by_head, 2, axis=-1)[::-1], axis=-1)
        cosines, signed_sines = map(tf.stop_gradient, self)
        return tf.reshape(by_head * cosines + swapped * signed_sines, [-1, width])


def by_group(vectors: tf.Tensor, groups: int, size: int) -> tf.Tensor:
    """Maps [images, rows, tokens, heads × size] to the axes of queries, keys and values."""
    images, rows, tokens, width = shape_of(vectors)
    split = tf.reshape(vectors, [images, rows, tokens, groups, width // groups])
    shape = [images, groups, rows, tokens * (width // groups // size), size]
    return tf.reshape(tf.transpose(split, [0, 3, 1, 2, 4]), shape)


def by_token(attended: tf.Tensor, width: int) -> tf.Tensor:
    """Undoes `by_group`, for vectors of `width` = heads × size."""
    images, groups, rows, queries, size = shape_of(attended)
    tokens = queries // (width // groups // size)
    joined = tf.reshape(attended, [images, groups, rows, tokens, width // groups])
    return tf.reshape(tf.transpose(joined, [0, 2, 3, 1, 4]), [images, rows, tokens, width])


def causal_bias(earlier: tf.Tensor | int, tokens: tf.Tensor | int, group_size: int) -> tf.Tensor:
    """Returns what hides later keys from `tokens` that follow `earlier` ones: [queries, keys]."""
    positions = earlier + tf.range(tokens * group_size)[:, None] // group_size
    return tf.where(tf.range(earlier + tokens) <= positions, 0.0, IMPOSSIBLE)


def attend(
    queries: tf.Tensor, own: KeysAndValues, bias: tf.Tensor, prefix: KeysAndValues | None
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Attends, by one softmax, to the image's prefix and to the row's own tokens.

    Returns the result, shaped as `queries` are, and the weights of the prefix's keys.
    """
    queries *= queries.shape[-1] ** -0.5
    scores = mixed(tf.matmul, queries, own.keys, transpose_b=True) + tf.stop_gradient(bias)
    if prefix is None:
        return mixed(tf.matmul, tf.nn.softmax(scores), own.values), None
    images, groups, rows, count, _ = shape_of(queries)

    def with_prefix(left: tf.Tensor, right: tf.Tensor, transpose: bool) -> tf.Tensor:
        """Multiplies all of an image's rows at once, so that the prefix is never copied."""
        together = tf.reshape(left, [images, groups, 1, rows * count, left.shape[-1]])
        product = mixed(tf.matmul, together, right, transpose_b=transpose)
        return tf.reshape(product, [images, groups, rows, count, product.shape[-1]])

    weights = tf.nn.softmax(tf.concat([with_prefix(queries, prefix.keys, True), scores], axis=-1))
    of_prefix, of_own = tf.split(weights, [prefix.keys.shape[-2], -1], axis=-1)
    from_own = mixed(tf.matmul, of_own, own.values)
    return with_prefix(of_prefix, prefix.values, False) + from_own, of_prefix
