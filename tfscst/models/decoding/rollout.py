"""Generates captions in which each row is on its own: samples, and greedy captions."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import tensorflow as tf

from tfscst.models.captions import Captions, Policy, mask_through_eos, sampling_logits
from tfscst.models.decoder import Decoder, EncodedImage
from tfscst.models.decoding.loop import Choice, Strategy, decode
from tfscst.models.decoding.processors import FREE, LogitProcessor, ban_and_scale, process
from tfscst.models.decoding.samplers import Sampler, most_probable, with_greedy_row
from tfscst.models.dropout import TokenDropout
from tfscst.models.stepper import Stepper
from tfscst.models.tensors import Nest


class _Search(NamedTuple):
    ids: tf.Tensor
    """[images, rows, max_length], which is padding from the current position on."""
    live: tf.Tensor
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
        sums_log_probability: whether to add up the chosen tokens', as the model itself gives them.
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

    def begin(self, stepper: Stepper, images: tf.Tensor | int) -> _Search:
        ids = tf.fill([images, self.rows, self.max_length], stepper.special_tokens.pad)
        logits = ()
        if self.traced_rows and stepper.keeps_logits:
            logits = tf.zeros([self.max_length, images, self.traced_rows, stepper.decoder.words])
        log_probability = tf.zeros([images, self.rows]) if self.sums_log_probability else ()
        return _Search(ids, tf.ones([images, self.rows], tf.bool), logits, log_probability)

    def live(self, search: _Search) -> tf.Tensor:
        return search.live

    def choose(
        self, stepper: Stepper, position: tf.Tensor, state: Nest, output: Nest, search: _Search
    ) -> Choice:
        tokens = stepper.special_tokens
        logits = stepper.logits(output, self.dropout.output_mask_at(position), search.live)
        processors = (ban_and_scale(tokens, self.temperature), *self.processors)
        chosen = self.sampler(process(processors, logits, search.ids, position), position)
        if self.prefix is not None:
            given = tf.gather(self.prefix, position, axis=2)
            chosen = tf.where(tf.equal(given, FREE), chosen, given)
        chosen = tf.where(search.live, chosen, tokens.pad)

        ids = tf.where(tf.equal(tf.range(self.max_length), position), chosen[..., None], search.ids)
        traced = search.logits
        if tf.is_tensor(traced):
            traced = tf.tensor_scatter_nd_update(
                traced, [[position]], logits[None, :, : self.traced_rows]
            )
        summed = search.log_probability
        if self.sums_log_probability:
            log_probs = tf.nn.log_softmax(sampling_logits(logits, tokens))
            summed += tf.where(search.live, tf.gather(log_probs, chosen, batch_dims=2), 0.0)
        live = search.live & tf.not_equal(chosen, tokens.eos)
        return Choice(chosen, state, _Search(ids, live, traced, summed))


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
