"""A moving average of a decoder's weights, which usually captions better than its latest ones."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import keras
import tensorflow as tf

from tfscst.support.signals import interrupts_deferred

_LONGEST_SHARE = 0.25  # of the steps so far, so that the first weights are soon forgotten


class WeightAverage:
    """Keeps an exponential moving average of the trainable ones among `weights`.

    Keras's `use_ema` has no warm-up, and replaces the weights whenever a `fit` ends.

    Args:
        steps: how far back the average reaches. With 0, none is kept.
    """

    def __init__(self, weights: Mapping[str, keras.Variable], steps: float) -> None:
        self._weights = {
            name: weights[name] for name in weights if weights[name].trainable and steps
        }
        # These hold the averages, or the latest weights while the averages are in use.
        self._other = {name: tf.Variable(weight.numpy()) for name, weight in self._weights.items()}
        self._steps, self._is_in_use = steps, False

    def update(self, steps_done: keras.Variable) -> None:
        """Moves the averages towards the weights. Call it after every step."""
        reach = tf.minimum(_LONGEST_SHARE * tf.cast(steps_done, tf.float64), self._steps)
        share = tf.cast(1 / tf.maximum(reach, 1), tf.float32)
        for name, average in self._other.items():
            average.assign_add(share * (self._weights[name].value - average))

    @contextmanager
    def in_use(self) -> Iterator[dict[str, tf.Variable]]:
        """Gives the decoder the averages for a while. Yields the weights that they displace."""
        try:
            self._use(True)
            yield {f"{name}.latest": latest for name, latest in self._other.items()}
        finally:
            self._use(False)

    def _use(self, wanted: bool) -> None:
        if wanted == self._is_in_use:
            return
        with interrupts_deferred():
            for name, other in self._other.items():
                held = other.numpy()
                other.assign(self._weights[name].numpy())
                self._weights[name].assign(held)
            self._is_in_use = wanted
