"""Chooses the charts that a run's records can fill, and computes the points of their lines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfscst_tui.model.tail import Key, MetricsTail, Series


class Measure(NamedTuple):
    """One line of a chart: its label, the metric that it plots, and a factor for its values."""

    label: str
    key: Key
    scale: float = 1


class Chart(NamedTuple):
    title: str
    measures: Sequence[Measure]


def _trained(label: str, key: str) -> Measure:
    return Measure(label, ("train", key))


def _validated(label: str, key: str, scale: float = 1) -> Measure:
    return Measure(label, ("validation", key), scale)


_OTHER_SCORES = {"BLEU-4": "Bleu_4", "ROUGE-L": "ROUGE_L", "METEOR": "METEOR"}
_CHARTS = (
    Chart("Validation", [_validated("CIDEr", "CIDEr", 100)]),
    Chart("Loss", [_trained("training", "loss"), _validated("validation", "loss")]),
    Chart("Reward", [_trained("sample", "reward"), _trained("baseline", "baseline_reward")]),
    Chart("Validation", [_validated(label, key, 100) for label, key in _OTHER_SCORES.items()]),
    Chart(
        "State loss", [_trained("training", "state_loss"), _validated("validation", "state_loss")]
    ),
    Chart("Speed", [Measure("ms a step", ("train", "seconds_per_step"), 1000)]),
    Chart("Policy gradient", [_trained("surrogate loss", "surrogate")]),
    Chart("Length", [_trained("words", "length")]),
    Chart("Entropy", [_trained("nats", "entropy")]),
    Chart("KL from the start", [_trained("nats a caption", "kl")]),
    Chart("Gradient", [_validated("variance", "gradient_variance")]),
)


def charts_of(tails: Sequence[MetricsTail]) -> list[Chart]:
    """Returns the charts for which any of the runs has values.

    When runs are overlaid, each measure gets its own chart, so that a colour always means a run.
    """
    charts = []
    for title, measures in _CHARTS:
        present = [
            measure for measure in measures if any(measure.key in tail.series for tail in tails)
        ]
        groups = [[measure] for measure in present] if len(tails) > 1 else [present]
        charts += [Chart(title, group) for group in groups if group]
    return charts


def points(series: Series, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns a series' steps and values, averaged over neighbours down to `most` points."""
    steps, values = np.array(series.steps), np.array(series.values)
    if len(steps) <= most:
        return steps, values
    starts = np.linspace(0, len(steps), most, endpoint=False).astype(int)
    sizes = np.diff(starts, append=len(steps))
    return np.add.reduceat(steps, starts) / sizes, np.add.reduceat(values, starts) / sizes
