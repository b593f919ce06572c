"""Turns a decoder's outputs into log probabilities. This is the costliest part of a small decoder.

No logits are computed for padding, and none that generating the captions has computed already. The
gradient at the logits is written out, so that it takes one pass over them.
"""

from typing import TYPE_CHECKING, NamedTuple

import tensorflow as tf

from tfscst.models.captions import Captions, Scored, Steps, sampling_logits
from tfscst.models.custom_gradients import weights_behind, with_gradient
from tfscst.models.live_rows import CompactedRows, LiveRows
from tfscst.models.tensors import Nest, batch_major, shape_of, time_major

if TYPE_CHECKING:
    from tfscst.models.decoder import Decoder


class _Statistics(NamedTuple):
    """What `Scored` holds of each token's distribution."""

    log_probs: tf.Tensor
    entropy: tf.Tensor
    mean_log_probs: tf.Tensor


def live_logits(
    decoder: "Decoder", output: Nest, dropout_mask: tf.Tensor | None, live: tf.Tensor
) -> tf.Tensor:
    """Returns one position's logits [images, rows, vocab_size], which are right where `live`."""
    return LiveRows(live).run(
        lambda rows: rows.put_back(_logits(decoder, rows, rows.take(output), dropout_mask)),
        decoder.units * decoder.words,
    )


def score_steps(
    decoder: "Decoder", steps: Steps, captions: Captions, targets: tf.Tensor | None
) -> Scored:
    """Finishes `Decoder.score`, given the differentiable steps of reading `captions`."""
    ids, mask = time_major((captions.ids if targets is None else targets, captions.mask))
    dropout_masks = captions.dropout.output_masks
    dropout_masks = None if dropout_masks is None else time_major(dropout_masks)
    traced_logits = captions.trace.logits if captions.trace else ()
    tokens, cost = LiveRows(mask > 0), decoder.units * decoder.words

    def under_policy(rows: CompactedRows, logits: tf.Tensor) -> tf.Tensor:
        if captions.policy is None:
            return logits
        is_sampled = rows.take(time_major(captions.policy.mask))[:, None] > 0
        adjusted = sampling_logits(logits, decoder.special_tokens, captions.policy.temperature)
        return tf.where(is_sampled, adjusted, logits)

    def forward(rows: CompactedRows) -> Nest:
        if tf.is_tensor(traced_logits):
            logits, new_logits = rows.take(traced_logits), ()
        else:
            logits = new_logits = _logits(decoder, rows, rows.take(steps.output), dropout_masks)
        return (*_statistics(under_policy(rows, logits), rows.take(ids)), new_logits), ()

    (statistics, log_normalizers, new_logits), _ = tokens.in_chunks(forward, cost)
    all_logits = traced_logits if tf.is_tensor(traced_logits) else new_logits
    everything = CompactedRows(mask > 0)
    weights = weights_behind(
        decoder, lambda: _logits(decoder, everything, everything.take(steps.output), None)
    )

    def backward(rows: CompactedRows, upstream: _Statistics) -> Nest:
        output = rows.take(steps.output)
        with tf.GradientTape() as tape:
            tape.watch(output)
            # Only the graph is used. The values come from the forward pass.
            logits = under_policy(rows, _logits(decoder, rows, output, dropout_masks))
        log_p = under_policy(rows, rows.take(all_logits)) - rows.take(log_normalizers)[:, None]
        d_logits = _logits_gradient(log_p, *rows.take((ids, statistics.entropy, upstream)))
        gradients = tape.gradient(logits, (output, weights), d_logits, unconnected_gradients="zero")
        return tf.nest.map_structure(tf.convert_to_tensor, gradients)

    differentiable = with_gradient(
        statistics,
        (steps.output, weights),
        lambda upstream: tokens.in_chunks(lambda rows: backward(rows, upstream), cost),
    )
    masked = [values * mask for values in differentiable]
    return Scored(*batch_major([*masked, steps.hidden, steps.output]))


def _logits(
    decoder: "Decoder", rows: CompactedRows, output: Nest, dropout_masks: tf.Tensor | None
) -> tf.Tensor:
    """Maps the selected rows' `output` to logits. `dropout_masks` covers all rows."""
    if dropout_masks is None:
        mask = tf.ones([shape_of(tf.nest.flatten(output)[0])[0], decoder.units])
    else:
        mask = rows.take(dropout_masks)
    return decoder.logits_with_prior(output, mask)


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
