"""Low-rank adaptation (Hu et al. 2021): a frozen matrix, and a small trained change to it."""

import keras
import tensorflow as tf

from tfscst.models.precision import mixed
from tfscst.models.sized_layer import SizedLayer
from tfscst.models.weights import BASE_WEIGHT

_SCALE = 2.0  # the paper's α / r


class LoraDense(SizedLayer):
    """Computes x W + 2 (x A) B, where only A and B are trained, and B starts at zero.

    Keras's own LoRA multiplies by W + A B, whose gradient costs as much as training W would.
    """

    def __init__(self, inputs: int, outputs: int, rank: int, name: str) -> None:
        super().__init__(name=name)
        self.kernel = self.add_weight((inputs, outputs), "zeros", trainable=False, name=BASE_WEIGHT)
        uniform = keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5)
        self.lora_a = self.add_weight((inputs, rank), uniform, name="lora_a")
        self.lora_b = self.add_weight((rank, outputs), "zeros", name="lora_b")
        self._is_merged = False
        self.mark_built(outputs)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        """Maps [tokens, inputs] to [tokens, outputs]."""
        frozen = mixed(tf.matmul, x, self.kernel)
        return frozen if self._is_merged else frozen + (x @ self.lora_a * _SCALE) @ self.lora_b

    def merge(self) -> None:
        """Adds the change to W for good, so that a call is one product. It then trains no more."""
        self.kernel.assign_add(tf.matmul(self.lora_a * _SCALE, self.lora_b))
        self.lora_b.assign(tf.zeros_like(self.lora_b))
        self._is_merged = True
