"""The matrix product of a decoder's step, which training can intercept.

A gradient taken step by step computes a weight's gradient as many thin products, which run far
below the machine's rate. Training instead watches each `step_product` and computes that gradient
once, over all steps (see `decoding/replay.py`). Any other op in a step trains too, only slower.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import tensorflow as tf

from tfscst.models.precision import mixed

Product = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def plain_product(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    if matrix.shape.rank > 2:
        return mixed(tf.matmul, inputs, matrix)
    # `tf.matmul` would broadcast a weight over the leading axes, and make a gradient for each.
    return mixed(tf.tensordot, inputs, matrix, axes=1)


_product: ContextVar[Product] = ContextVar("product", default=plain_product)


def step_product(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """Returns `inputs @ matrix`, for a matrix that is the same at every step.

    Args:
        inputs: [images, rows, m].
        matrix: a weight [m, n], or one matrix for each image [images, m, n].
    """
    return _product.get()(inputs, tf.convert_to_tensor(matrix))


@contextmanager
def intercepted(product: Product) -> Iterator[None]:
    """Sends every `step_product` in the block to `product`."""
    token = _product.set(product)
    try:
        yield
    finally:
        _product.reset(token)
