"""Resolves names of the form `RUN` or `RUN:STAGE` to a stage of a run."""

from pathlib import Path
from typing import NamedTuple

from tfscst.config.stages import Role, Stage
from tfscst.runs.folder import RunFolder
from tfscst.runs.repair import open_repaired
from tfscst.runs.state import StageResult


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
    is_plain = not path or stage.startswith("//") or Path(name).is_dir()  # as in hf://OWNER/NAME
    return (str(name), None) if is_plain else (path, stage or None)


def open_captioner(name: str | Path, stage: str | None = None) -> StageRef:
    """Opens a stage that can caption: the one in `name`, else `stage`, else the best that can."""
    path, named_stage = split_stage(name)
    run = open_repaired(path)
    return StageRef(run, run.captioning_stage(named_stage or stage))
