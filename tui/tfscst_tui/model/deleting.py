"""Deletes a run's folder, and nothing else."""

import os
import shutil
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from tfscst.support.errors import InputError
from tfscst_tui.model.processes import is_run
from tfscst_tui.model.run import Run
from tfscst_tui.model.watching import RunWatcher


def delete_run(run: Run) -> None:
    """Deletes a run that nothing trains. A link is removed, and what it leads to is kept.

    Raises:
        InputError: if the run is live, or holds another run or the working folder.
    """
    path = run.path.absolute()
    lock_file = run.folder.lock_file
    live_error = InputError(f"{run.name} is running or queued. Stop it first.")
    if not is_run(path):
        raise InputError(f"{run.name} is no longer a run.")
    if run.is_live or RunWatcher(path, run.name).read().is_live:  # it may have resumed since
        raise live_error
    if path.is_symlink():
        path.unlink()
        return
    if Path.cwd().is_relative_to(path.resolve()):
        raise InputError(f"The app was started inside {run.name}. Start it elsewhere.")
    for folder, _, _ in os.walk(path):
        if Path(folder) != path and is_run(Path(folder)):
            raise InputError(f"{run.name} holds another run, {folder}. Move that out first.")
    try:
        # Locking would empty the file that a link leads to.
        with nullcontext() if lock_file.is_symlink() else FileLock(lock_file, blocking=False):
            shutil.rmtree(path)
    except Timeout:
        raise live_error from None
