"""The variance of a step's gradient, as in the SCST paper's figure 4."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tfscst.models.tensors import Batch
from tfscst.training.captioner import Captioner


class GradientVariance:
    """Measures a captioner's gradients at its current weights, and changes no weight."""

    def __init__(self, captioner: Captioner) -> None:
        self._captioner = captioner
        use_xla = captioner.decoder.supports_xla
        self._gradient = tf.function(self._of_the_decoder, jit_compile=use_xla, autograph=False)

    def measure(self, batches: Iterable[Batch]) -> float:
        """Returns the unclipped gradient's variance over `batches`, summed over the weights."""
        count, mean, spread = 0, np.zeros(()), 0.0
        for count, batch in enumerate(batches, start=1):  # Welford's method
            deviation = self._gradient(self._captioner.with_host_work(batch)).numpy() - mean
            mean = mean + deviation / count
            spread += float(deviation @ deviation) * (count - 1) / count
        return spread / (count - 1)

    def _of_the_decoder(self, batch: Batch) -> tf.Tensor:
        gradients, means = self._captioner.gradients(batch, exact=True)
        of_decoder = gradients[: len(self._captioner.decoder.trainable_weights)]
        flat = tf.concat([tf.reshape(gradient, [-1]) for gradient in of_decoder], axis=0)
        return flat / means["loss"].count
