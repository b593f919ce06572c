"""Learning curves with their spread over seeds, as in the SCST paper's figures 2 to 5."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfscst.runs.comparison.scores import Group
from tfscst.runs.metrics import read_records
from tfscst.runs.outputs import Output
from tfscst.runs.stage_refs import StageRef
from tfscst.support.errors import InputError
from tfscst.support.privacy import without_own_folders
from tfscst.support.terminal import printable

_FORMATS = ("png", "svg", "pdf")
_PANELS = {
    ("validation", "CIDEr"): "Validation CIDEr ×100",
    ("train", "reward"): "Reward of the samples",
    ("validation", "gradient_variance"): "Gradient variance",
    ("train", "entropy"): "Word-posterior entropy, nats",
}
_COLOURS, _LINES = 10, ("-", "--", ":")

CurveKey = tuple[str, str]
"""A kind of record in `metrics.jsonl`, and one of its metrics."""
Curve = dict[int, float]
"""A metric's value by epoch."""


def draw_curves(groups: Sequence[Group], path: Path, overwrite: bool = False) -> None:
    """Saves a figure with a panel for each recorded metric, and a line for each group."""
    if (file_format := path.suffix[1:].lower()) not in _FORMATS:
        raise InputError(f"--figure {path}: end the name in .{', .'.join(_FORMATS)}.")
    output = Output(path, "--figure", overwrite)
    output.check()
    curves = [[read_curves(ref, _PANELS) for ref in group.stage_refs] for group in groups]
    shown = [key for key in _PANELS if any(seed[key] for group in curves for seed in group)]
    columns, rows = min(2, len(shown)), -(-len(shown) // 2)
    figure = Figure((5.5 * columns, 3.6 * rows + 0.25 * len(groups)), layout="constrained")
    for position, key in enumerate(shown, start=1):
        panel = figure.add_subplot(rows, columns, position, title=_PANELS[key])
        for index, seeds in enumerate(curves):
            _plot(panel, [seed[key] for seed in seeds], index)
        panel.set(xlabel="Epoch of the stage", yscale="log" if "variance" in key[1] else "linear")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.grid(alpha=0.3)
    labels = map(printable, without_own_folders([Path(group.label) for group in groups]))
    legend = figure.legend(
        figure.axes[0].lines, list(labels), loc="outside lower center", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    with output.replacing() as scratch:
        figure.savefig(scratch, format=file_format, dpi=110)


def _plot(panel: Axes, seeds: Sequence[Curve], index: int) -> None:
    """Draws the seeds' mean ± standard deviation, over the epochs that every seed has."""
    epochs = sorted(set(seeds[0]).intersection(*seeds))
    values = np.array([[seed[epoch] for epoch in epochs] for seed in seeds])
    mean, colour = values.mean(axis=0), f"C{index % _COLOURS}"
    line = _LINES[index // _COLOURS % len(_LINES)]
    panel.plot(epochs, mean, line, color=colour, marker="o", markersize=3)
    if len(seeds) > 1:
        spread = values.std(axis=0, ddof=1)
        panel.fill_between(epochs, mean - spread, mean + spread, color=colour, alpha=0.2, lw=0)


def read_curves(stage_ref: StageRef, keys: Collection[CurveKey]) -> dict[CurveKey, Curve]:
    """Returns a stage's mean values for each epoch, with CIDEr multiplied by 100.

    Epoch 0 holds the scores that the stage began with.
    """
    values = defaultdict(list)
    start = {"kind": "validation", "stage": stage_ref.stage, "epoch": 0}
    for record in [start | (stage_ref.result.start_scores or {}), *read_records(stage_ref.run)]:
        for kind, name in keys:
            if (record["stage"], record["kind"]) == (stage_ref.stage, kind) and name in record:
                values[(kind, name), record["epoch"]].append(record[name])
    curves: dict[CurveKey, Curve] = {key: {} for key in keys}
    for (key, epoch), epoch_values in values.items():
        curves[key][epoch] = fmean(epoch_values) * (100 if key[1] == "CIDEr" else 1)
    return curves
