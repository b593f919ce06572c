"""Has several sides do the same work in turns, so that all meet the machine's changing speed."""

import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from worker import Work, Worker

TOLERANCE = 1e-4
_PAUSE = 0.2  # idle threads spin for a while, and would slow the other side


def compare(
    commands: Mapping[str, Sequence[str]],
    work: Work,
    turns: int,
    runs: int,
    tolerance: float = TOLERANCE,
    rated: Collection[str] = (),
) -> dict[str, Any]:
    """Returns each side's figures, and how far apart their logits are.

    Args:
        runs: steps in each turn.
        tolerance: how far apart the logits may be.
        rated: the sides that also time a large product in each turn, for their `rate`.
    """
    with ExitStack() as stack:
        workers = {
            side: stack.enter_context(closing(Worker(command, work)))
            for side, command in commands.items()
        }
        for worker in workers.values():
            worker.ask("memory")  # waits until it is loaded
        first = {side: worker.ask("run", 0)["seconds"] for side, worker in workers.items()}
        taken: dict[str, list[dict[str, float]]] = {side: [] for side in workers}
        rates: dict[str, list[float]] = {side: [] for side in rated}
        for turn in range(turns):
            for side, worker in workers.items():
                time.sleep(_PAUSE)
                taken[side] += [worker.ask("run", 1 + turn * runs + run) for run in range(runs)]
                if side in rates:
                    rates[side].append(worker.ask("rate"))
        figures: dict[str, Any] = {
            side: {
                "seconds": median(step["seconds"] for step in taken[side]),
                "mean_seconds": fmean(step["seconds"] for step in taken[side]),
                "first_seconds": first[side],
                "words": fmean(step["words"] for step in taken[side]),
                "peak_bytes": worker.ask("memory"),
            }
            for side, worker in workers.items()
        }
        for side, measured in rates.items():
            figures[side]["rate"] = median(measured)
        if work.task == "xe":
            figures["logit_difference"] = _difference(list(workers.values()), tolerance)
        return figures


def _difference(workers: list[Worker], tolerance: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path, logits = Path(folder, "logits.npy"), []
        for worker in workers:
            worker.ask("logits", str(path))
            logits.append(np.load(path))
    if not (difference := float(np.ptp(logits, axis=0).max())) <= tolerance:
        sys.exit(f"The sides' logits differ by {difference}, so their work is not the same.")
    return difference
