"""The report's scores with their bootstrap intervals: by stage, between stages and by group."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfscst.inference.report.evaluated import Evaluated
from tfscst.text.metrics.bleu import corpus_bleus
from tfscst.text.metrics.bootstrap import interval, interval_of_mean, resampled_means

_FEWEST_FOR_INTERVAL = 5
"""Resamples of fewer photos than this say nothing about the photos that were not scored."""


class Estimate(NamedTuple):
    """An unscaled score, and its 95% interval unless there are too few photos for one."""

    value: float
    interval: tuple[float, float] | None


Estimates = dict[str, Estimate]
"""CIDEr, BLEU-4 and ROUGE-L, by those names."""


class GroupScores(NamedTuple):
    """The scores of the photos that share a folder, or a value in a column."""

    name: str
    photos: int
    cider: Estimate
    """The mean CIDEr of the chosen stage."""
    ciders: dict[str, float]
    """The mean CIDEr of each stage."""
    confidence: float | None
    """The mean confidence of the chosen stage's captions."""
    unfamiliar: int | None
    """The number of photos that are unlike the training photos."""


def stage_estimates(
    evaluated: Evaluated,
) -> tuple[dict[str, Estimates], dict[tuple[str, str], Estimates]]:
    """Returns each stage's scores, and their paired gains from each stage to the next."""
    # [photos, stages, 12]: CIDEr, ROUGE-L and the counts for BLEU.
    parts = np.stack(list(map(np.column_stack, evaluated.scores_by_photo.values())), axis=1)
    # Row 0 is the split as it is, and the other rows are its resamples.
    sums = np.concatenate([parts.sum(axis=0)[None], len(parts) * resampled_means(parts)])
    by_stage = {
        stage.stage: {
            "CIDEr": sums[:, index, 0] / len(parts),
            "BLEU-4": corpus_bleus(sums[:, index, 2:])[:, -1],
            "ROUGE-L": sums[:, index, 1] / len(parts),
        }
        for index, stage in enumerate(evaluated.stages)
    }
    gains = {
        (earlier, later): {name: after[name] - before[name] for name in after}
        for (earlier, before), (later, after) in pairwise(by_stage.items())
    }

    def estimates(scores: dict[str, np.ndarray]) -> Estimates:
        has_interval = len(parts) >= _FEWEST_FOR_INTERVAL
        return {
            name: Estimate(float(values[0]), interval(values[1:]) if has_interval else None)
            for name, values in scores.items()
        }

    return (
        {stage: estimates(scores) for stage, scores in by_stage.items()},
        {stages: estimates(scores) for stages, scores in gains.items()},
    )


def group_scores(evaluated: Evaluated) -> list[GroupScores]:
    """Returns the scores of each group of photos, worst first. Ungrouped photos give none."""
    members = defaultdict(list)
    for index, name in enumerate(evaluated.group_names or ()):
        members[name].append(index)
    groups = (_group_scores(evaluated, name, indices) for name, indices in members.items())
    return sorted(groups, key=lambda group: (group.cider.value, group.name))


def _group_scores(evaluated: Evaluated, name: str, indices: list[int]) -> GroupScores:
    ciders = evaluated.ciders[evaluated.stage][indices]
    spread = interval_of_mean(ciders) if len(indices) >= _FEWEST_FOR_INTERVAL else None
    confidences, unfamiliar = evaluated.chosen.confidences, evaluated.unfamiliar
    return GroupScores(
        name,
        len(indices),
        Estimate(float(ciders.mean()), spread),
        {stage: float(values[indices].mean()) for stage, values in evaluated.ciders.items()},
        None if confidences is None else float(np.mean([confidences[i] for i in indices])),
        None if unfamiliar is None else sum(bool(unfamiliar[i]) for i in indices),
    )
