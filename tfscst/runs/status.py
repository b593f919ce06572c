"""Keeps a run's `status.json` and `log.txt` current, so that other processes can watch it."""

import logging
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import psutil
from pydantic import BaseModel, FiniteFloat

from tfscst.config.settings import Config
from tfscst.runs.folder import RunFolder
from tfscst.support import files
from tfscst.support.errors import InputError, TrainingError
from tfscst.support.terminal import EpochStarted, Events, StepFinished, TaskAdvanced, log, printable

_HEARTBEAT_SECONDS = 2


class TaskProgress(BaseModel):
    task: str
    done: int
    total: int
    seconds_left: FiniteFloat | None = None


class RunStatus(BaseModel):
    """The contents of `status.json`, which docs/training.md describes."""

    state: Literal["running", "done", "stopped", "failed"]
    host: str
    pid: int
    working_folder: str | None = None
    stage: str | None = None
    epoch: int | None = None
    epochs: int | None = None
    share_done: FiniteFloat | None = None
    seconds_left: FiniteFloat | None = None
    progress: TaskProgress | None = None
    error: str | None = None
    heartbeat: FiniteFloat = 0


class Status:
    """Tracks a run's state, position and time left, and writes them to `status.json`."""

    def __init__(self, run: RunFolder) -> None:
        self._path = run.status_file
        self._status = RunStatus(
            state="running",
            host=socket.gethostname(),
            pid=os.getpid(),
            working_folder=str(Path.cwd()),
        )
        self._epochs_done = 0
        self._all_epochs = 1
        self._epoch_started: float | None = None
        # An epoch's time is that of its steps, and then that of validating and saving.
        self._training_seconds = self._other_seconds = 0.0

    def update(self, **fields: Any) -> None:
        self._status = self._status.model_copy(update=fields)

    def follow(self, events: Events, config: Config) -> None:
        """Keeps the position and the time left current, for a run of the stages of `config`."""
        events.subscribe(EpochStarted, partial(self._on_epoch_started, config))
        events.subscribe(StepFinished, self._on_step_finished)
        events.subscribe(TaskAdvanced, self._on_task_advanced)

    def _on_task_advanced(self, event: TaskAdvanced) -> None:
        self.update(progress=TaskProgress(**event._asdict()))

    def _on_epoch_started(self, config: Config, event: EpochStarted) -> None:
        stage, epoch = event
        now = time.monotonic()
        epochs = [config.stages[name].epochs for name in config.order]
        if self._epoch_started and epoch > 2:  # a stage's first epoch also compiles
            self._other_seconds = max(0.0, now - self._epoch_started - self._training_seconds)
        self._epoch_started = now
        self._epochs_done = sum(epochs[: config.order.index(stage)]) + max(0, epoch - 1)
        self._all_epochs = sum(epochs)
        share = self._epochs_done / self._all_epochs
        self.update(stage=stage, epoch=epoch, epochs=config.stages[stage].epochs, share_done=share)
        self.write()

    def _on_step_finished(self, event: StepFinished) -> None:
        done, total, seconds_left = event
        if seconds_left and done < total:
            # The estimate assumes that later stages are as quick as this one, and none stops early.
            self._training_seconds = seconds_left * total / (total - done)
            epochs_done = self._epochs_done + done / total
            epoch_seconds = self._training_seconds + self._other_seconds
            run_seconds_left = round((self._all_epochs - epochs_done) * epoch_seconds)
            self.update(share_done=epochs_done / self._all_epochs, seconds_left=run_seconds_left)

    def write(self) -> None:
        with suppress(OSError):  # a full disk is reported by the writes that matter
            heartbeat = {"heartbeat": round(time.time(), 3)}
            files.write_json(self._path, self._status.model_dump() | heartbeat)


@contextmanager
def reporting(run: RunFolder) -> Iterator[Status]:
    """Writes the heartbeat and the log, and stops the run when a stop file appears.

    When the block ends, `status.json` records whether the run is done, stopped or failed.
    """
    status = Status(run)
    ended = threading.Event()
    takes_signals = threading.current_thread() is threading.main_thread()
    with suppress(OSError):  # a stop file older than this process was meant for an earlier one
        if run.stop_request.stat().st_mtime < psutil.Process().create_time():
            run.stop_request.unlink()

    def beat() -> None:
        status.write()
        while not ended.wait(_HEARTBEAT_SECONDS):
            status.write()
            with suppress(OSError):  # usually because there is no request
                run.stop_request.unlink()
                if takes_signals:
                    os.kill(os.getpid(), signal.SIGTERM)

    heartbeat_thread = threading.Thread(target=beat, daemon=True)
    heartbeat_thread.start()
    log_file = _LogFile(run)
    log.addHandler(log_file)
    try:
        yield status
        status.update(state="done", share_done=1.0)
    except KeyboardInterrupt:
        status.update(state="stopped")
        raise
    except Exception as error:
        status.update(state="failed", error=str(error))
        is_expected = isinstance(error, InputError | TrainingError)
        log_file.append(f"Error: {error if is_expected else traceback.format_exc()}")
        raise
    finally:
        log.removeHandler(log_file)
        ended.set()
        heartbeat_thread.join()
        status.update(progress=None, seconds_left=None)
        status.write()


def read_status(run: RunFolder) -> RunStatus | None:
    """Returns the run's status, or None if that is absent or damaged."""
    return run.read_if_intact(run.status_file.name, RunStatus)


def last_state(run: RunFolder) -> str | None:
    """Returns the state in `status.json`, such as `done`, or None if that cannot be read."""
    status = read_status(run)
    return status.state if status else None


class _LogFile(logging.Handler):
    def __init__(self, run: RunFolder) -> None:
        super().__init__()
        self._path = run.log_file

    def emit(self, record: logging.LogRecord) -> None:
        self.append(("Warning: " if record.levelno > logging.INFO else "") + record.getMessage())

    def append(self, message: str) -> None:
        with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), printable(message), file=file)
