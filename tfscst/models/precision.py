"""Mixed precision: matrix products take 16-bit operands, and everything else stays float32.

The products are nearly all of the arithmetic. Weights, softmax, rewards and losses never lose bits.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from tfscst.config.values import Precision

_dtype: ContextVar[Precision] = ContextVar("dtype", default="float32")
_loss_scale: ContextVar[tf.Tensor | float] = ContextVar("loss_scale", default=1.0)


@contextmanager
def computing_in(dtype: Precision, scale: tf.Tensor | float = 1.0) -> Iterator[None]:
    tokens = _dtype.set(dtype), _loss_scale.set(scale)
    try:
        yield
    finally:
        _dtype.reset(tokens[0])
        _loss_scale.reset(tokens[1])


def mixed(
    product: Callable[..., tf.Tensor], left: tf.Tensor, right: tf.Tensor, **options: Any
) -> tf.Tensor:
    """Returns `product(left, right)` as float32, computed in the current precision."""
    if (dtype := _dtype.get()) == "float32":
        return product(left, right, **options)
    return tf.cast(product(tf.cast(left, dtype), tf.cast(right, dtype), **options), tf.float32)


def loss_scale() -> tf.Tensor | float:
    """What a gradient is multiplied by, so that float16 does not round it to zero."""
    return _loss_scale.get()
