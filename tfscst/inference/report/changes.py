"""Finds the photos whose captions a later stage improved and spoiled most."""

from typing import NamedTuple

import numpy as np

from tfscst.inference.report.evaluated import Evaluated, StageCaptions

_SMALLEST_CHANGE = 0.0005  # less would be shown as 0.0


class Changes(NamedTuple):
    """How each photo's CIDEr changed from one stage to the next."""

    earlier: StageCaptions
    later: StageCaptions
    gains: np.ndarray
    improved: list[int]
    """The indices of the photos that gained, from the one that gained most."""
    spoiled: list[int]
    """The indices of the photos that lost, from the one that lost most."""


def find_changes(evaluated: Evaluated) -> Changes | None:
    """Compares the chosen stage with the one before it, or with the next if it is the first."""
    if len(evaluated.stages) < 2:
        return None
    position = max(1, [stage.stage for stage in evaluated.stages].index(evaluated.stage))
    earlier, later = evaluated.stages[position - 1 : position + 1]
    gains = evaluated.ciders[later.stage] - evaluated.ciders[earlier.stage]
    return Changes(earlier, later, gains, _highest_first(gains), _highest_first(-gains))


def _highest_first(changes: np.ndarray) -> list[int]:
    order = np.argsort(-changes, kind="stable")
    return order[changes[order] >= _SMALLEST_CHANGE].tolist()
