"""Turns a decoder's outputs into log probabilities. This is the costliest part of a small decoder.

No logits are computed for padding, and none that generating the captions has computed already. The
gradient at the logits is written out, so that it takes one pass over them.

In this file, `decoder` is a `Decoder`, and `d_x` is the gradient of `x`.
"""

from typing import NamedTuple

import keras
import tensorflow as tf

from tfscst.models.captions import Captions, Scored, Steps, sampling_logits
from tfscst.models.skipping import RowSkipper, SelectedRows
from tfscst.models.tensors import Nest, batch_major, shape_of, sources_of, time_major, with_gradient


class _Statistics(NamedTuple):
    """What `Scored` holds of each token's distribution."""

    log_probs: tf.Tensor
    entropy: tf.Tensor
    mean_log_probs: tf.Tensor


def step_logits(
    decoder: keras.Model, output: Nest, dropout_mask: tf.Tensor | None, needed: tf.Tensor
) -> tf.Tensor:
    """Returns one position's logits [images, rows, vocab_size], which are right where `needed`."""
    skipper = RowSkipper(needed, cost=decoder.units * decoder.words)
    return skipper.run(
        lambda rows: rows.put_back(_logits(decoder, rows, rows.take(output), dropout_mask))
    )


def score_steps(
    decoder: keras.Model, steps: Steps, captions: Captions, targets: tf.Tensor | None
) -> Scored:
    """Finishes `Decoder.score`, given the differentiable steps of reading `captions`."""
    ids = time_major(captions.ids if targets is None else targets)
    mask = time_major(captions.mask)
    dropout_masks = captions.dropout.output_masks
    dropout_masks = None if dropout_masks is None else time_major(dropout_masks)
    traced_logits = captions.trace.logits if captions.trace else ()
    skipper = RowSkipper(mask > 0, cost=decoder.units * decoder.words)

    def as_sampled(rows: SelectedRows, logits: tf.Tensor) -> tf.Tensor:
        """Applies the temperature and the bans to the logits of tokens that were sampled."""
        if captions.policy is None:
            return logits
        is_sampled = rows.take(time_major(captions.policy.mask))[:, None] > 0
        adjusted = sampling_logits(logits, decoder.special_tokens, captions.policy.temperature)
        return tf.where(is_sampled, adjusted, logits)

    def forward(rows: SelectedRows) -> Nest:
        new_logits = ()
        if tf.is_tensor(traced_logits):
            logits = rows.take(traced_logits)
        else:
            logits = new_logits = _logits(decoder, rows, rows.take(steps.output), dropout_masks)
        statistics, log_normalizers = _statistics(as_sampled(rows, logits), rows.take(ids))
        return (statistics, log_normalizers, new_logits), ()

    (statistics, log_normalizers, new_logits), _ = skipper.in_chunks(forward)
    all_logits = traced_logits if tf.is_tensor(traced_logits) else new_logits
    all_rows = SelectedRows(mask > 0)
    weights = sources_of(
        lambda: _logits(decoder, all_rows, all_rows.take(steps.output), None), decoder
    )

    def backward(rows: SelectedRows, upstream: _Statistics) -> Nest:
        output = rows.take(steps.output)
        with tf.GradientTape() as tape:
            tape.watch(output)
            # Only the graph of these logits is used. Their values come from the forward pass.
            logits = as_sampled(rows, _logits(decoder, rows, output, dropout_masks))
        log_p = as_sampled(rows, rows.take(all_logits)) - rows.take(log_normalizers)[:, None]
        d_logits = _logits_gradient(log_p, *rows.take((ids, statistics.entropy, upstream)))
        gradients = tape.gradient(logits, (output, weights), d_logits, unconnected_gradients="zero")
        return tf.nest.map_structure(tf.convert_to_tensor, gradients)

    differentiable = with_gradient(
        statistics,
        sources=(steps.output, weights),
        backward=lambda upstream: skipper.in_chunks(lambda rows: backward(rows, upstream)),
    )
    masked = [values * mask for values in differentiable]
    return Scored(*batch_major([*masked, steps.hidden, steps.output]))


def _logits(
    decoder: keras.Model, rows: SelectedRows, output: Nest, dropout_masks: tf.Tensor | None
) -> tf.Tensor:
    """Maps the selected rows' `output` to logits. `dropout_masks` covers all rows."""
    if dropout_masks is not None:
        return decoder.logits_with_prior(output, rows.take(dropout_masks))
    num_rows = shape_of(tf.nest.flatten(output)[0])[0]
    return decoder.logits_with_prior(output, tf.ones([num_rows, decoder.units]))


def _statistics(logits: tf.Tensor, ids: tf.Tensor) -> tuple[_Statistics, tf.Tensor]:
    """Takes logits [tokens, vocab_size]. Also returns each token's log Σ exp(logits)."""
    largest = tf.reduce_max(logits, axis=-1)
    shifted = logits - largest[:, None]
    powers = tf.exp(shifted)
    total = tf.reduce_sum(powers, axis=-1)
    log_normalizer = largest + tf.math.log(total)
    statistics = _Statistics(
        log_probs=tf.gather(logits, ids, batch_dims=1) - log_normalizer,
        entropy=tf.math.log(total) - tf.reduce_sum(powers * shifted, axis=-1) / total,
        mean_log_probs=tf.reduce_mean(logits, axis=-1) - log_normalizer,
    )
    return statistics, log_normalizer


def _logits_gradient(
    log_p: tf.Tensor, ids: tf.Tensor, entropy: tf.Tensor, upstream: _Statistics
) -> tf.Tensor:
    """Returns the gradient at the logits [tokens, vocab_size], given those of the statistics.

    With an upstream gradient of -advantage for `log_probs` alone, it is the paper's equation 9.
    """
    d_log_prob, d_entropy, d_mean = (gradient[:, None] for gradient in upstream)
    vocab_size = log_p.shape[-1]
    is_token = tf.equal(tf.range(vocab_size), ids[:, None])
    through_p = d_log_prob + d_mean + d_entropy * (log_p + entropy[:, None])
    return tf.where(is_token, d_log_prob, 0.0) + d_mean / vocab_size - tf.exp(log_p) * through_p
