"""Finds the stages that names of the form `RUN` or `RUN:STAGE` stand for, and describes them."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tfscst.config.stages import Role, Stage
from tfscst.runs.checkpoints import open_repaired
from tfscst.runs.contents import ImageScores
from tfscst.runs.folder import RunFolder
from tfscst.runs.state import StageResult
from tfscst.support.errors import InputError
from tfscst.support.files import natural_order, user_path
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

    def image_scores(self) -> ImageScores:
        return self.run.image_scores(self.stage, self.result.best_epoch or 0)


def split_stage(name: str | Path) -> tuple[str, str | None]:
    """Splits `RUN:STAGE` into the run's path and the stage, which is None for a plain `RUN`."""
    path, _, stage = str(name).rpartition(":")
    is_plain = not path or stage.startswith("//") or Path(name).is_dir()  # as in hf://OWNER/NAME
    return (str(name), None) if is_plain else (path, stage or None)


def open_stage(name: str | Path) -> StageRef:
    """Opens the stage that `init_from` starts from, which need not be able to caption."""
    path, stage = split_stage(name)
    run = open_repaired(path)
    return StageRef(run, run.trained_stage(stage))


def open_captioner(name: str | Path, stage: str | None = None) -> StageRef:
    """Opens a stage that can caption: the one in `name`, else `stage`, else the best that can."""
    path, named_stage = split_stage(name)
    run = open_repaired(path)
    return StageRef(run, run.captioning_stage(named_stage or stage))


def open_stages(names: Sequence[str | Path]) -> list[StageRef]:
    """Opens each `PATH:STAGE`, or all of a `PATH`'s stages that can caption.

    A run that is named must open. One that is found in a folder is left out with a warning if it
    does not, so that one broken run cannot hide the others.
    """
    stage_refs = []
    for name in names:
        path, stage = split_stage(name)
        folder = user_path(path)
        if not folder.is_dir() or RunFolder(folder).exists():
            stage_refs += _stages_of(path, stage)
            continue
        runs = list(_runs_under(folder, visited=set()))
        if not runs:
            raise InputError(
                f"{path} is not a run, and holds none: there is no run.json in it or below it. "
                "Give a folder made by fit, or one that holds such folders."
            )
        for run in runs:
            try:
                stage_refs += _stages_of(run, stage)
            except InputError as error:
                log.warning(f"{run} is left out. {error}")
    if not stage_refs:
        raise InputError("There is nothing to compare. Let fit finish an epoch that can caption.")
    return stage_refs


def _stages_of(path: str | Path, stage: str | None) -> list[StageRef]:
    """Returns a run's stages, having read every file that a comparison needs of them."""
    run = open_repaired(path)
    stages = [run.captioning_stage(stage)] if stage else run.captioning_stages()
    stage_refs = [StageRef(run, name) for name in stages]
    if not stage_refs:
        log.warning(f"{run.path} has no scores yet, and is left out.")
        return []
    run.config()
    run.words()
    for stage_ref in stage_refs:
        stage_ref.image_scores()
    return stage_refs


def _runs_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yields the runs at any depth, by name. Links are followed once, and hidden folders never."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        if RunFolder(folder).exists():
            yield folder
            return
        children = [path for path in folder.iterdir() if path.name[0] != "." and path.is_dir()]
    except OSError as error:
        log.warning(f"{folder} cannot be read ({error.strerror}), and is left out.")
        return
    for child in sorted(children, key=lambda child: natural_order(child.name)):
        yield from _runs_under(child, visited)


def signature(
    stages: Sequence[Stage] = (),
    beam: int | None = None,
    tokenizer: str = "ptb",
    decoding: str = "",
) -> str:
    """Returns one line that says how a score came about, so that papers can be compared.

    `stages` has one stage for each member of the model. With none, as for captions that came from
    a file, the training is shown as unknown. `decoding` is from `DecodingOptions.describe`.
    """
    fields: dict[str, object] = {"tokenizer": tokenizer, "score-eos": "no"}
    members = [stage.describe_training() for stage in stages] or [("?", "?", "?")]
    for index, name in enumerate(["reward", "reward-eos", "baseline"]):
        fields[name] = ",".join(dict.fromkeys(member[index] for member in members))
    fields["beam"] = beam or "?"
    if decoding:
        fields["decoding"] = decoding
    if len(stages) > 1:
        fields["ensemble"] = len(stages)
    fields["tfscst"] = version("tfscst")
    return "|".join(f"{name}={value}" for name, value in fields.items())


def validation_signature(stage_ref: StageRef) -> str:
    """Returns the signature of the scores of a stage's own validation."""
    stage = stage_ref.settings
    return signature([stage], stage.validation_beam, stage_ref.run.metadata().tokenizer)
