"""Runs a stage's steps through Keras's `fit`, one or several for each call from Python."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfscst.models.tensors import Batch
from tfscst.runs.state import Scores
from tfscst.support.allocator import reuse_large_buffers
from tfscst.training.averaging import WeightAverage
from tfscst.training.captioner import Captioner, Logs


class StepRecord(NamedTuple):
    logs: Scores
    """The step's logs and times. The steps of one execution share its time equally."""
    learning_rate: float


class Executions:
    """Gives each step its learning rate, and moves the weights' average after it.

    Args:
        steps: how many steps each call from Python takes, unless the objective needs Python.
    """

    def __init__(self, captioner: Captioner, average: WeightAverage, steps: int) -> None:
        self._captioner, self._average = captioner, average
        self._steps = 1 if captioner.objective.needs_host else steps
        self._one_step = captioner.on_iterator(captioner.train_step, training=True)
        self._on_replicas = captioner.on_replicas(captioner.train_step)
        self._compiled_steps = tf.function(self._several_steps, autograph=False)
        self._compiled_average = tf.function(self._move_average, autograph=False)

    def fit(
        self,
        batches: tf.data.Dataset,
        rates: Sequence[float],
        on_execution: Callable[[list[StepRecord]], None],
    ) -> None:
        """Takes a step at each of `rates`. The times leave out what `on_execution` takes."""
        groups = [rates[start : start + self._steps] for start in range(0, len(rates), self._steps)]
        remaining = iter(groups)

        def execute(iterator: Iterator[Batch]) -> Logs:
            started, group = time.perf_counter(), next(remaining)
            logs = [
                {name: float(value) for name, value in step.items()}
                for step in self._execute(iterator, group)
            ]
            times = {
                "seconds_per_step": (time.perf_counter() - started) / len(group),
                "input_seconds": self._captioner.input_seconds,
            }
            on_execution(
                [StepRecord(step | times, rate) for step, rate in zip(logs, group, strict=True)]
            )
            return logs[-1]

        self._captioner.train_function = execute
        self._captioner.fit(batches, steps_per_epoch=len(groups), shuffle=False, verbose=0)

    def _execute(self, iterator: Iterator[Batch], rates: Sequence[float]) -> list[Logs]:
        if self._steps == 1:
            self._captioner.optimizer.learning_rate.assign(rates[0])
            logs = self._one_step(iterator)
            self._compiled_average()
            return [logs]
        reuse_large_buffers()
        self._captioner.before_step()
        return self._compiled_steps(iterator, tf.constant(rates, tf.float32))

    def _several_steps(self, iterator: Iterator[Batch], rates: tf.Tensor) -> list[Logs]:
        """Calls one compiled step again and again, so a shorter group compiles nothing new."""
        logs = []
        for rate in tf.unstack(rates):
            self._captioner.optimizer.learning_rate.assign(rate)
            logs.append(self._on_replicas(next(iterator)))
            self._move_average()
        return logs

    def _move_average(self) -> None:
        self._average.update(self._captioner.optimizer.iterations)
