"""Attaches a gradient that is computed by hand to tensors that were computed without one."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfscst.models.tensors import Nest


def with_gradient(results: Nest, sources: Nest, backward: Callable[[Nest], Nest]) -> Nest:
    """Returns `results`, whose gradient reaches `sources` through `backward` and no other way.

    Args:
        backward: maps the gradients of `results` to those of `sources`.
    """

    @tf.custom_gradient
    def identity(*_sources: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Nest]]:
        def gradients(*upstream: tf.Tensor) -> list[tf.Tensor]:
            d_results = tf.nest.pack_sequence_as(results, list(map(tf.convert_to_tensor, upstream)))
            return tf.nest.flatten(backward(d_results))

        return [tf.identity(result) for result in tf.nest.flatten(results)], gradients

    tensors = map(tf.convert_to_tensor, tf.nest.flatten(sources))
    return tf.nest.pack_sequence_as(results, tf.nest.flatten(identity(*tensors)))


def weights_behind(layer: keras.layers.Layer, function: Callable[[], Nest]) -> list[tf.Variable]:
    """Returns the layer's trainable weights that `function` reads. Its values are never used."""
    with tf.GradientTape() as tape:
        results = function()
    return connected(tape, results, [weight.value for weight in layer.trainable_weights])


def connected(tape: tf.GradientTape, results: Nest, sources: Sequence[Nest]) -> list[Nest]:
    """Returns those of `sources` that the tape finds a gradient of `results` for."""
    gradients = tape.gradient(floats_of(results), sources) if sources else []
    pairs = zip(sources, gradients, strict=True)
    return [source for source, gradient in pairs if gradient is not None]


def floats_of(tensors: Nest) -> list[tf.Tensor]:
    """Returns the tensors of a nest that can have a gradient, which integers cannot."""
    leaves = filter(tf.is_tensor, tf.nest.flatten(tensors))
    return [leaf for leaf in leaves if tf.as_dtype(leaf.dtype).is_floating]
