"""Saves and verifies checkpoints, and rebuilds a run's damaged results or weights from them."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tfscst.runs.arrays import Arrays, is_intact, read_arrays, write_arrays
from tfscst.runs.folder import RunFolder
from tfscst.runs.older_formats.folders import differs_from_checkpoint
from tfscst.runs.state import TrainingState
from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.terminal import log

_WEIGHTS = "weights.safetensors"
_BEST = "best.safetensors"  # the stage's best weights, if those are not the current ones
_OPTIMIZER = "optimizer.safetensors"
_STATE = "state.json"


class Checkpoint(NamedTuple):
    """A saved checkpoint: its folder, and the state of training when it was written."""

    folder: Path
    state: TrainingState

    def weights(self) -> Arrays:
        return read_arrays(self.folder / _WEIGHTS)

    def optimizer(self) -> Arrays:
        return read_arrays(self.folder / _OPTIMIZER)

    def publish(self, run: RunFolder) -> None:
        """Updates the run's best weights and results from this checkpoint. It is safe to repeat."""
        best = _file_of_best_weights(self.state)
        if best:
            with files.atomic(run.weights_file(str(self.state.stage))) as scratch:
                shutil.copyfile(self.folder / best, scratch)
                files.flush_to_disk(scratch)
        run.write_results(self.state.stages)

    def can_rebuild(self, run: RunFolder, path: Path) -> bool:
        """Returns whether `publish` writes this file of the run."""
        if path == run.results_file:
            return any(result.best_scores for result in self.state.stages.values())
        return path == run.weights_file(str(self.state.stage))


def save_checkpoint(
    run: RunFolder, state: TrainingState, weights: Arrays, optimizer: Arrays
) -> Checkpoint:
    """Writes the run's next checkpoint. Of the earlier ones, one is kept to fall back on."""
    earlier = _folders(run)
    number = int(earlier[-1].name) + 1 if earlier else 1
    folder = run.checkpoints / f"{number:06}"
    with files.atomic(folder) as scratch:
        scratch.mkdir()
        write_arrays(scratch / _WEIGHTS, weights)
        write_arrays(scratch / _OPTIMIZER, optimizer)
        if _file_of_best_weights(state) == _BEST:
            shutil.copyfile(run.weights_file(str(state.stage)), scratch / _BEST)
            files.flush_to_disk(scratch / _BEST)
        files.write_json(scratch / _STATE, {"digests": _digests(scratch), **state.model_dump()})
        files.flush_to_disk(scratch / _STATE)
    for old in earlier[:-1]:
        files.remove(old)
    return Checkpoint(folder, state)


def latest_checkpoint(run: RunFolder) -> Checkpoint | None:
    """Returns the checkpoint to resume from, or None if the run has not saved one yet.

    Newer, damaged checkpoints are renamed to `.damaged`. Raises `InputError` if the run has trained
    but no checkpoint is intact.
    """
    folders = _folders(run)
    checkpoint = _newest_intact(run)
    if checkpoint:
        for newer in folders[folders.index(checkpoint.folder) + 1 :]:
            log.warning(f"The checkpoint {newer} is damaged, so {checkpoint.folder.name} is used.")
            files.remove(newer.with_suffix(".damaged"))
            newer.rename(newer.with_suffix(".damaged"))
    elif folders or run.results():
        remedy = f"Start another run from its best weights: --set init_from={run.path}"
        raise InputError(f"{run.checkpoints} holds no whole checkpoint. {remedy}")
    return checkpoint


def open_repaired(path: str | Path) -> RunFolder:
    """Opens a run to be read. It is written to only if it is damaged."""
    run = RunFolder.open(path)
    damaged = _damaged_file(run)
    checkpoint = _newest_intact(run) if damaged else None
    if damaged and checkpoint and checkpoint.can_rebuild(run, damaged):
        try:
            with run.locked():
                repair(run, checkpoint)
        except InputError as error:
            raise InputError(
                f"{damaged} is missing or damaged, and cannot be rebuilt now. {error}"
            ) from None
    return run


def repair(run: RunFolder, checkpoint: Checkpoint) -> None:
    """Rebuilds whatever is damaged and the checkpoint holds. The caller holds the run's lock."""
    damaged = _damaged_file(run)
    if damaged and checkpoint.can_rebuild(run, damaged):
        fault = "damaged" if damaged.exists() else "missing"
        log.warning(f"{damaged} is {fault}, so it is rebuilt from {checkpoint.folder}.")
        with suppress(FileNotFoundError):
            damaged.replace(damaged.with_suffix(".damaged"))
        checkpoint.publish(run)


def _damaged_file(run: RunFolder) -> Path | None:
    """Checks the results and the last stage's weights. A checkpoint could rebuild no other file."""
    try:
        stage = list(run.results())[-1]
    except (InputError, IndexError):
        return run.results_file
    weights = run.weights_file(stage)
    if not is_intact(weights):
        return weights
    folders = _folders(run)
    if folders and differs_from_checkpoint(weights, stage, folders[-1] / _STATE):
        return weights
    return None


def _newest_intact(run: RunFolder) -> Checkpoint | None:
    """Returns the newest checkpoint that can be read, and whose files have the listed hashes."""
    for folder in reversed(_folders(run)):
        with suppress(InputError, OSError, KeyError, TypeError, ValueError):
            stored = files.read_json(folder / _STATE)
            if stored["digests"] == _digests(folder):
                return Checkpoint(folder, TrainingState.model_validate(stored))
    return None


def _file_of_best_weights(state: TrainingState) -> str | None:
    """Returns which file of this state's checkpoint holds the stage's best weights, if any."""
    result = state.stages[str(state.stage)]
    if result.best_epoch is None:
        return None
    return _WEIGHTS if result.best_epoch == result.epochs and not state.images_done else _BEST


def _folders(run: RunFolder) -> list[Path]:
    return sorted(path for path in run.checkpoints.glob("*") if path.name.isdecimal())


def _digests(folder: Path) -> dict[str, str]:
    return {path.name: files.file_digest(path) for path in folder.glob("[!.]*.safetensors")}
