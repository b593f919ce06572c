"""A stage's best weights in a run: what a stage starts from, and what an ensemble is made of."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tfscst.config.stages import Role, Stage
from tfscst.runs.folder import RunFolder
from tfscst.runs.state import StageResult
from tfscst.support.errors import InputError, some
from tfscst.support.terminal import log


class StageRef(NamedTuple):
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
    """Reads `RUN` or `RUN:STAGE`."""
    path, _, stage = str(name).rpartition(":")
    return (str(name), None) if not path or Path(name).is_dir() else (path, stage or None)


def open_captioner(name: str | Path, stage: str | None = None) -> StageRef:
    """Opens `RUN:STAGE`, or `RUN` at `stage`, whose default is the last that can caption."""
    path, own = split_stage(name)
    run = RunFolder.open(path)
    return StageRef(run, run.captioning_stage(own or stage))


def open_ensemble(names: Iterable[str | Path], stage: str | None) -> list[StageRef]:
    first, *others = members = [open_captioner(name, stage) for name in names]
    words = first.run.words()
    for run, _ in others:
        if (theirs := run.words()) != words:
            unshared = sorted(set(theirs) ^ set(words))
            how = f"only one has {some(unshared)}" if unshared else "the words are in another order"
            raise InputError(
                f"{first.run.path} and {run.path} have different vocabularies ({how}), so they "
                "cannot form an ensemble. Train them on the same data and data.min_word_count."
            )
        if run.metadata().dataset != first.run.metadata().dataset:
            log.warning(f"{run.path} has other data or splits, so it may know the scored photos.")
    return members
