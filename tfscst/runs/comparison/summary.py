"""The result of a comparison, as `compare --json` prints it and as the terminal app reads it."""

import json
from typing import Any, TypedDict

from tfscst.runs.state import Scores


class StageSummary(TypedDict):
    """One stage of one run, with the validation scores of its best epoch."""

    run: str
    stage: str
    seed: int
    epochs: int
    best_epoch: int | None
    scores: Scores
    signature: str


class GroupSummary(TypedDict):
    """The same stage of runs that differ only in their seeds."""

    group: str
    """The group's label, such as `runs/fc-*:scst`."""
    runs: list[str]
    seeds: list[int]
    mean: Scores
    deviation: Scores | None
    """The standard deviation over the seeds. It is None for a single run."""
    signature: str


class Difference(TypedDict):
    """The score of `group` minus that of `against`, with a 95% interval by a paired bootstrap."""

    group: str
    against: str
    metric: str
    difference: float
    interval: list[float]
    images: int


class ComparisonSummary(TypedDict):
    runs: list[StageSummary]
    groups: list[GroupSummary]
    differences: list[Difference]
    """Each group against the reference group, if both have the same validation images."""
    gains: list[Difference]
    """Each group against the stage before it."""
    settings: dict[str, dict[str, Any]]
    """The values of the settings that differ, by dotted key and then by run."""


def difference_cells(difference: Difference) -> list[str]:
    """Returns the table cells of a difference and its interval, multiplied by 100."""
    interval = " to ".join(f"{100 * end:+.1f}" for end in difference["interval"])
    return [f"{100 * difference['difference']:+.1f}", interval]


def setting_text(value: Any) -> str:
    """Writes a setting's value as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
