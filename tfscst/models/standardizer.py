"""Centres and scales features by statistics that are stored with the model."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tfscst.models.sized_layer import SizedLayer

# Added to each channel's variance, as a share of the mean variance. Without it, a channel that
# is almost never active in training would be magnified without bound.
_VARIANCE_FLOOR = 0.1


class Standardizer(SizedLayer):
    """Maps features [..., size] to zero mean and a common variance, once `adapt` is called."""

    def __init__(self, size: int, name: str | None = None) -> None:
        super().__init__(name=name)
        self.centre = self.add_weight((size,), "zeros", trainable=False, name="centre")
        self.scale = self.add_weight((size,), "ones", trainable=False, name="scale")
        self.mark_built(size)

    def adapt(self, batches: Iterable[np.ndarray], deviation: float = 1.0) -> None:
        """Measures each channel over `batches`, each [rows, size], to give it this `deviation`."""
        count, total, squares = 0, np.zeros(self.centre.shape), np.zeros(self.centre.shape)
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
