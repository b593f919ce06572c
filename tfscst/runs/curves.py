"""Learning curves with their spread over seeds, as in the SCST paper's figures 2 to 5."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfscst.runs.comparing import SeedGroup
from tfscst.runs.folder import read_records
from tfscst.runs.outputs import Output
from tfscst.runs.stage_refs import StageRef
from tfscst.support.errors import InputError
from tfscst.support.files import without_own_folders
from tfscst.support.terminal import printable

_FORMATS = ("png", "svg", "pdf")
_PANELS = {
    ("validation", "CIDEr"): "Validation CIDEr ×100",
    ("train", "reward"): "Reward of the samples",
    ("validation", "gradient_variance"): "Gradient variance",
    ("train", "entropy"): "Word-posterior entropy, nats",
}
_NUM_COLOURS = 10
_LINE_STYLES = ("-", "--", ":")

CurveKey = tuple[str, str]
"""A kind of record in `metrics.jsonl`, and one of its metrics."""
Curve = dict[int, float]
"""A metric's value by epoch."""


def draw_curves(groups: Sequence[SeedGroup], path: Path, overwrite: bool) -> None:
    """Saves a figure with a panel for each recorded metric, and a line for each group."""
    file_format = path.suffix[1:].lower()
    if file_format not in _FORMATS:
        raise InputError(f"--figure {path}: end the name in .{', .'.join(_FORMATS)}.")
    output = Output(path, "--figure", overwrite)
    output.check()
    curves = [[read_curves(ref, _PANELS) for ref in group.stage_refs] for group in groups]
    shown = [key for key in _PANELS if any(seed[key] for group in curves for seed in group)]
    columns = min(2, len(shown))
    rows = math.ceil(len(shown) / 2)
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
    mean = values.mean(axis=0)
    colour = f"C{index % _NUM_COLOURS}"
    line = _LINE_STYLES[index // _NUM_COLOURS % len(_LINE_STYLES)]
    panel.plot(epochs, mean, line, color=colour, marker="o", markersize=3)
    if len(seeds) > 1:
        spread = values.std(axis=0, ddof=1)
        panel.fill_between(epochs, mean - spread, mean + spread, color=colour, alpha=0.2, lw=0)


def read_curves(stage_ref: StageRef, keys: Collection[CurveKey]) -> dict[CurveKey, Curve]:
    """Returns a stage's mean values for each epoch, with CIDEr multiplied by 100.

    Epoch 0 holds the scores that the stage began with.
    """
    start: dict[str, Any] = {"kind": "validation", "epoch": 0}
    records = [start | (stage_ref.result.start_scores or {})]
    records += [each for each in read_records(stage_ref.run) if each["stage"] == stage_ref.stage]
    curves: dict[CurveKey, Curve] = {}
    for kind, metric in keys:
        by_epoch: dict[Any, list[float]] = defaultdict(list)
        for record in records:
            if record["kind"] == kind and metric in record:
                by_epoch[record["epoch"]].append(record[metric])
        scale = 100 if metric == "CIDEr" else 1
        curves[kind, metric] = {epoch: scale * fmean(each) for epoch, each in by_epoch.items()}
    return curves
