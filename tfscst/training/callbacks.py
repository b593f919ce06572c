"""Follows an epoch step by step: the run's state, its records and the progress bar."""

import math
import time
from collections.abc import Callable
from statistics import fmean

import keras

from tfscst.runs.state import TrainingState
from tfscst.support.errors import TrainingError
from tfscst.support.terminal import Progress


def diverged(what: str, state: TrainingState) -> TrainingError:
    wider = ", or set precision to bfloat16" * (state.config.precision == "float16")
    return TrainingError(
        f"{what} became NaN or infinite by step {state.step:,}. The saved weights are untouched. "
        f"Lower stages.{state.stage}.learning_rate or set its clip_value{wider}, and resume."
    )


class StepRecorder(keras.callbacks.Callback):
    """Advances `state`.

    Args:
        record: takes the mean logs of every `every` steps.
        images: the size of a whole epoch.
        after_step: is called when `state` and the weights agree.
    """

    def __init__(
        self,
        state: TrainingState,
        record: Callable[[dict[str, float]], None],
        every: int,
        images: int,
        batch_size: int,
        bar: Progress,
        after_step: Callable[[], None],
    ) -> None:
        super().__init__()
        self._state, self._record, self._every = state, record, every
        self._images, self._batch_size = images, batch_size
        self._bar, self._after_step = bar, after_step
        self.durations: list[float] = []
        self._last = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        state = self._state
        state.step += 1
        if not all(map(math.isfinite, logs.values())):
            raise diverged("The loss", state)
        state.images_done = min(self._images, state.images_done + self._batch_size)
        self.durations.append(time.perf_counter() - self._last)
        times = {"seconds_per_step": self.durations[-1], "input_seconds": self.model.input_seconds}
        state.unlogged.append(logs | times)
        if state.step % self._every == 0 or state.images_done == self._images:
            steps, state.unlogged = state.unlogged, []
            self._record({key: fmean(it[key] for it in steps if key in it) for key in steps[-1]})
        shown = "reward" if "reward" in logs else "loss"
        self._bar.advance(note=f"{shown} {logs[shown]:.3f}")
        self._after_step()
        self._last = time.perf_counter()
