"""A group of processes, which talk through TensorFlow's collective ops.

A second channel, beside the one that training waits on, tells each worker when another leaves and
why. So one worker's error or stop signal becomes everyone's.
"""

import json
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy
import tensorflow as tf

from tfscst.config.cluster import Cluster
from tfscst.support.errors import InputError, RewardError, TrainingError
from tfscst.support.private_api import abort_collective_ops
from tfscst.support.signals import signals_fatal
from tfscst.support.terminal import log
from tfscst.support.workers import WorkerGroup
from tfscst.training.strategy import SECONDS_TO_JOIN, worker_strategy

_SECONDS_TO_UNWIND = 30  # then the process is ended, since NCCL may never return
_SECONDS_BETWEEN_NOTES = 0.5
_FIRST_KEY = 2**20  # far from the keys that tf.distribute counts up
_ERRORS = {
    kind.__name__: kind for kind in (RewardError, TrainingError, InputError, KeyboardInterrupt)
}
_DONE = "done"


@contextmanager
def joined(cluster: Cluster) -> Iterator[WorkerGroup]:
    """Joins the cluster's other workers, and tells them how the block ended when it does."""
    own = cluster.addresses[cluster.index]
    count = len(cluster.addresses)
    log.info(f"This is worker {cluster.index} of {count}, at {own}. Waiting for the others.")
    try:
        with signals_fatal():  # Python's handlers would not run until the wait is over
            worker_strategy(cluster.cpu_replicas)
    except RuntimeError:
        raise InputError(
            "TF_CONFIG: TensorFlow has already set up its devices in this process. "
            "Run fit in a new one."
        ) from None
    except tf.errors.OpError as error:
        raise TrainingError(
            f"The workers did not meet ({error.message.splitlines()[0]}). Start all {count} within "
            f"{SECONDS_TO_JOIN // 60} minutes, on ports that are free and open to each other."
        ) from None
    with _Workers(cluster) as workers:
        yield workers


class _Workers(WorkerGroup):
    def __init__(self, cluster: Cluster) -> None:
        self.index = cluster.index
        self.size = len(cluster.addresses)
        self._addresses = cluster.addresses
        self._main = _Channel(0, self.size)
        self._notes = _Channel(1, self.size)
        self._waiter = ThreadPoolExecutor(1)  # so that a wait can be interrupted
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._farewell: list[str] | None = None
        self._failure: BaseException | None = None
        self._left = threading.Event()
        self._broken = threading.Event()

    def gather(self, value: Any) -> list[Any]:
        self.check()
        with self.explaining():
            return self._waiter.submit(self._main.gather, value).result()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            if not isinstance(error, tf.errors.ResourceExhaustedError):
                self._broken.wait(4 * _SECONDS_BETWEEN_NOTES)
                self.check()
            raise

    def check(self) -> None:
        if self._failure:
            raise self._failure from None

    def __enter__(self) -> "_Workers":
        self._watcher.start()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        name = next((name for name in _ERRORS if isinstance(error, _ERRORS[name])), "TrainingError")
        self._farewell = [name, str(error)] if error else [_DONE]
        self._left.set()
        self._watcher.join()
        self._waiter.shutdown()

    def _watch(self) -> None:
        """Exchanges notes with the other workers until all are done, or one has failed."""
        while not self._failure:
            self._left.wait(_SECONDS_BETWEEN_NOTES)
            try:
                notes = self._notes.gather(self._farewell)
            except tf.errors.OpError:
                self._failure = TrainingError(
                    "Another worker died or cannot be reached. The last checkpoint is whole. "
                    "Start the same commands again to resume."
                )
                break
            if all(note == [_DONE] for note in notes):
                return
            for index, note in enumerate(notes):
                if note and note != [_DONE] and not self._failure:
                    where = f"Worker {index} ({self._addresses[index]})"
                    self._failure = _ERRORS[note[0]](f"{where}: {note[1]}")
        self._broken.set()
        # Not at once: the step that the others are finishing may still need this worker's sums.
        if self._left.wait(2 * _SECONDS_BETWEEN_NOTES):
            time.sleep(2 * _SECONDS_BETWEEN_NOTES)
        abort_collective_ops("A worker has left.")
        if not self._left.wait(_SECONDS_TO_UNWIND):
            log.error(str(self._failure))
            os._exit(1)


class _Channel:
    """Gathers one value from each worker, by collective ops with keys of its own."""

    def __init__(self, number: int, workers: int) -> None:
        self._group = _FIRST_KEY + number
        self._workers = workers

    def gather(self, value: Any) -> list[Any]:
        own = _encode(value)
        sizes = self._exchange(np.array([len(own)], np.int64))[:, 0]
        if not sizes.any():
            return [None] * self._workers
        # TensorFlow ties each instance key to one shape and never frees it, so sizes are few.
        padded = own.ljust(1 << max(10, int(sizes.max() - 1).bit_length()))
        rows = self._exchange(np.frombuffer(padded, np.int64))
        return [_decode(row.tobytes()[:size]) for row, size in zip(rows, sizes, strict=True)]

    def _exchange(self, row: np.ndarray) -> np.ndarray:
        with tf.device("CPU:0"):
            rows = tf.raw_ops.CollectiveGatherV2(
                input=row[None],
                group_size=self._workers,
                group_key=self._group,
                instance_key=64 * self._group + len(row).bit_length(),
                ordering_token=[],
            )
        return np.asarray(rows)


def _encode(value: Any) -> bytes:
    if value is None:
        return b""
    if isinstance(value, dict) and any(isinstance(item, np.ndarray) for item in value.values()):
        return b"A" + safetensors.numpy.save(value)
    return b"J" + json.dumps(value).encode()


def _decode(message: bytes) -> Any:
    if not message:
        return None
    return (safetensors.numpy.load if message[:1] == b"A" else json.loads)(message[1:])
