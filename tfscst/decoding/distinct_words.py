"""Embeds each distinct word once. A real batch has about three tokens to a word."""

import tensorflow as tf

from tfscst.decoding.known_gradients import weights_behind, with_gradient
from tfscst.decoding.live_rows import OF_DISTINCT_WORDS, Front, LiveRows
from tfscst.models.decoder import Decoder


def embed_distinct(decoder: Decoder, words: tf.Tensor) -> tf.Tensor:
    """Returns `decoder.embed(words)`, without a gradient."""
    plain = decoder.embed(words)  # if the words repeat, only its shape is used
    distinct, cost = _distinct(decoder, words), decoder.units * plain.shape[-1]

    def embed(front: Front) -> tf.Tensor:
        return tf.gather(decoder.embed(front.take(tf.range(decoder.words))), front.place_of(words))

    return tf.stop_gradient(distinct.run(embed, cost) if distinct.skips(cost) else plain)


def embed_for_gradient(decoder: Decoder, words: tf.Tensor) -> tf.Tensor:
    """Returns `decoder.embed(words)`, whose gradient is summed by word before any product."""
    plain = decoder.embed(words)
    distinct, cost = _distinct(decoder, words), decoder.units * plain.shape[-1]
    if not distinct.skips(cost):
        return plain
    weights = weights_behind(decoder, lambda: decoder.embed(words))

    def backward(d_embedded: tf.Tensor) -> list[tf.Tensor]:
        def gradients(front: Front) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                table = decoder.embed(front.take(tf.range(decoder.words)))
            d_table = tf.math.unsorted_segment_sum(
                d_embedded, front.place_of(words), table.shape[0]
            )
            return list(map(tf.convert_to_tensor, tape.gradient(table, weights, d_table)))

        return distinct.run(gradients, cost)

    return with_gradient(plain, weights, backward)


def _distinct(decoder: Decoder, words: tf.Tensor) -> LiveRows:
    """The vocabulary's rows, of which those in `words` are live."""
    occurs = tf.math.unsorted_segment_max(tf.ones_like(words), words, decoder.words) > 0
    count = words.shape.num_elements()
    return LiveRows(occurs, OF_DISTINCT_WORDS if count else (), most=count)
