"""The rollout: each row reads forced words, samples, or takes the most probable word."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfscst.decoding.distinct_words import embed_distinct
from tfscst.decoding.live_rows import LiveRows
from tfscst.decoding.loop import FREE, IMPOSSIBLE, Frame, Strategy, decode, without_banned, write_at
from tfscst.models.decoder import Decoder, Nest, Step
from tfscst.models.recurrent.products import intercepted
from tfscst.text.vocabulary import EOS, PAD

GREEDY = -1.0
"""Among random draws: take the most probable word here."""


class Words(NamedTuple):
    ids: tf.Tensor
    """[positions, images, rows], `PAD` after a row's end."""
    alive: tf.Tensor
    """[images, rows]"""
    logits: tf.Tensor
    """[positions, images, kept rows, words], after `adjust`."""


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
        kept_rows: keep the logits of each image's first so many rows. Not with `embedded`.
    """

    rows: int
    length: int
    temperature: float = 1.0
    draws: tf.Tensor | None = None
    keep: tf.Tensor | None = None
    forced: tf.Tensor | None = None
    embedded: tf.Tensor | None = None
    lengths: tf.Tensor | None = None
    kept_rows: int = 0

    def adjust(self, logits: tf.Tensor) -> tf.Tensor:
        """Maps a decoder's logits to those of the distribution that words are chosen from."""
        return without_banned(logits / self.temperature)

    def begin(self, decoder: Decoder, images: tf.Tensor | int) -> Words:
        alive = tf.ones([images, self.rows], tf.bool) if self.lengths is None else self.lengths > 0
        logits = tf.zeros([self.length, images, self.kept_rows, decoder.words])
        return Words(tf.fill([self.length, images, self.rows], PAD), alive, logits)

    def live(self, search: Words) -> tf.Tensor:
        return search.alive

    def advance(
        self, decoder: Decoder, position: tf.Tensor, step: Step, search: Words
    ) -> tuple[tf.Tensor, Nest, Words]:
        forced = FREE if self.forced is None else self.forced[position]
        free = search.alive & tf.equal(forced, FREE)
        scored = search.alive if self.kept_rows else free
        embedded = None if self.embedded is None else self.embedded[position]

        def choose() -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            keep = tf.ones([]) if self.keep is None else self.keep[position]
            with intercepted(LiveRows(scored).product):
                logits = self.adjust(decoder.logits_with_prior(step.output, keep))
            words = tf.where(free, self._choice(logits, position), tf.maximum(forced, PAD))
            if embedded is None:
                word = embed_distinct(decoder, words)
            else:
                chosen = embed_distinct(decoder, tf.where(free, words, PAD))
                word = tf.where(free[..., None], chosen, embedded)
            return words, word, logits[:, : self.kept_rows]

        if embedded is None:
            words, word, logits = choose()
        else:
            unchosen = (forced, embedded, tf.zeros_like(search.logits[0]))
            words, word, logits = tf.cond(tf.reduce_any(free), choose, lambda: unchosen)
        going_on = tf.not_equal(words, EOS) if self.lengths is None else position + 1 < self.lengths
        written = (tf.where(search.alive, words, PAD), logits)
        ids, logits = write_at((search.ids, search.logits), position, written)
        return word, step.state, Words(ids, search.alive & going_on, logits)

    def _choice(self, logits: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        best = tf.argmax(logits, axis=-1, output_type=tf.int32)
        if self.draws is None:
            return best
        draws = self.draws[position]
        return tf.where(tf.equal(draws[..., 0], GREEDY), best, sample(logits, draws))


def read_words(decoder: Decoder, image: Nest, state: Nest, words: tf.Tensor) -> Frame:
    """Returns the steps that would write `words` [positions, images, rows], without a gradient."""
    positions, _, rows = words.shape
    lengths = tf.reduce_sum(tf.cast(words != PAD, tf.int32), axis=0)
    embedded = embed_distinct(decoder, words)
    rollout = Rollout(rows, positions, forced=words, embedded=embedded, lengths=lengths)
    return decode(decoder, image, state, rollout, traced_rows=rows)[1].frames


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
