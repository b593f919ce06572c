"""Embeds each distinct word of a batch once. A real batch has about three tokens to a word.

An LSTM decoder's `embed` includes the product with the LSTM's input weights, so it is costly.
"""

import tensorflow as tf

from tfscst.models.custom_gradients import weights_behind, with_gradient
from tfscst.models.decoder import Decoder
from tfscst.models.live_rows import CompactedRows, LiveRows

_SHARES = (0.2, 0.35, 0.6)  # of the tokens, that the distinct words are compiled for


def embed_distinct(decoder: Decoder, ids: tf.Tensor) -> tf.Tensor:
    """Returns `decoder.embed(ids)`, without a gradient."""
    plain = decoder.embed(ids)  # if words are skipped, only its shape is used
    distinct, cost = _distinct_words(decoder, ids), decoder.units * plain.shape[-1]

    def embed(words: CompactedRows) -> tf.Tensor:
        return tf.gather(decoder.embed(words.take(tf.range(decoder.words))), words.place_of(ids))

    return tf.stop_gradient(distinct.run(embed, cost) if distinct.skips(cost) else plain)


def embed_for_gradient(decoder: Decoder, ids: tf.Tensor) -> tf.Tensor:
    """Returns `decoder.embed(ids)`, whose gradient is summed by word before any product."""
    plain = decoder.embed(ids)
    distinct, cost = _distinct_words(decoder, ids), decoder.units * plain.shape[-1]
    if not distinct.skips(cost):
        return plain
    weights = weights_behind(decoder, lambda: decoder.embed(ids))

    def backward(d_embedded: tf.Tensor) -> list[tf.Tensor]:
        def gradients(words: CompactedRows) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                table = decoder.embed(words.take(tf.range(decoder.words)))
            d_table = tf.math.unsorted_segment_sum(d_embedded, words.place_of(ids), table.shape[0])
            return list(map(tf.convert_to_tensor, tape.gradient(table, weights, d_table)))

        return distinct.run(gradients, cost)

    return with_gradient(plain, weights, backward)


def _distinct_words(decoder: Decoder, ids: tf.Tensor) -> LiveRows:
    """Returns the vocabulary as rows, of which the words that occur in `ids` are live."""
    occurs = tf.math.unsorted_segment_max(tf.ones_like(ids), ids, decoder.words) > 0
    tokens = ids.shape.num_elements()
    return LiveRows(occurs, _SHARES if tokens else (), most=tokens)
