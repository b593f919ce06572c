"""Keeps `status.json` and `log.txt` current, for whoever watches the run from anywhere."""

import logging
import os
import socket
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tfscst.runs.folder import RunFolder
from tfscst.support import files
from tfscst.support.errors import InputError, TrainingError
from tfscst.support.terminal import log, printable, progress_listener

_HEARTBEAT_SECONDS = 2


class Status:
    def __init__(self, run: RunFolder) -> None:
        self._path = run.status_file
        self._fields: dict[str, Any] = {
            "state": "running",
            "host": socket.gethostname(),
            "pid": os.getpid(),
            **dict.fromkeys(("stage", "epoch", "progress", "error")),
        }

    def update(self, **fields: Any) -> None:
        self._fields = self._fields | fields

    def note_progress(self, task: str, done: int, total: int, seconds_left: float | None) -> None:
        self.update(
            progress={"task": task, "done": done, "total": total, "seconds_left": seconds_left}
        )

    def write(self) -> None:
        with suppress(OSError):  # a full disk is reported by the writes that matter
            files.write_json(self._path, {**self._fields, "heartbeat": round(time.time(), 3)})


@contextmanager
def reporting(run: RunFolder) -> Iterator[Status]:
    """Beats while the block runs, and then records how it ended."""
    status, ended = Status(run), threading.Event()

    def beat() -> None:
        status.write()
        while not ended.wait(_HEARTBEAT_SECONDS):
            status.write()

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    log_file = _LogFile(run)
    log.addHandler(log_file)
    listening = progress_listener.set(status.note_progress)
    try:
        yield status
        status.update(state="done")
    except KeyboardInterrupt:
        status.update(state="stopped")
        raise
    except Exception as error:
        status.update(state="failed", error=str(error))
        explained = isinstance(error, InputError | TrainingError)
        log_file.append(f"Error: {error if explained else traceback.format_exc()}")
        raise
    finally:
        progress_listener.reset(listening)
        log.removeHandler(log_file)
        ended.set()
        heart.join()
        status.update(progress=None)
        status.write()


def last_state(run: RunFolder) -> str | None:
    with suppress(InputError, KeyError, TypeError):
        return str(files.read_json(run.status_file)["state"])
    return None


class _LogFile(logging.Handler):
    def __init__(self, run: RunFolder) -> None:
        super().__init__()
        self._path = run.log_file

    def emit(self, record: logging.LogRecord) -> None:
        self.append(("Warning: " if record.levelno > logging.INFO else "") + record.getMessage())

    def append(self, message: str) -> None:
        with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), printable(message), file=file)
