"""Samplers: ways to pick one token from each row's logits."""

import math
from collections.abc import Callable

import tensorflow as tf

from tfscst.models.decoding.processors import FREE
from tfscst.models.rng import Purpose, StatelessRng
from tfscst.models.tensors import IMPOSSIBLE

Sampler = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Maps logits [images, rows, vocab_size] and the position to int32 ids [images, rows]."""


def most_probable(logits: tf.Tensor, _position: tf.Tensor) -> tf.Tensor:
    """The sampler of greedy decoding."""
    return tf.argmax(logits, axis=-1, output_type=tf.int32)


def random_sampler(rng: StatelessRng, rows: int, positions: int) -> Sampler:
    """Returns a sampler that draws each token from the softmax of its logits."""
    draws = rng.uniform(Purpose.TOKEN, rows, positions, 2)
    return lambda logits, position: sample(logits, tf.gather(draws, position, axis=2))


def forcing(forced: tf.Tensor, sampler: Sampler) -> Sampler:
    """Returns a sampler that draws `forced` [positions, images, rows], where it is not `FREE`."""

    def choose(logits: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        given = tf.gather(forced, position)
        return tf.where(tf.equal(given, FREE), sampler(logits, position), given)

    return choose


def with_greedy_row(sampler: Sampler) -> Sampler:
    """Returns a sampler for one more row, in which it takes the most probable token."""
    return lambda logits, position: tf.concat(
        [sampler(logits[:, :-1], position), most_probable(logits[:, -1:], position)], axis=1
    )


def sample(logits: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Samples ids [images, rows] from logits [images, rows, vocab_size], by two draws each.

    One uniform draw picks a block of tokens and the other a token in it. That is exact, and much
    cheaper than a random number or a running sum for every token.
    """
    vocab_size = logits.shape[-1]
    side = math.ceil(math.sqrt(vocab_size))
    padded = tf.pad(logits, [[0, 0], [0, 0], [0, side**2 - vocab_size]], constant_values=IMPOSSIBLE)
    weights = tf.exp(padded - tf.reduce_max(logits, axis=-1, keepdims=True))
    blocks = tf.reshape(weights, [-1, logits.shape[1], side, side])
    block = _pick(tf.reduce_sum(blocks, axis=-1), draws[..., 0])
    return block * side + _pick(tf.gather(blocks, block, batch_dims=2), draws[..., 1])


def _pick(weights: tf.Tensor, draw: tf.Tensor) -> tf.Tensor:
    """Picks an index in proportion to `weights` [..., n]. Rounding never picks a weight of zero."""
    before = tf.cumsum(weights, axis=-1, exclusive=True)
    threshold = draw[..., None] * tf.reduce_sum(weights, axis=-1, keepdims=True)
    reached = (before <= threshold) & (weights > 0)
    return tf.reduce_max(tf.where(reached, tf.range(weights.shape[-1]), 0), axis=-1)
