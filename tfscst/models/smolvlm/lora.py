"""Low-rank adaptation (Hu et al. 2021): a frozen matrix, and a small trained change to it."""

from collections.abc import Callable

import keras
import tensorflow as tf

from tfscst.models.sized_layer import SizedLayer
from tfscst.models.weights import BASE_WEIGHT
from tfscst.support.precision import mixed

_SCALE = 2.0  # the paper's α / r

Projection = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Maps [tokens, inputs], and the index of a layer, to [tokens, outputs]."""


class LoraStack(SizedLayer):
    """One projection of every layer: x W + 2 (x A) B. Only A and B are trained, and B starts at 0.

    Keras's own LoRA multiplies by W + A B, whose gradient costs as much as training W would.
    """

    def __init__(self, layers: int, inputs: int, outputs: int, rank: int, name: str) -> None:
        super().__init__(name=name)
        shape, bound = (layers, inputs, outputs), inputs**-0.5
        self.kernel = self.add_weight(shape, "zeros", trainable=False, name=BASE_WEIGHT)
        uniform = keras.initializers.RandomUniform(-bound, bound)
        self.lora_a = self.add_weight((layers, inputs, rank), uniform, name="lora_a")
        self.lora_b = self.add_weight((layers, rank, outputs), "zeros", name="lora_b")
        self._is_merged = False
        self.mark_built(outputs)

    def for_loop(self) -> Projection:
        """Returns the projection, for use inside a loop over the layers."""
        kernels = tf.convert_to_tensor(self.kernel)

        def frozen(x: tf.Tensor, layer: tf.Tensor) -> tf.Tensor:
            return mixed(tf.matmul, x, tf.stop_gradient(kernels[layer]))

        if self._is_merged:
            return frozen
        # As arrays, so that a layer's gradient is not padded to the size of the whole stack.
        a, b = _by_layer(self.lora_a * _SCALE), _by_layer(tf.convert_to_tensor(self.lora_b))
        return lambda x, layer: frozen(x, layer) + x @ a.read(layer) @ b.read(layer)

    def merge(self) -> None:
        """Adds the change to W, so that a projection is one product. It ends training."""
        self.kernel.assign_add(tf.matmul(self.lora_a * _SCALE, self.lora_b))
        self.lora_b.assign(tf.zeros_like(self.lora_b))
        self._is_merged = True


def _by_layer(stack: tf.Tensor) -> tf.TensorArray:
    layers, *shape = stack.shape
    array = tf.TensorArray(stack.dtype, layers, element_shape=shape, clear_after_read=False)
    return array.unstack(stack)
