"""Writes the page of `evaluate --report`: one HTML file that holds its charts and thumbnails."""

import base64
import io
import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from tfscst.data.pixels.photo import Unreadable
from tfscst.data.pixels.pictures import thumbnail
from tfscst.inference.pages import render
from tfscst.inference.report import estimates
from tfscst.inference.report.evaluated import Evaluated
from tfscst.runs.curves import Curve, read_curves
from tfscst.runs.stage_refs import StageRef
from tfscst.support import files
from tfscst.support.errors import short_list
from tfscst.support.terminal import comparison_with_people, log, progress

_PHOTOS_AT_ONCE = 100
_CHANGES_SHOWN = 5
_MAX_THUMBNAILS = 10_000
_MAX_THUMBNAIL_SIDE = 1024
_THUMBNAIL_PIXELS = 1_000 * 400**2  # for them all, so they shrink as they grow in number
_CHART_TITLES = {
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


def write_report(evaluated: Evaluated, path: Path) -> None:
    """Writes the page atomically. A photo that cannot be shown still has its captions there."""
    scores, gains = estimates.stage_estimates(evaluated)
    changes = estimates.find_changes(evaluated)
    pictured = evaluated.worst_first[:_MAX_THUMBNAILS]
    if changes:
        pictured += changes.improved[:_CHANGES_SHOWN] + changes.spoiled[:_CHANGES_SHOWN]
    page = render(
        "report/page.html",
        evaluated=evaluated,
        stage_scores=scores,
        stage_gains=gains,
        for_scale=comparison_with_people(evaluated.scores),
        groups=estimates.group_scores(evaluated),
        changes=changes,
        commonest=estimates.commonest_captions(evaluated),
        charts=learning_charts(evaluated),
        stage_notes=_stage_notes(evaluated),
        thumbnails=_thumbnails(evaluated, pictured),
        photos_at_once=_PHOTOS_AT_ONCE,
        changes_shown=_CHANGES_SHOWN,
        most_thumbnails=_MAX_THUMBNAILS,
    )
    files.write_text(path, page)


def _stage_notes(evaluated: Evaluated) -> dict[str, str]:
    """Returns what each stage did, as far as the model's settings say."""
    stages = evaluated.run.config().stages if evaluated.run else {}
    notes = {"untrained": "is the model as it was published"}
    for name, settings in stages.items():
        notes[name] = "learnt to copy the training captions, by cross-entropy"
        if settings.reward_names:
            rewards = " and ".join(settings.reward_names)
            notes[name] = f"practised on its own captions, with {rewards} as the reward"
    return {each.stage: notes[each.stage] for each in evaluated.stages if each.stage in notes}


def _thumbnails(evaluated: Evaluated, indices: list[int]) -> dict[int, str]:
    """Returns a data URL for each of these photos that can be read, by its index."""
    # With ready-made features, no photo is looked for, and its path stays as it was written.
    located = {index for index in indices if evaluated.examples[index].photo.is_absolute()}
    side = min(_MAX_THUMBNAIL_SIDE, math.isqrt(_THUMBNAIL_PIXELS // max(1, len(located))))

    def data_url(photo: Path) -> str:
        encoded = io.BytesIO()
        thumbnail(photo, side, evaluated.encoder).save(encoded, "WEBP", quality=60, method=2)
        return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()

    urls = {}
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        jobs = {index: pool.submit(data_url, evaluated.examples[index].photo) for index in located}
        with progress("Thumbnails", len(jobs)) as bar:
            for index in located:
                with suppress(Unreadable):
                    urls[index] = jobs.pop(index).result()
                bar.advance()
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for all the rest
    lost = [evaluated.names[index] for index in located if index not in urls]
    if lost:
        log.warning(
            f"These photos cannot be read, so the report shows only text: {short_list(lost)}."
        )
    return urls


def learning_charts(evaluated: Evaluated) -> list[Chart]:
    """Returns a chart for each metric that the run recorded. A model without records has none."""
    run = evaluated.run
    if not (run and run.metrics_file.exists()):
        return []
    results = run.results()
    stages = [StageRef(run, stage.stage) for stage in evaluated.stages if stage.stage in results]
    curves = {stage: read_curves(stage, _CHART_TITLES) for stage in stages}
    return [
        _chart(title, {stage: curves[stage][key] for stage in stages})
        for key, title in _CHART_TITLES.items()
        if any(curves[stage][key] for stage in stages)
    ]


def _chart(title: str, curves: dict[StageRef, Curve]) -> Chart:
    """Places the stages' curves end to end, on axes with round ticks."""
    values = [value for curve in curves.values() for value in curve.values()]
    locator = MaxNLocator(4, steps=[1, 2, 5, 10])
    levels = locator.tick_values(*locator.nonsingular(min(values), max(values)))
    bottom = levels[0]
    height = levels[-1] - bottom
    # An epoch that is under way has training records, but is not yet counted in the results.
    lengths = {stage: max(stage.result.epochs, 0, *curve) for stage, curve in curves.items()}
    width = max(1, sum(lengths.values()))
    start = 0
    lines = {}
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
