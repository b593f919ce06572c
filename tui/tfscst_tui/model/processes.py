"""Starts trainers that outlive the app, and finds and stops them again."""

import enum
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tfscst.runs.folder import RunFolder
from tfscst.support import files
from tfscst.support.importing import runs_around
from tfscst_tui.model.reading import as_list, read_object

# A trainer writes no status until TensorFlow has loaded. These two files cover that time.
LAUNCH, LAUNCH_LOG = ".launch.json", ".launch.log"
_TRUST = "--trust-code"
_SECONDS_TO_EXIT = 5  # TensorFlow takes a moment after the last status


class Absence(enum.Enum):
    """The reason why `find_trainer` returned no process."""

    GONE = "it has ended, or its id is now another process's"
    UNKNOWN = "it is another machine's or another user's"


def find_trainer(run: RunFolder, record: Mapping[str, Any]) -> psutil.Process | Absence:
    """Returns the trainer process that a status or launch `record` names, or why there is none.

    Process ids are reused, so the process must have the run's lock or launch log open for writing.
    """
    pid = record.get("pid")
    if record.get("host") != socket.gethostname() or not isinstance(pid, int) or pid <= 0:
        return Absence.UNKNOWN
    run_files = {str(path.resolve()) for path in (run.lock_file, run.path / LAUNCH_LOG)}
    try:
        process = psutil.Process(pid)
        open_for_writing = {
            file.path for file in process.open_files() if getattr(file, "mode", "w") != "r"
        }
    except (psutil.NoSuchProcess, OverflowError):
        return Absence.GONE
    except (psutil.AccessDenied, OSError):
        return Absence.UNKNOWN
    return process if run_files & open_for_writing else Absence.GONE


def start_trainer(run: RunFolder, arguments: Sequence[str], folder: Path | None = None) -> None:
    """Starts `fit` in its own session, out of reach of the terminal's hang-up and Ctrl-C.

    Does nothing if the run is already being trained.

    Args:
        folder: The trainer's working folder, where it looks for the user's modules.
    """
    if trainer := _live_trainer(run):
        status = read_object(run.status_file)
        if status.get("pid") != trainer.pid or status.get("state") == "running":
            return  # the key was pressed twice
        psutil.wait_procs([trainer], _SECONDS_TO_EXIT)
    run.path.mkdir(parents=True, exist_ok=True)
    run.stop_request.unlink(missing_ok=True)
    with (run.path / LAUNCH_LOG).open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "tfscst.fit", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            start_new_session=True,
        )
    record = {
        "host": socket.gethostname(),
        "pid": process.pid,
        "arguments": list(arguments),
        "working_folder": str(folder or Path.cwd()),
        "heartbeat_before": read_object(run.status_file).get("heartbeat"),
    }
    files.write_json(run.path / LAUNCH, record)


def resume_trainer(run: RunFolder) -> None:
    """Resumes a run. One that ended before it was initialized repeats its original launch."""
    record = read_object(run.status_file) or read_object(run.path / LAUNCH)
    arguments = [str(run.config_file.absolute()), "--run-dir", str(run.path.absolute())]
    if not run.exists():
        arguments = [str(each) for each in as_list(record.get("arguments")) if each != _TRUST]
    # The record may be a stranger's, and Python imports from its working folder.
    folder = Path(str(record.get("working_folder")))
    is_usable = folder.is_absolute() and folder.is_dir() and not runs_around(folder)
    start_trainer(run, arguments, folder if is_usable else None)


def stop_trainer(run: RunFolder) -> bool:
    """Stops a run by a signal if possible, or else by a stop file. Returns True for a signal."""
    # A trainer that is still starting cannot record that it was stopped.
    if launch := read_object(run.path / LAUNCH):
        files.write_json(run.path / LAUNCH, launch | {"stopped": True})
    if trainer := _live_trainer(run):
        with suppress(psutil.Error):
            trainer.terminate()  # psutil checks again that the id was not reused
            return True
    run.stop_request.touch()
    return False


def _live_trainer(run: RunFolder) -> psutil.Process | None:
    for path in (run.status_file, run.path / LAUNCH):
        if isinstance(trainer := find_trainer(run, read_object(path)), psutil.Process):
            return trainer
    return None


def is_run(folder: Path) -> bool:
    """Returns whether a folder holds a run, or a launch that has not yet become one."""
    with suppress(OSError):
        return RunFolder(folder).exists() or (folder / LAUNCH).exists()
    return False
