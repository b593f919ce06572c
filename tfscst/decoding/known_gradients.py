"""Hands gradients that were computed by other means to the tape that training keeps."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfscst.models.decoder import Decoder, Nest


def with_gradient(results: Nest, sources: Nest, backward: Callable[[Nest], Nest]) -> Nest:
    """Returns `results`, whose gradient reaches `sources` through `backward` and no other way."""

    @tf.custom_gradient
    def known(*_sources: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Nest]]:
        def gradients(*upstream: tf.Tensor) -> list[tf.Tensor]:
            d_results = tf.nest.pack_sequence_as(results, list(map(tf.convert_to_tensor, upstream)))
            return tf.nest.flatten(backward(d_results))

        return [tf.identity(it) for it in tf.nest.flatten(results)], gradients

    tensors = map(tf.convert_to_tensor, tf.nest.flatten(sources))
    return tf.nest.pack_sequence_as(results, tf.nest.flatten(known(*tensors)))


def weights_behind(decoder: Decoder, function: Callable[[], Nest]) -> list[tf.Variable]:
    """Returns the trainable weights that `function` reads. Its values are never used."""
    with tf.GradientTape() as tape:
        results = function()
    return those_used(tape, results, [weight.value for weight in decoder.trainable_weights])


def those_used(tape: tf.GradientTape, results: Nest, sources: Sequence[Nest]) -> list[Nest]:
    found = tape.gradient(results, sources)
    return [it for it, gradient in zip(sources, found, strict=True) if gradient is not None]
