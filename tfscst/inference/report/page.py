"""Writes the page of `evaluate --report`: one HTML file that needs nothing else."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from tfscst.inference.report.changes import Changes, find_changes
from tfscst.inference.report.charts import learning_charts
from tfscst.inference.report.estimates import group_scores, stage_estimates
from tfscst.inference.report.evaluated import Evaluated
from tfscst.inference.report.thumbnails import MOST_THUMBNAILS, make_thumbnails
from tfscst.support import files
from tfscst.support.errors import some
from tfscst.support.terminal import log

_PHOTOS_AT_ONCE, _CHANGES_SHOWN, _CAPTIONS_SHOWN = 100, 5, 10


class CommonCaption(NamedTuple):
    """A caption of the chosen stage, the number of photos that got it, and their mean CIDEr."""

    text: str
    photos: int
    cider: float


def write_report(evaluated: Evaluated, path: Path) -> None:
    """Writes the page atomically. A photo that cannot be shown still has its captions there."""
    changes = find_changes(evaluated)
    scores, gains = stage_estimates(evaluated)
    template = _environment().get_template("page.html")
    page = template.render(
        evaluated=evaluated,
        stage_scores=scores,
        stage_gains=gains,
        groups=group_scores(evaluated),
        changes=changes,
        commonest=_commonest(evaluated),
        charts=learning_charts(evaluated),
        thumbnails=_thumbnails(evaluated, changes),
        photos_at_once=_PHOTOS_AT_ONCE,
        changes_shown=_CHANGES_SHOWN,
        most_thumbnails=MOST_THUMBNAILS,
    )
    files.write_text(path, page)


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tfscst.inference.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": lambda value: f"{100 * value:.1f}",
        "gain": lambda value: f"{100 * value:+z.1f}".replace("-", "−"),
        "percent": "{:.0%}".format,
        "fine_percent": "{:.1%}".format,
        "number": "{:,}".format,
    }
    return environment


def _commonest(evaluated: Evaluated) -> list[CommonCaption]:
    ciders = defaultdict(list)
    for text, cider in zip(evaluated.chosen.texts, evaluated.ciders[evaluated.stage], strict=True):
        ciders[text].append(cider)
    repeated = [
        CommonCaption(text, len(scores), sum(scores) / len(scores))
        for text, scores in ciders.items()
        if len(scores) > 1
    ]
    return sorted(repeated, key=lambda caption: -caption.photos)[:_CAPTIONS_SHOWN]


def _thumbnails(evaluated: Evaluated, changes: Changes | None) -> dict[int, str]:
    """Returns the thumbnails of the worst photos, and of those that changed most, by index."""
    shown = evaluated.worst_first[:MOST_THUMBNAILS]
    if changes:
        shown += changes.improved[:_CHANGES_SHOWN] + changes.spoiled[:_CHANGES_SHOWN]
    # With ready-made features, no photo is looked for, and its path stays as it was written.
    photos = {index: evaluated.examples[index].photo for index in shown}
    located = {index: photo for index, photo in photos.items() if photo.is_absolute()}
    thumbnails = make_thumbnails(located, evaluated.encoder)
    if lost := [evaluated.names[index] for index in located if index not in thumbnails]:
        log.warning(f"These photos cannot be read, so the report shows only text: {some(lost)}.")
    return thumbnails
