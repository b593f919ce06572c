"""Small operations on nests of tensors, which the loops over a caption's positions share."""

from collections.abc import Callable, Mapping
from typing import Any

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


def repeat_rows(tensors: Nest, rows: int) -> Nest:
    """Repeats each tensor [images, 1, ...] to [images, rows, ...]."""
    return tf.nest.map_structure(lambda tensor: tf.repeat(tensor, rows, axis=1), tensors)


def first_rows(tensors: Nest, rows: int) -> Nest:
    """Cuts each tensor [images, more rows, ...] to [images, rows, ...]."""
    return tf.nest.map_structure(lambda tensor: tensor[:, :rows], tensors)


def at_position(sequences: Nest, position: tf.Tensor | int) -> Nest:
    """Takes one position from each tensor [positions, ...]."""
    return tf.nest.map_structure(lambda sequence: tf.gather(sequence, position), sequences)


def new_arrays(example: Nest, length: int) -> Nest:
    """Returns a `TensorArray` of `length` zero tensors for each tensor of `example`."""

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


def _transposed(tensors: Nest, leading_axes: list[int]) -> Nest:
    return tf.nest.map_structure(
        lambda tensor: tf.transpose(tensor, [*leading_axes, *range(3, len(tensor.shape))]), tensors
    )
