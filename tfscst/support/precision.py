"""Mixed precision: matrix products take 16-bit operands, and everything else stays float32.

The products are nearly all of the arithmetic. Weights, softmax, rewards and losses never lose
bits, and a decoder's own code only ever sees float32.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

import keras
import tensorflow as tf

from tfscst.support.private_api import all_layers

# Keras's attention and recurrent layers are made of these.
_MULTIPLYING_LAYERS = (
    keras.layers.Dense,
    keras.layers.EinsumDense,
    keras.layers.Conv1D,
    keras.layers.Conv2D,
    keras.layers.GRUCell,
    keras.layers.LSTMCell,
    keras.layers.SimpleRNNCell,
)

_precision: ContextVar[str] = ContextVar("precision", default="float32")


@contextmanager
def computing_in(precision: str, model: keras.layers.Layer) -> Iterator[None]:
    """Sets the precision of `mixed`, and of the model's stock Keras layers, inside the block.

    It is a block, and no lasting policy, because validation and exports stay float32.
    """
    with ExitStack() as stack:
        stack.callback(_precision.reset, _precision.set(precision))
        if precision != "float32":
            for layer in all_layers(model):
                if isinstance(layer, _MULTIPLYING_LAYERS) and layer.compute_dtype == "float32":
                    stack.enter_context(_with_mixed_policy(layer, precision))
        yield


@contextmanager
def making_float32_layers() -> Iterator[None]:
    """Suspends Keras's global dtype policy, under which a new layer would return 16 bits."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)


def mixed(
    product: Callable[..., tf.Tensor], left: tf.Tensor, right: tf.Tensor, **options: Any
) -> tf.Tensor:
    """Returns `product(left, right)` as float32, computed in the current precision."""
    dtype = _precision.get()
    if dtype == "float32":
        return product(left, right, **options)
    return tf.cast(product(tf.cast(left, dtype), tf.cast(right, dtype), **options), tf.float32)


@contextmanager
def _with_mixed_policy(layer: keras.layers.Layer, precision: str) -> Iterator[None]:
    """Gives a layer Keras's mixed policy, and casts its outputs back to float32."""
    policy = layer.dtype_policy
    call = layer.call

    @wraps(call)
    def call_and_cast(*args: Any, **kwargs: Any) -> Any:
        outputs = call(*args, **kwargs)
        return tf.nest.map_structure(lambda output: tf.cast(output, tf.float32), outputs)

    layer.dtype_policy = f"mixed_{precision}"
    vars(layer)["call"] = call_and_cast
    try:
        yield
    finally:
        layer.dtype_policy = policy
        del vars(layer)["call"]
