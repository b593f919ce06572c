"""The matrix products of a recurrent step, which the stepper and the replay intercept.

The stepper skips a product's finished rows and keeps its result. The replay reuses that result, and
computes the matrix's gradient once for all steps. Any other op in a step trains too, only slower.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import tensorflow as tf

from tfscst.models.live_rows import CompactedRows, LiveRows
from tfscst.support.precision import mixed

Product = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def _plain_product(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    if matrix.shape.rank > 2:
        return mixed(tf.matmul, inputs, matrix)
    # `tf.matmul` would broadcast a weight over the leading axes, and make a gradient for each.
    return mixed(tf.tensordot, inputs, matrix, axes=1)


_product: ContextVar[Product] = ContextVar("product", default=_plain_product)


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


def live_product(live: tf.Tensor, inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """Returns `inputs @ matrix` where `live` [images, rows]. Other rows hold that, or zeros."""
    if matrix.shape.rank > 2:
        return mixed(tf.matmul, inputs, matrix)

    def multiply(rows: CompactedRows) -> tf.Tensor:
        return rows.put_back(mixed(tf.matmul, rows.take(inputs), matrix))

    return LiveRows(live).run(multiply, matrix.shape.num_elements())
