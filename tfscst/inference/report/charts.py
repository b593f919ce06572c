"""Lays out a run's learning curves, with its stages end to end, for the page to draw."""

from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from tfscst.inference.report.evaluated import Evaluated
from tfscst.runs.comparison.curves import Curve, read_curves
from tfscst.runs.stage_refs import StageRef

_TITLES = {
    ("validation", "CIDEr"): "Validation CIDEr ×100",
    ("validation", "loss"): "Validation loss",
    ("train", "reward"): "Reward of the samples",
    ("train", "entropy"): "Entropy of the samples, nats",
}


class Point(NamedTuple):
    """One epoch's value, and its place as shares of the chart's width and height."""

    x: float
    y: float
    epoch: int
    """Counted within the stage."""
    value: float
    is_kept: bool
    """Whether the stage's best weights are this epoch's."""


class Chart(NamedTuple):
    """One metric's line for each stage that recorded it. Ticks map labels to places."""

    title: str
    lines: dict[str, list[Point]]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


def learning_charts(evaluated: Evaluated) -> list[Chart]:
    """Returns a chart for each metric that the run recorded. A model without records has none."""
    if not (run := evaluated.run) or not run.metrics_file.exists():
        return []
    results = run.results()
    stages = [StageRef(run, stage.stage) for stage in evaluated.stages if stage.stage in results]
    curves = {stage: read_curves(stage, _TITLES) for stage in stages}
    return [
        _chart(title, {stage: curves[stage][key] for stage in stages})
        for key, title in _TITLES.items()
        if any(curves[stage][key] for stage in stages)
    ]


def _chart(title: str, curves: dict[StageRef, Curve]) -> Chart:
    """Places the stages' curves end to end, on axes with round ticks."""
    values = [value for curve in curves.values() for value in curve.values()]
    locator = MaxNLocator(4, steps=[1, 2, 5, 10])
    levels = locator.tick_values(*locator.nonsingular(min(values), max(values)))
    bottom, height = levels[0], levels[-1] - levels[0]
    # An epoch that is under way has training records, but is not yet counted in the results.
    lengths = {stage: max(stage.result.epochs, 0, *curve) for stage, curve in curves.items()}
    width, start, lines = max(1, sum(lengths.values())), 0, {}
    for stage, curve in curves.items():
        kept = stage.result.best_epoch
        lines[stage.stage] = [
            Point((start + epoch) / width, (value - bottom) / height, epoch, value, epoch == kept)
            for epoch, value in sorted(curve.items())
        ]
        start += lengths[stage]
    epochs = MaxNLocator(6, steps=[1, 2, 5, 10], integer=True).tick_values(0, width)
    x_ticks = {f"{epoch:g}": epoch / width for epoch in epochs if epoch <= width}
    y_ticks = {f"{level:.5g}": (level - bottom) / height for level in levels}
    return Chart(title, lines, x_ticks, y_ticks)
