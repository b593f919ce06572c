"""The layers, and the helpers for layers, that every family of decoders shares."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

# Added to each channel's variance, as a share of the mean variance. Without it, a channel that
# is almost never active in training would be magnified without bound.
_VARIANCE_FLOOR = 0.1


def registered(cls: type) -> type:
    """Lets Keras load a class by name. tfscst's own names omit the module, which may move."""
    is_own = cls.__module__.partition(".")[0] == "tfscst"
    return keras.saving.register_keras_serializable("tfscst" if is_own else cls.__module__)(cls)


class KeysAndValues(NamedTuple):
    """What multi-head attention reads."""

    keys: tf.Tensor
    values: tf.Tensor


class SizedLayer(keras.layers.Layer):
    """A float32 layer that is told its sizes, and so makes its weights in `__init__`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, input_shape: Any) -> None:
        """Does nothing, because the weights exist already."""

    def mark_built(self, outputs: int) -> None:
        """Ends `__init__`. `outputs` is the size of the output's last axis, for `summary`."""
        self.output_shape = (None, outputs)
        self.build((None,))


class Standardizer(SizedLayer):
    """Maps features [..., size] to zero mean and a common variance, once `adapt` is called."""

    def __init__(self, size: int, name: str | None = None) -> None:
        super().__init__(name=name)
        self.centre = self.add_weight((size,), "zeros", trainable=False, name="centre")
        self.scale = self.add_weight((size,), "ones", trainable=False, name="scale")
        self.mark_built(size)

    def adapt(self, batches: Iterable[np.ndarray], deviation: float = 1.0) -> None:
        """Measures each channel over `batches`, each [rows, size], to give it this `deviation`."""
        count = 0
        total = np.zeros(self.centre.shape)
        squares = np.zeros(self.centre.shape)
        for batch in batches:
            values = batch.astype(np.float64)
            count += len(values)
            total += values.sum(axis=0)
            squares += np.square(values).sum(axis=0)
        centre = total / count
        variance = np.maximum(squares / count - centre**2, 0)
        spread = np.sqrt(variance + _VARIANCE_FLOOR * variance.mean())
        self.centre.assign(centre)
        self.scale.assign(deviation / np.where(spread > 1e-6, spread, 1))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return (features - self.centre) * self.scale
