"""Operations on nests of tensors, for the loops over a caption's positions and their gradients."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

Nest = Any
"""A tensor, or tuples, lists and dictionaries of tensors."""
Batch = Mapping[str, tf.Tensor]
"""Tensors by name, whose first axis counts images. `Captioner` lists the names."""

IMPOSSIBLE = -1e9
"""The log probability of what cannot happen. It is finite, so that sums never become NaN."""


def shape_of(tensor: tf.Tensor) -> list[tf.Tensor | int]:
    """Returns the size of each axis: an integer if it is known while tracing, else a tensor."""
    return [
        tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)
    ]


def time_major(tensors: Nest) -> Nest:
    """Maps each tensor [images, rows, positions, ...] to [positions, images, rows, ...]."""
    return _transposed(tensors, [2, 0, 1])


def batch_major(tensors: Nest) -> Nest:
    """Maps each tensor [positions, images, rows, ...] to [images, rows, positions, ...]."""
    return _transposed(tensors, [1, 2, 0])


def _transposed(tensors: Nest, leading_axes: list[int]) -> Nest:
    return tf.nest.map_structure(
        lambda tensor: tf.transpose(tensor, [*leading_axes, *range(3, len(tensor.shape))]), tensors
    )


def repeat_rows(tensors: Nest, rows: int) -> Nest:
    """Repeats each tensor [images, 1, ...] to [images, rows, ...]."""
    return tf.nest.map_structure(lambda tensor: tf.repeat(tensor, rows, axis=1), tensors)


def at_position(sequences: Nest, position: tf.Tensor | int) -> Nest:
    """Takes one position from each tensor [positions, ...]."""
    return tf.nest.map_structure(lambda sequence: tf.gather(sequence, position), sequences)


def new_arrays(example: Nest, length: int) -> Nest:
    """Returns a `TensorArray` of `length` zero tensors for each tensor of `example`.

    Only the example's shapes are used, so in a graph the ops that compute it never run.
    """

    def new_array(tensor: tf.Tensor) -> tf.TensorArray:
        array = tf.TensorArray(tensor.dtype, length, element_shape=tensor.shape)
        return array.unstack(tf.zeros([length, *shape_of(tensor)], tensor.dtype))

    return tf.nest.map_structure(new_array, example)


def write_arrays(arrays: Nest, position: tf.Tensor, tensors: Nest) -> Nest:
    """Writes each of `tensors` into its `TensorArray`, at `position`."""
    return tf.nest.map_structure(
        lambda array, tensor: array.write(position, tensor), arrays, tensors
    )


def stack_arrays(arrays: Nest, length: int) -> Nest:
    """Turns each `TensorArray` into a tensor [length, ...]."""
    return tf.nest.map_structure(
        lambda array: tf.ensure_shape(array.stack(), [length, *array.element_shape]), arrays
    )


def keeping_shapes(body: Callable[..., Nest]) -> Callable[..., Nest]:
    """Declares that a loop's variables keep their shapes, which TensorFlow cannot always infer."""

    def as_before(new: Any, old: Any) -> Any:
        return tf.ensure_shape(new, old.shape) if isinstance(old, tf.Tensor) else new

    return lambda *variables: tf.nest.map_structure(as_before, body(*variables), variables)


def with_gradient(results: Nest, sources: Nest, backward: Callable[[Nest], Nest]) -> Nest:
    """Returns `results`, whose gradient reaches `sources` through `backward` and no other way.

    Args:
        backward: maps the gradients of `results` to those of `sources`.
    """

    def gradients(*upstream: tf.Tensor) -> list[tf.Tensor]:
        d_results = tf.nest.pack_sequence_as(results, list(map(tf.convert_to_tensor, upstream)))
        return tf.nest.flatten(backward(d_results))

    @tf.custom_gradient
    def identity(*_sources: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Nest]]:
        return [tf.identity(result) for result in tf.nest.flatten(results)], gradients

    tensors = map(tf.convert_to_tensor, tf.nest.flatten(sources))
    return tf.nest.pack_sequence_as(results, tf.nest.flatten(identity(*tensors)))


def sources_of(
    function: Callable[[], Nest], layer: keras.Layer, tensors: Sequence[tf.Tensor] = ()
) -> list[tf.Tensor]:
    """Returns those of `tensors`, and of the layer's trainable weights, that `function` reads.

    The function's values are not used, so in a graph it never runs.
    """
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        results = floats_of(function())
    sources = [*tensors, *(weight.value for weight in layer.trainable_weights)]
    gradients = tape.gradient(results, sources) if sources else []
    pairs = zip(sources, gradients, strict=True)
    return [source for source, gradient in pairs if gradient is not None]


def floats_of(tensors: Nest) -> list[tf.Tensor]:
    """Returns the tensors of a nest that can have a gradient, which integers cannot."""
    leaves = filter(tf.is_tensor, tf.nest.flatten(tensors))
    return [leaf for leaf in leaves if tf.as_dtype(leaf.dtype).is_floating]
