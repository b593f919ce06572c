"""Rebuilds a run's results and best weights from its checkpoints, when they are lost or damaged."""

from contextlib import suppress
from pathlib import Path

from tfscst.runs.arrays import is_intact, is_of_format_1
from tfscst.runs.checkpoints import Checkpoint, find_intact_checkpoint, stored_digests
from tfscst.runs.folder import RunFolder
from tfscst.support.errors import InputError
from tfscst.support.files import file_digest
from tfscst.support.terminal import log


def open_repaired(path: str | Path) -> RunFolder:
    """Opens a run to be read. It is written to only if it is damaged."""
    run = RunFolder.open(path)
    if damaged := _damaged_files(run):
        checkpoint = find_intact_checkpoint(run)
        if checkpoint and (rebuilt := _rebuilt_by(checkpoint, run, damaged)):
            try:
                with run.locked():
                    repair(run, checkpoint)
            except InputError as error:
                raise InputError(
                    f"{rebuilt[0]} is missing or damaged, and cannot be rebuilt now. {error}"
                ) from None
    return run


def repair(run: RunFolder, checkpoint: Checkpoint) -> None:
    """Rebuilds whatever is damaged and the checkpoint holds. The caller holds the run's lock."""
    if rebuilt := _rebuilt_by(checkpoint, run, _damaged_files(run)):
        for path in rebuilt:
            state = "damaged" if path.exists() else "missing"
            log.warning(f"{path} is {state}, so it is rebuilt from {checkpoint.folder}.")
            with suppress(FileNotFoundError):
                path.replace(path.with_suffix(".damaged"))
        checkpoint.publish(run)


def _damaged_files(run: RunFolder) -> list[Path]:
    """Returns the results' file or the last stage's weights, if one is missing or damaged.

    No other file is checked, because a checkpoint could not rebuild it.
    """
    try:
        stages = list(run.results())
    except InputError:
        stages = []
    if not stages:
        return [run.results_file]
    weights = run.weights_file(stages[-1])
    if not is_intact(weights):
        return [weights]
    # Weights of format 1 have no hash of their own, but they are a copy of a checkpoint's.
    known = stored_digests(run, stages[-1]) if is_of_format_1(weights) else set()
    return [weights] if known and file_digest(weights) not in known else []


def _rebuilt_by(checkpoint: Checkpoint, run: RunFolder, damaged: list[Path]) -> list[Path]:
    """Returns those of the damaged files that publishing the checkpoint writes."""
    state = checkpoint.state
    held = [run.weights_file(str(state.stage))]
    if any(result.best_scores for result in state.stages.values()):
        held.append(run.results_file)
    return [path for path in damaged if path in held]
