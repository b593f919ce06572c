"""Resolves names of the form `RUN` or `RUN:STAGE` to a stage of a run, or to an ensemble."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tfscst.config.stages import Role, Stage
from tfscst.runs.folder import RunFolder
from tfscst.runs.state import StageResult
from tfscst.support.errors import InputError, some
from tfscst.support.terminal import log


class StageRef(NamedTuple):
    """One stage of one run. It stands for the weights of that stage's best epoch."""

    run: RunFolder
    stage: str

    def __str__(self) -> str:
        return f"{self.run.path}:{self.stage}"

    @property
    def result(self) -> StageResult:
        return self.run.results()[self.stage]

    @property
    def role(self) -> Role:
        return self.result.role

    @property
    def settings(self) -> Stage:
        return self.run.config().stages[self.stage]


def split_stage(name: str | Path) -> tuple[str, str | None]:
    """Splits `RUN:STAGE` into the run's path and the stage, which is None for a plain `RUN`."""
    path, _, stage = str(name).rpartition(":")
    return (str(name), None) if not path or Path(name).is_dir() else (path, stage or None)


def open_captioner(name: str | Path, stage: str | None = None) -> StageRef:
    """Opens a stage that can caption: the one in `name`, else `stage`, else the last that can."""
    path, named_stage = split_stage(name)
    run = RunFolder.open(path)
    return StageRef(run, run.captioning_stage(named_stage or stage))


def open_ensemble(names: Iterable[str | Path], stage: str | None) -> list[StageRef]:
    """Opens each member of an ensemble, and checks that they all have the same vocabulary."""
    first, *others = members = [open_captioner(name, stage) for name in names]
    words = first.run.words()
    for run, _ in others:
        if (other_words := run.words()) != words:
            unshared = sorted(set(other_words) ^ set(words))
            why = f"only one has {some(unshared)}" if unshared else "the words are in another order"
            raise InputError(
                f"{first.run.path} and {run.path} have different vocabularies ({why}), so they "
                "cannot form an ensemble. Train them on the same data and data.min_word_count."
            )
        if run.metadata().dataset != first.run.metadata().dataset:
            log.warning(f"{run.path} has other data or splits, so it may know the scored photos.")
    return members
