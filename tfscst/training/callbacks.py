"""Connects Keras's `fit` to the trainer, step by step."""

import time
from collections.abc import Callable, Sequence

import keras


class StepReporter(keras.callbacks.Callback):
    """Sets each step's learning rate, and reports the step's logs and times.

    Args:
        rates: the learning rate of each step of this call to `fit`.
        on_step: takes a finished step's logs, with its times, and its learning rate. The times
            leave out what `on_step` itself takes.
    """

    def __init__(
        self, rates: Sequence[float], on_step: Callable[[dict[str, float], float], None]
    ) -> None:
        super().__init__()
        self._rates, self._on_step = rates, on_step
        self._last = time.perf_counter()

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        if batch == 0 or self._rates[batch] != self._rates[batch - 1]:
            self.model.optimizer.learning_rate.assign(self._rates[batch])

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        seconds = time.perf_counter() - self._last
        times = {"seconds_per_step": seconds, "input_seconds": self.model.input_seconds}
        self._on_step(logs | times, self._rates[batch])
        self._last = time.perf_counter()
