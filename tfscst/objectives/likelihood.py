"""Σ weight × log p(word), the part of every loss that goes through the output layer.

The weights are known beforehand. So the value and its gradient are taken in one pass, over the
tokens alone, and no logits of padding are ever made.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfscst.decoding.known_gradients import weights_behind, with_gradient
from tfscst.decoding.live_rows import OF_TOKENS, Front, LiveRows
from tfscst.models.decoder import Decoder, Nest
from tfscst.models.precision import loss_scale
from tfscst.text.vocabulary import PAD


class Likelihood(NamedTuple):
    total: tf.Tensor
    entropy: tf.Tensor
    """Of each token's distribution, in nats: [positions, images, rows]. It has no gradient."""


def weighted_log_likelihood(
    decoder: Decoder,
    outputs: Nest,
    keep: tf.Tensor,
    words: tf.Tensor,
    weights: tf.Tensor,
    adjust: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
    known_logits: tf.Tensor | None = None,
) -> Likelihood:
    """Sums over the tokens of `words`. Tensors are [positions, images, rows, ...].

    Args:
        outputs, keep: what `decoder.logits` takes.
        weights: they get no gradient.
        adjust: maps the decoder's logits to those of the distribution.
        known_logits: the adjusted logits, if a rollout has computed them already.
    """
    weights = tf.where(words != PAD, weights, 0.0)
    keep = tf.broadcast_to(keep, tf.concat([tf.shape(words), [decoder.units]], axis=0))
    parameters = weights_behind(decoder, lambda: decoder.logits_with_prior(outputs, keep))
    scale = loss_scale()  # the tape's own comes too late for the products here

    def value_and_gradients(front: Front) -> Nest:
        taken = tf.nest.map_structure(front.take, outputs)
        with tf.GradientTape() as tape:
            tape.watch(taken)
            logits = adjust(decoder.logits_with_prior(taken, front.take(keep)))
        values = logits if known_logits is None else front.take(known_logits)
        value, d_logits, entropy = _at_the_logits(values, front.take(words), front.take(weights))
        d_taken, d_parameters = tape.gradient(
            logits, (taken, parameters), scale * d_logits, unconnected_gradients="zero"
        )
        dense = list(map(tf.convert_to_tensor, d_parameters))
        return (
            value,
            front.put_back(entropy),
            (tf.nest.map_structure(front.put_back, d_taken), dense),
        )

    cost = decoder.units * decoder.words
    tokens = LiveRows(words != PAD, OF_TOKENS)
    value, entropy, gradients = tokens.sum(value_and_gradients, cost)
    total = with_gradient(
        value,
        (outputs, parameters),
        lambda upstream: tf.nest.map_structure(lambda it: upstream / scale * it, gradients),
    )
    return Likelihood(total, tf.stop_gradient(entropy))


def _at_the_logits(
    logits: tf.Tensor, words: tf.Tensor, weights: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns Σ weight × log p(word), its gradient weight × (1_word - p), and the entropies."""
    largest = tf.reduce_max(logits, axis=-1)
    powers = tf.exp(logits - largest[:, None])
    total = tf.reduce_sum(powers, axis=-1)
    log_p = tf.gather(logits, words, batch_dims=1) - largest - tf.math.log(total)
    is_word = tf.equal(tf.range(logits.shape[-1]), words[:, None])
    gradient = tf.where(is_word, weights[:, None], 0.0) - (weights / total)[:, None] * powers
    entropy = tf.math.log(total) - tf.reduce_sum(powers * (logits - largest[:, None]), -1) / total
    return tf.reduce_sum(weights * log_p), gradient, entropy
