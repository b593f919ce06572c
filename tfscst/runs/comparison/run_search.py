"""Finds the stages that `compare`'s arguments name: of runs, or of folders that hold runs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tfscst.runs.folder import RunFolder
from tfscst.runs.repair import open_repaired
from tfscst.runs.stage_refs import StageRef, split_stage
from tfscst.support.errors import InputError
from tfscst.support.files import natural_order, user_path
from tfscst.support.terminal import log


def open_stages(names: Sequence[str | Path]) -> list[StageRef]:
    """Opens each `PATH:STAGE`, or all of a `PATH`'s stages that can caption.

    A run that is named must open. One that is found in a folder is left out with a warning if it
    does not, so that one broken run cannot hide the others.
    """
    stage_refs = []
    for name in names:
        path, stage = split_stage(name)
        if not (folder := user_path(path)).is_dir() or RunFolder(folder).exists():
            stage_refs += _stages_of(path, stage)
            continue
        if not (runs := list(_runs_under(folder, set()))):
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
    results = run.results()
    captioners = [name for name, result in results.items() if result.can_caption]
    if not (stages := [run.captioning_stage(stage)] if stage else captioners):
        log.warning(f"{run.path} has no scores yet, and is left out.")
        return []
    run.config()
    run.words()
    for name in stages:
        run.image_scores(name, results[name].best_epoch or 0)
    return [StageRef(run, name) for name in stages]


def _runs_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yields the runs at any depth, by name. Links are followed once, and hidden folders never."""
    if (real := folder.resolve()) in visited:
        return
    visited.add(real)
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
