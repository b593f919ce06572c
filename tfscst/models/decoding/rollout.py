"""Generates captions in which each row is on its own: samples, and greedy captions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import tensorflow as tf

from tfscst.models.captions import Captions, Policy, mask_through_eos, sampling_logits
from tfscst.models.decoder import Decoder
from tfscst.models.decoding.loop import FREE, Choice, LogitProcessor, Strategy, decode, with_token
from tfscst.models.randomness import Purpose, StatelessRng, TokenDropout
from tfscst.models.stepper import EncodedImage, Stepper
from tfscst.models.tensors import IMPOSSIBLE, Nest

Sampler = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Maps logits [images, rows, vocab_size] and the position to int32 ids [images, rows]."""


def most_probable(logits: tf.Tensor, _position: tf.Tensor) -> tf.Tensor:
    """The sampler of greedy decoding."""
    return tf.argmax(logits, axis=-1, output_type=tf.int32)


def random_sampler(rng: StatelessRng, rows: int, positions: int) -> Sampler:
    """Returns a sampler that draws each token from the softmax of its logits."""
    draws = rng.uniform(Purpose.TOKEN, rows, positions, 2)
    return lambda logits, position: sample(logits, tf.gather(draws, position, axis=2))


def with_greedy_row(sampler: Sampler) -> Sampler:
    """Returns a sampler for one more row, in which it takes the most probable token."""
    return lambda logits, position: tf.concat(
        [sampler(logits[:, :-1], position), most_probable(logits[:, -1:], position)], axis=1
    )


def sample(logits: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Samples ids [images, rows] from logits [images, rows, vocab_size], by two draws each.

    One uniform draw picks a block of tokens and the other a token in it. That is exact, and much
    cheaper than a random number or a running sum for every token. Another way to draw would also
    change the samples, so that stored runs would no longer resume to the same results.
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


class _RolloutState(NamedTuple):
    ids: tf.Tensor
    """[images, rows, max_length], which is padding from the current position on."""
    unfinished: tf.Tensor
    """[images, rows]"""
    logits: Nest
    """The decoder's own logits, [max_length, images, traced rows, vocab_size], or nothing."""
    log_probability: Nest
    """That of each row so far, [images, rows], or nothing."""


@dataclass(frozen=True)
class Rollout(Strategy):
    """Extends each row by its sampler's token, until EOS. The default is greedy decoding.

    Attributes:
        temperature: divides the logits that the sampler gets.
        prefix: tokens that the rows take without sampling, and `FREE` elsewhere. It broadcasts to
            [images, rows, max_length].
        processors: further rules for the logits. `Decoder.score` knows nothing of them.
        traced_rows: keep the steps of each image's first so many rows, for `Decoder.score`.
        sums_log_probability: whether to sum each row's log probability under the unaltered model.
    """

    rows: int
    max_length: int
    sampler: Sampler = most_probable
    temperature: float = 1.0
    dropout: TokenDropout = Strategy.dropout
    prefix: tf.Tensor | None = None
    processors: tuple[LogitProcessor, ...] = ()
    traced_rows: int = 0
    sums_log_probability: bool = False

    def begin(self, stepper: Stepper, images: tf.Tensor | int) -> _RolloutState:
        ids = tf.fill([images, self.rows, self.max_length], stepper.special_tokens.pad)
        logits = ()
        if self.traced_rows and stepper.keeps_logits:
            logits = tf.zeros([self.max_length, images, self.traced_rows, stepper.decoder.words])
        log_probability = tf.zeros([images, self.rows]) if self.sums_log_probability else ()
        return _RolloutState(ids, tf.ones([images, self.rows], tf.bool), logits, log_probability)

    def choose(
        self,
        stepper: Stepper,
        position: tf.Tensor,
        state: Nest,
        output: Nest,
        search: _RolloutState,
    ) -> Choice:
        tokens = stepper.special_tokens
        logits = stepper.logits(output, self.dropout.output_mask_at(position), search.unfinished)
        adjusted = sampling_logits(logits, tokens, self.temperature)
        for processor in self.processors:
            adjusted = processor(adjusted, search.ids, position)
        chosen = self.sampler(adjusted, position)
        if self.prefix is not None:
            given = tf.gather(self.prefix, position, axis=2)
            chosen = tf.where(tf.equal(given, FREE), chosen, given)
        chosen = tf.where(search.unfinished, chosen, tokens.pad)

        traced = search.logits
        if tf.is_tensor(traced):
            traced = tf.tensor_scatter_nd_update(
                traced, [[position]], logits[None, :, : self.traced_rows]
            )
        summed = search.log_probability
        if self.sums_log_probability:
            log_probs = tf.nn.log_softmax(sampling_logits(logits, tokens))
            summed += tf.where(search.unfinished, tf.gather(log_probs, chosen, batch_dims=2), 0.0)
        ids = with_token(search.ids, position, chosen)
        unfinished = search.unfinished & tf.not_equal(chosen, tokens.eos)
        return Choice(chosen, state, _RolloutState(ids, unfinished, traced, summed))


def generate(decoder: Decoder, image: EncodedImage, rollout: Rollout) -> Captions:
    """Returns the rollout's captions, without a gradient. `Decoder.score` gives them one."""
    search, steps = decode(decoder.make_stepper(image), rollout, rollout.traced_rows)
    mask = mask_through_eos(search.ids, decoder.special_tokens.eos)
    sampled = mask if rollout.prefix is None else tf.where(rollout.prefix == FREE, mask, 0.0)
    return Captions(
        search.ids,
        mask,
        dropout=rollout.dropout,
        policy=Policy(sampled, rollout.temperature),
        trace=steps._replace(logits=search.logits) if steps else None,
    )


def generate_with_greedy(
    decoder: Decoder, image: EncodedImage, rollout: Rollout
) -> tuple[Captions, Captions]:
    """Returns what `generate` does, and each image's greedy caption, which has no dropout.

    The greedy caption is one more row of the same loop, which is much cheaper than a second loop.
    """
    wider = replace(
        rollout,
        rows=rollout.rows + 1,
        sampler=with_greedy_row(rollout.sampler),
        dropout=rollout.dropout.with_plain_row(),
    )
    both = generate(decoder, image, wider)
    samples = both.cut(rollout.rows)._replace(
        dropout=rollout.dropout,
        policy=Policy(both.sampled_mask[:, :-1], rollout.temperature),
        trace=both.trace,
    )
    return samples, Captions(both.ids[:, -1:], both.mask[:, -1:])
