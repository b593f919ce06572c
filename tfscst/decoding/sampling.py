"""The rollout: each row reads forced words, samples, or takes the most probable word."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfscst.data.vocabulary import EOS, PAD
from tfscst.decoding.loop import IMPOSSIBLE, Strategy, without_banned, write_at
from tfscst.models.decoder import Decoder, Nest, Step

FREE = -1
"""Among forced words: the model chooses here."""
GREEDY = -1.0
"""Among random draws: take the most probable word here."""


class Words(NamedTuple):
    ids: tf.Tensor
    """[positions, images, rows], `PAD` after a row's end."""
    alive: tf.Tensor
    """[images, rows]"""


@dataclass
class Rollout(Strategy):
    """Greedy decoding by default. Tensors are [positions, images, rows, ...].

    Args:
        draws: [.., 2] uniform numbers in [0, 1) that decide the samples, or `GREEDY`.
        keep: [.., units] dropout masks.
        forced: [..] the words to take, or `FREE`.
        embedded: [.., n] the embedded forced words. With them, a position at which every word is
            forced computes no logits.
        lengths: [images, rows] each row's positions. Without them, a row ends at its EOS.
    """

    rows: int
    length: int
    temperature: float = 1.0
    draws: tf.Tensor | None = None
    keep: tf.Tensor | None = None
    forced: tf.Tensor | None = None
    embedded: tf.Tensor | None = None
    lengths: tf.Tensor | None = None

    def begin(self, images: tf.Tensor | int) -> Words:
        alive = tf.ones([images, self.rows], tf.bool) if self.lengths is None else self.lengths > 0
        return Words(tf.fill([self.length, images, self.rows], PAD), alive)

    def unfinished(self, search: Words) -> tf.Tensor:
        return tf.reduce_any(search.alive)

    def advance(
        self, decoder: Decoder, position: tf.Tensor, step: Step, search: Words
    ) -> tuple[tf.Tensor, Nest, Words]:
        forced = FREE if self.forced is None else self.forced[position]
        free = search.alive & tf.equal(forced, FREE)

        def choose() -> tuple[tf.Tensor, tf.Tensor]:
            keep = tf.ones([]) if self.keep is None else self.keep[position]
            logits = without_banned(decoder.logits(step.output, keep) / self.temperature)
            chosen = tf.argmax(logits, axis=-1, output_type=tf.int32)
            if self.draws is not None:
                draws = self.draws[position]
                chosen = tf.where(tf.equal(draws[..., 0], GREEDY), chosen, sample(logits, draws))
            words = tf.where(free, chosen, tf.maximum(forced, PAD))
            return words, decoder.embed(words)

        if (embedded := self.embedded) is None:
            words, word = choose()
        else:
            words, word = tf.cond(tf.reduce_any(free), choose, lambda: (forced, embedded[position]))
        going_on = tf.not_equal(words, EOS) if self.lengths is None else position + 1 < self.lengths
        ids = write_at(search.ids, position, tf.where(search.alive, words, PAD))
        return word, step.state, Words(ids, search.alive & going_on)


def sample(logits: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Samples ids [images, rows] from `logits` [images, rows, words], given `draws` [.., 2].

    One draw picks a block of words and the other a word in it, which is exact, and much cheaper
    than a random number or a running sum for every word.
    """
    words = logits.shape[-1]
    side = math.ceil(math.sqrt(words))
    padded = tf.pad(logits, [[0, 0], [0, 0], [0, side**2 - words]], constant_values=IMPOSSIBLE)
    weights = tf.exp(padded - tf.reduce_max(logits, axis=-1, keepdims=True))
    blocks = tf.reshape(weights, [-1, logits.shape[1], side, side])
    block = _pick(tf.reduce_sum(blocks, axis=-1), draws[..., 0])
    return block * side + _pick(tf.gather(blocks, block, batch_dims=2), draws[..., 1])


def _pick(weights: tf.Tensor, draw: tf.Tensor) -> tf.Tensor:
    """Inverts the distribution of `weights` [..., n]. Rounding never picks a weight of zero."""
    before = tf.cumsum(weights, axis=-1, exclusive=True)
    threshold = draw[..., None] * tf.reduce_sum(weights, axis=-1, keepdims=True)
    reached = (before <= threshold) & (weights > 0)
    return tf.reduce_max(tf.where(reached, tf.range(weights.shape[-1]), 0), axis=-1)
