"""The page's numbers: scores with bootstrap intervals, changes, and the commonest captions."""

from collections import defaultdict
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tfscst.inference.report.evaluated import Evaluated, StageCaptions
from tfscst.text.metrics.ngrams import corpus_bleus
from tfscst.text.metrics.scorer import interval, interval_of_mean, resampled_means

_MIN_PHOTOS = 5
"""Resamples of fewer photos say nothing about other photos, so these get no interval."""
_MIN_CHANGE = 0.0005  # less would be shown as 0.0
_CAPTIONS_SHOWN = 10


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


class StageChanges(NamedTuple):
    """How each photo's CIDEr changed from one stage to the next."""

    earlier: StageCaptions
    later: StageCaptions
    gains: np.ndarray
    improved: list[int]
    """The indices of the photos that gained, from the one that gained most."""
    spoiled: list[int]
    """The indices of the photos that lost, from the one that lost most."""


class CommonCaption(NamedTuple):
    """A caption of the chosen stage, the number of photos that got it, and their mean CIDEr."""

    text: str
    photos: int
    cider: float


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
        has_interval = len(parts) >= _MIN_PHOTOS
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
    confidences = evaluated.chosen.confidences
    unfamiliar = evaluated.chosen.unfamiliar
    groups = []
    for name, indices in evaluated.photos_by_group.items():
        ciders = evaluated.ciders[evaluated.stage][indices]
        spread = interval_of_mean(ciders) if len(indices) >= _MIN_PHOTOS else None
        group = GroupScores(
            name=name,
            photos=len(indices),
            cider=Estimate(float(ciders.mean()), spread),
            ciders={stage: evaluated.mean_cider(indices, stage) for stage in evaluated.ciders},
            confidence=fmean(confidences[index] for index in indices) if confidences else None,
            unfamiliar=sum(unfamiliar[index] for index in indices) if unfamiliar else None,
        )
        groups.append(group)
    return groups


def find_changes(evaluated: Evaluated) -> StageChanges | None:
    """Compares the chosen stage with the one before it, or with the next if it is the first."""
    if len(evaluated.stages) < 2:
        return None
    position = max(1, [stage.stage for stage in evaluated.stages].index(evaluated.stage))
    earlier, later = evaluated.stages[position - 1 : position + 1]
    gains = evaluated.ciders[later.stage] - evaluated.ciders[earlier.stage]
    return StageChanges(earlier, later, gains, _highest_first(gains), _highest_first(-gains))


def _highest_first(changes: np.ndarray) -> list[int]:
    order = np.argsort(-changes, kind="stable")
    return order[changes[order] >= _MIN_CHANGE].tolist()


def commonest_captions(evaluated: Evaluated) -> list[CommonCaption]:
    """Returns the captions that the chosen stage gave most often, if more than once."""
    photos = defaultdict(list)
    for index, text in enumerate(evaluated.chosen.texts):
        photos[text].append(index)
    repeated = [
        CommonCaption(text, len(indices), evaluated.mean_cider(indices))
        for text, indices in photos.items()
        if len(indices) > 1
    ]
    return sorted(repeated, key=lambda caption: -caption.photos)[:_CAPTIONS_SHOWN]
