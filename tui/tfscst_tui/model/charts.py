"""Chooses the charts that runs' records can fill, and computes their lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfscst_tui.model.run import Run, StageEpoch
from tfscst_tui.model.tail import MetricsTail


class Measure(NamedTuple):
    """A metric of the records of one `kind`, its label, and a factor for its values."""

    label: str
    kind: str
    key: str
    scale: float = 1


def _validated(label: str, key: str, scale: float = 1) -> Measure:
    return Measure(label, "validation", key, scale)


def _trained(label: str, key: str, scale: float = 1) -> Measure:
    return Measure(label, "train", key, scale)


# Overlays draw only a chart's first measure, so that a colour always means a run.
_CHARTS = {
    "CIDEr ×100": [_validated("val", "CIDEr", 100)],
    "Loss": [_validated("val", "loss"), _trained("train", "loss")],
    "Reward ×100": [
        _trained("sample", "reward", 100),
        _trained("baseline", "baseline_reward", 100),
    ],
    "Reward spread ×100": [_trained("an image's SD", "reward_spread", 100)],
    "Scores ×100": [_validated("BLEU-4", "Bleu_4", 100), _validated("ROUGE-L", "ROUGE_L", 100)],
    "METEOR ×100": [_validated("val", "METEOR", 100)],
    "State loss": [_validated("val", "state_loss"), _trained("train", "state_loss")],
    "Entropy": [_trained("nats", "entropy")],
    "No advantage": [_trained("% of samples", "zero_advantage", 100)],
    "KL from the start": [_trained("nats", "kl")],
    "Gradient": [_validated("variance", "gradient_variance")],
    "Length": [_trained("words", "length")],
    "Speed": [_trained("ms a step", "seconds_per_step", 1000)],
    "Policy gradient": [_trained("surrogate loss", "surrogate")],
}


class View(NamedTuple):
    """How the charts are drawn."""

    stage: str | None = None
    """The one stage that is shown, from its own start, or None for all."""
    by_epoch: bool = True
    """Whether the x axis counts epochs, and not steps."""
    smoothing: int = 1
    """The number of training records that each drawn point averages."""


class Point(NamedTuple):
    """One record's exact value, and where it lies."""

    x: float
    value: float
    epoch: StageEpoch
    step: int


@dataclass(eq=False)
class Stretch:
    """The part of a line within one stage. Its arrays have an entry for each record."""

    stage: str
    x: np.ndarray
    values: np.ndarray
    smoothed: np.ndarray
    epochs: np.ndarray
    steps: np.ndarray

    def point(self, index: int) -> Point:
        epoch = StageEpoch(self.stage, int(self.epochs[index]))
        return Point(float(self.x[index]), float(self.values[index]), epoch, int(self.steps[index]))


@dataclass(eq=False)
class Line:
    """One measure of one run. `colour` is its place among the runs, or else among the measures."""

    run: Run
    measure: Measure
    colour: int
    stretches: list[Stretch]

    def kept_points(self) -> list[Point]:
        """Returns the point of each stage's kept epoch, if this is a validation measure."""
        points = []
        for stretch in self.stretches:
            result = self.run.results.get(stretch.stage)
            if result and self.measure.kind == "validation":
                indices = np.flatnonzero(stretch.epochs == result.best_epoch)
                points += [stretch.point(int(index)) for index in indices]
        return points

    def point_at(self, cursor: float | None) -> Point | None:
        """Returns the point nearest the cursor, or None if the line does not reach it.

        Without a cursor, it returns the kept epoch's point, or else the latest.
        """
        if cursor is None:
            return next(reversed(self.kept_points()), self.stretches[-1].point(-1))
        if not self.stretches[0].x[0] <= cursor <= self.stretches[-1].x[-1]:
            return None
        nearest = (each.point(int(np.abs(each.x - cursor).argmin())) for each in self.stretches)
        return min(nearest, key=lambda point: abs(point.x - cursor))


@dataclass(eq=False)
class Chart:
    title: str
    lines: list[Line]
    boundaries: list[float]
    """Where the later stages begin, if all the runs agree on that."""
    is_overlay: bool

    def xs(self) -> np.ndarray:
        """Returns every x at which a line has a point, in order."""
        return np.unique(np.concatenate([part.x for line in self.lines for part in line.stretches]))

    def moved(self, cursor: float | None, direction: int, min_distance: float) -> float:
        """Returns the next point's x, to the left or right, that is over `min_distance` away."""
        if cursor is None:
            start = self.lines[0].point_at(None)
            return start.x if start else 0
        xs = self.xs()
        beyond = xs[(xs - cursor) * direction > min_distance][::direction]
        return float(beyond[0] if len(beyond) else xs[::direction][-1])


def charts_of(runs: Sequence[Run], tails: Sequence[MetricsTail], view: View) -> list[Chart]:
    """Returns the charts for which any of the runs has values."""
    is_overlay = len(runs) > 1
    starts = [
        _x_of_steps(tail, np.array([*tail.stage_starts.values()][1:]), view) for tail in tails
    ]
    longest = max(starts, key=len)
    agree = all(np.array_equal(each, longest[: len(each)]) for each in starts)
    charts = []
    for title, measures in _CHARTS.items():
        sources = [
            (run, tail, measure)
            for run, tail in zip(runs, tails, strict=True)
            for measure in (measures[:1] if is_overlay else measures)
        ]
        lines = []
        for colour, (run, tail, measure) in enumerate(sources):
            stretches = list(_stretches(run, tail, measure, view))
            if stretches:
                lines.append(Line(run, measure, colour, stretches))
        if lines:
            boundaries = longest.tolist() if agree and not view.stage else []
            charts.append(Chart(title, lines, boundaries, is_overlay))
    return charts


def _stretches(run: Run, tail: MetricsTail, measure: Measure, view: View) -> Iterator[Stretch]:
    for stage, series in tail.series.get((measure.kind, measure.key), {}).items():
        values = np.array(series.values) * measure.scale
        if (
            view.stage in (None, stage)
            and len(values)
            and _is_informative(run, stage, measure, values)
        ):
            steps = np.array(series.steps)
            smoothed = _moving_average(values, view.smoothing if measure.kind == "train" else 1)
            epochs = np.array(series.epochs)
            yield Stretch(stage, _x_of_steps(tail, steps, view), values, smoothed, epochs, steps)


def _is_informative(run: Run, stage: str, measure: Measure, values: np.ndarray) -> bool:
    """Returns False for a measure that the stage's settings fix, whatever the model learns."""
    if measure.key == "baseline_reward":  # leave-one-out's mean is that of the rewards
        return not (run.baseline(stage) or "").startswith(("leave_one_out", "none"))
    return measure.key != "reward_spread" or bool(values.any())  # one sample has no spread


def _x_of_steps(tail: MetricsTail, steps: np.ndarray, view: View) -> np.ndarray:
    """Returns the steps' places on the x axis, whose origin is the start of what is shown."""
    steps = np.append(steps, tail.stage_starts.get(view.stage or "", 0))
    if view.by_epoch:
        ends = [0, *tail.epoch_ends]
        # The epoch that is under way is taken to be as long as the one before, or longer if it is.
        ends.append(max(2 * ends[-1] - ends[max(0, len(ends) - 2)], tail.last_step))
        steps = np.interp(steps, ends, range(len(ends)))
    return np.round(steps[:-1] - steps[-1], 6)


def _moving_average(values: np.ndarray, window: int) -> np.ndarray:
    """Averages each value with its neighbours. The window narrows at the ends, to stay centred."""
    if window <= 1:
        return values
    places = np.arange(len(values))
    reach = np.minimum(window // 2, np.minimum(places, places[::-1]))
    sums = np.concatenate([[0], np.cumsum(values)])
    return (sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1)
