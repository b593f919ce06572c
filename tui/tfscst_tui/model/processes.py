"""Starts trainers that outlive the app, and finds and stops them again."""

import enum
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import BaseModel, Field

from tfscst.runs.folder import RunFolder
from tfscst.runs.status import RunStatus, read_status
from tfscst.support import files
from tfscst.support.importing import runs_around

# A trainer writes no status until TensorFlow has loaded. These two files cover that time.
LAUNCH = ".launch.json"
LAUNCH_LOG = ".launch.log"
_TRUST = "--trust-code"
_SECONDS_TO_EXIT = 5  # TensorFlow takes a moment after the last status


class Launch(BaseModel):
    """A request to train a run, and the process that carries it out."""

    arguments: list[str]
    """The command-line arguments of `fit`."""
    working_folder: str | None = None
    """Where the trainer looks for the user's modules and relative paths."""
    host: str = Field(default_factory=socket.gethostname)
    pid: int = 0
    queue_log: str | None = None
    """While the run waits for its turn, `pid` is its queue's, which holds this file open."""
    heartbeat_before: float | None = None
    """The last heartbeat of any earlier trainer. The launch is over once there is another."""
    stopped: bool = False


class Absence(enum.Enum):
    """The reason why `find_process` returned no process."""

    GONE = "it has ended, or its id is now another process's"
    UNKNOWN = "it is another machine's or another user's"


def read_launch(run: RunFolder) -> Launch | None:
    return run.read_if_intact(LAUNCH, Launch)


def record_launch(run: RunFolder, launch: Launch, pid: int, queue_log: Path | None = None) -> None:
    """Notes in the run's folder that the process `pid` has taken on the launch."""
    status = read_status(run)
    record = Launch(
        arguments=launch.arguments,
        working_folder=launch.working_folder or str(Path.cwd()),
        pid=pid,
        queue_log=str(queue_log) if queue_log else None,
        heartbeat_before=status.heartbeat if status else None,
    )
    files.write_json(run.path / LAUNCH, record.model_dump())


def find_process(record: RunStatus | Launch, held: Sequence[Path]) -> psutil.Process | Absence:
    """Returns the process that `record` names, or why there is none.

    Process ids are reused, so the process must have one of the files `held` open for writing.
    """
    if record.host != socket.gethostname() or record.pid <= 0:
        return Absence.UNKNOWN
    try:
        process = psutil.Process(record.pid)
        open_for_writing = {
            file.path for file in process.open_files() if getattr(file, "mode", "w") != "r"
        }
        is_holding = any(str(path.resolve()) in open_for_writing for path in held)
    except (psutil.NoSuchProcess, OverflowError, ValueError):
        return Absence.GONE
    except (psutil.AccessDenied, OSError):
        return Absence.UNKNOWN
    return process if is_holding else Absence.GONE


def find_trainer(run: RunFolder, record: RunStatus | Launch) -> psutil.Process | Absence:
    """Returns the run's trainer that `record` names, or why there is none."""
    return find_process(record, (run.lock_file, run.path / LAUNCH_LOG))


def live_trainer(run: RunFolder) -> psutil.Process | None:
    """Returns the process of this machine and user that trains the run, if there is one."""
    for record in (read_status(run), read_launch(run)):
        trainer = find_trainer(run, record) if record else None
        if isinstance(trainer, psutil.Process):
            return trainer
    return None


def start_trainer(run: RunFolder, launch: Launch) -> subprocess.Popen[bytes] | None:
    """Starts `fit` in its own session, out of reach of the terminal's hang-up and Ctrl-C.

    Returns None if the run is already being trained.
    """
    trainer = live_trainer(run)
    if trainer:
        status = read_status(run)
        if not status or status.pid != trainer.pid or status.state == "running":
            return None  # the key was pressed twice
        psutil.wait_procs([trainer], _SECONDS_TO_EXIT)
    run.path.mkdir(parents=True, exist_ok=True)
    run.stop_request.unlink(missing_ok=True)
    with (run.path / LAUNCH_LOG).open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "tfscst.fit", *launch.arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=launch.working_folder,
            start_new_session=True,
        )
    record_launch(run, launch, process.pid)
    return process


def resumption(run: RunFolder) -> Launch:
    """Returns the launch that resumes a run. One that was never initialized repeats its first."""
    launch = read_launch(run)
    arguments = [str(run.config_file.absolute()), "--run-dir", str(run.path.absolute())]
    if launch and not run.exists():
        arguments = [argument for argument in launch.arguments if argument != _TRUST]
    # The record may be a stranger's, and Python imports from its working folder.
    record = read_status(run) or launch
    folder = Path(record.working_folder or "") if record else Path()
    is_usable = folder.is_absolute() and folder.is_dir() and not runs_around(folder)
    return Launch(arguments=arguments, working_folder=str(folder) if is_usable else None)


def stop_trainer(run: RunFolder) -> bool:
    """Stops a run, or takes it off its queue. Returns False if it could only leave a stop file."""
    # A trainer that is still starting cannot record that it was stopped.
    launch = read_launch(run)
    if launch:
        files.write_json(run.path / LAUNCH, launch.model_dump() | {"stopped": True})
    trainer = live_trainer(run)
    if trainer:
        with suppress(psutil.Error):
            trainer.terminate()  # psutil checks again that the id was not reused
            return True
    run.stop_request.touch()
    return bool(launch and launch.queue_log)


def is_run(folder: Path) -> bool:
    """Returns whether a folder holds a run, or a launch that has not yet become one."""
    with suppress(OSError):
        return RunFolder(folder).exists() or (folder / LAUNCH).exists()
    return False
