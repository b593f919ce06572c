"""Trains runs one after another, from a process that outlives the app.

Run as a module, this is that process. It trains only the runs that the app names to it, so a run
that was copied into the folder never starts by itself.
"""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from tfscst.runs.folder import RunFolder
from tfscst_tui.model.processes import Launch, read_launch, record_launch, start_trainer


def enqueue(launches: Mapping[Path, Launch], runs_folder: Path) -> None:
    """Queues runs, by their folders. They wait for any earlier queue of this machine there."""
    runs_folder.mkdir(parents=True, exist_ok=True)
    log = runs_folder.absolute() / f".queue-{socket.gethostname()}.log"
    with log.open("ab") as output:
        queue = subprocess.Popen(
            [sys.executable, "-m", __name__, log.with_suffix(".lock")],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    assert queue.stdin
    with queue.stdin:  # the queue begins when this closes, by when every run names it
        for path, launch in launches.items():
            record_launch(RunFolder(path), launch, queue.pid, log)
            queue.stdin.write(json.dumps(str(path)).encode() + b"\n")


def _train_in_turn(runs: list[RunFolder], lock: str) -> None:
    with FileLock(lock):
        for run in runs:
            launch = read_launch(run)  # it may have been stopped, deleted or started meanwhile
            if launch and launch.pid == os.getpid() and not launch.stopped:
                try:
                    trainer = start_trainer(run, launch)
                    if trainer:
                        trainer.wait()
                except OSError as error:
                    print(f"{run.path} cannot start: {error}", flush=True)


if __name__ == "__main__":
    _train_in_turn([RunFolder(json.loads(line)) for line in sys.stdin], sys.argv[1])
