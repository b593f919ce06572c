"""Saves checkpoints atomically, and verifies them on loading."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tfscst.runs.arrays import Arrays, read_arrays, write_arrays
from tfscst.runs.folder import RunFolder
from tfscst.runs.state import TrainingState
from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.terminal import log

_WEIGHTS, _OPTIMIZER, _STATE = "weights.safetensors", "optimizer.safetensors", "state.json"
_BEST = "best.safetensors"  # the stage's best weights, if those are not the current ones
_KEPT = 2  # the newest, and one to fall back on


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
        stage = str(self.state.stage)
        if self.state.stages[stage].best_epoch is not None:
            best = _WEIGHTS if _is_at_its_best(self.state) else _BEST
            with files.atomic(run.weights_file(stage)) as scratch:
                shutil.copyfile(self.folder / best, scratch)
                files.flush_to_disk(scratch)
        run.write_results(self.state.stages)


def save_checkpoint(
    run: RunFolder, state: TrainingState, weights: Arrays, optimizer: Arrays
) -> Checkpoint:
    """Writes the run's next checkpoint, and deletes all but the newest two."""
    earlier = _folders(run)
    folder = run.checkpoints / f"{int(earlier[-1].name) + 1 if earlier else 1:06}"
    with files.atomic(folder) as scratch:
        scratch.mkdir()
        write_arrays(scratch / _WEIGHTS, weights)
        write_arrays(scratch / _OPTIMIZER, optimizer)
        stage = str(state.stage)
        if state.stages[stage].best_epoch is not None and not _is_at_its_best(state):
            shutil.copyfile(run.weights_file(stage), scratch / _BEST)
            files.flush_to_disk(scratch / _BEST)
        digests = _digests(scratch)
        files.write_json(scratch / _STATE, {"digests": digests, **state.model_dump()})
        files.flush_to_disk(scratch / _STATE)
    for old in [*earlier, folder][:-_KEPT]:
        files.remove(old)
    return Checkpoint(folder, state)


def latest_checkpoint(run: RunFolder) -> Checkpoint | None:
    """Returns the checkpoint to resume from, or None if the run has not saved one yet.

    Newer, damaged checkpoints are renamed to `.damaged`. Raises `InputError` if the run has trained
    but no checkpoint is intact.
    """
    folders = _folders(run)
    if checkpoint := find_intact_checkpoint(run):
        for newer in folders[folders.index(checkpoint.folder) + 1 :]:
            log.warning(f"The checkpoint {newer} is damaged, so {checkpoint.folder.name} is used.")
            files.remove(newer.with_suffix(".damaged"))
            newer.rename(newer.with_suffix(".damaged"))
    elif folders or run.results():
        remedy = f"Start another run from its best weights: --set init_from={run.path}"
        raise InputError(f"{run.checkpoints} holds no whole checkpoint. {remedy}")
    return checkpoint


def find_intact_checkpoint(run: RunFolder) -> Checkpoint | None:
    """Returns the newest checkpoint that is not damaged, if there is one. It changes no file."""
    for folder in reversed(_folders(run)):
        if state := _verified_state(folder):
            return Checkpoint(folder, state)
    return None


def stored_digests(run: RunFolder, stage: str) -> set[str]:
    """Returns the hashes that the newest checkpoint lists for its files, if it is of this stage."""
    with suppress(InputError, IndexError, KeyError, TypeError, AttributeError):
        stored = files.read_json(_folders(run)[-1] / _STATE)
        if list(stored["stages"])[-1] == stage:
            return set(stored["digests"].values())
    return set()


def _folders(run: RunFolder) -> list[Path]:
    return sorted(path for path in run.checkpoints.glob("*") if path.name.isdecimal())


def _is_at_its_best(state: TrainingState) -> bool:
    """Returns whether the current weights are those of the stage's best epoch."""
    result = state.stages[str(state.stage)]
    return result.best_epoch == result.epochs and not state.images_done


def _digests(folder: Path) -> dict[str, str]:
    return {path.name: files.file_digest(path) for path in folder.glob("[!.]*.safetensors")}


def _verified_state(folder: Path) -> TrainingState | None:
    """Returns a checkpoint's state, or None if it is unreadable or its files' hashes differ."""
    try:
        stored = files.read_json(folder / _STATE)
        is_intact = stored["digests"] == _digests(folder)
        return TrainingState.model_validate(stored) if is_intact else None
    except (InputError, OSError, KeyError, TypeError, ValueError):
        return None
