"""Logit processors: rules that change which token may come next, for any strategy."""

from collections.abc import Callable, Iterable

import tensorflow as tf

from tfscst.models.captions import sampling_logits
from tfscst.models.tensors import IMPOSSIBLE
from tfscst.text.tokenizer import SpecialTokens

FREE = -1
"""In a tensor of given tokens, marks a position at which the model chooses."""

LogitProcessor = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
"""Returns new logits, from logits [images, rows, vocab_size], the ids chosen so far
[images, rows, max_length] and the position."""


def process(
    processors: Iterable[LogitProcessor], logits: tf.Tensor, ids: tf.Tensor, position: tf.Tensor
) -> tf.Tensor:
    """Applies each of `processors` in turn."""
    for processor in processors:
        logits = processor(logits, ids, position)
    return logits


def ban_and_scale(special_tokens: SpecialTokens, temperature: float = 1.0) -> LogitProcessor:
    """Returns a processor that rules out the banned tokens and divides by the temperature."""
    return lambda logits, _ids, _position: sampling_logits(logits, special_tokens, temperature)


def nucleus(top_p: float) -> LogitProcessor:
    """Returns a processor that keeps the fewest tokens whose probabilities add up to `top_p`."""

    def processor(logits: tf.Tensor, _ids: tf.Tensor, _position: tf.Tensor) -> tf.Tensor:
        ranked = tf.sort(logits, direction="DESCENDING")
        is_needed = tf.cumsum(tf.nn.softmax(ranked), axis=-1, exclusive=True) < top_p
        least = tf.reduce_min(tf.where(is_needed, ranked, ranked[..., :1]), -1, keepdims=True)
        return tf.where(logits < least, IMPOSSIBLE, logits)

    return processor


def force_prefix(prefix: tf.Tensor) -> LogitProcessor:
    """Returns a processor that makes `prefix` [images, 1, max_length] certain, until its `FREE`."""

    def processor(logits: tf.Tensor, _ids: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        given = tf.gather(prefix, position, axis=2)[..., None]
        certain = tf.where(tf.equal(tf.range(logits.shape[-1]), given), 0.0, IMPOSSIBLE)
        return tf.where(tf.equal(given, FREE), logits, certain)

    return processor
