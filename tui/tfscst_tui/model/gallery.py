"""Joins what a run stored of its validation photos: captions, scores and previews, by epoch."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tfscst.config.settings import Config
from tfscst.data.locating import dataset_root
from tfscst.data.names import path_within
from tfscst.runs.contents import Preview, ValidationPhoto
from tfscst.runs.folder import RunFolder
from tfscst.support.errors import InputError
from tfscst_tui.model.fields import NO
from tfscst_tui.model.run import Run, StageEpoch

# The value that turns off each decoding option, which validation does without.
_TURNS_OFF = {
    "beam_groups": "1",
    "length_penalty": "0",
    "no_repeat": "0",
    "min_length": "0",
    "finish_phrases": NO,
}


class Written(NamedTuple):
    """What one epoch wrote for one photo."""

    caption: str
    score: float
    """Its CIDEr, or its reward if the gallery has only previews."""
    confidence: float | None = None
    preview: Preview | None = None


class Entry(NamedTuple):
    """A validation photo, and what the gallery's epochs wrote for it."""

    photo: str
    name: str
    """The photo's path within its dataset, since file names repeat."""
    references: list[str]
    written: Written
    """What the chosen epoch wrote."""
    change: float | None
    """The chosen epoch's score, minus that of the epoch which it is compared with."""
    by_epoch: dict[StageEpoch, Written]


@dataclass(frozen=True)
class Gallery:
    """The validation photos at a chosen epoch, beside the other stages' kept epochs."""

    chosen: StageEpoch | None = None
    compared_with: StageEpoch | None = None
    entries: list[Entry] = field(default_factory=list)
    has_every_photo: bool = True
    """Epochs that an older tfscst trained have only their previews."""


def validated_epochs(run: Run) -> list[StageEpoch]:
    """Returns the epochs that have captions, in the order of training."""
    return [
        StageEpoch(stage, epoch)
        for stage, _ in run.kept_epochs
        for epoch in run.folder.previewed_epochs(stage)
    ]


def read_gallery(run: Run, chosen: StageEpoch) -> Gallery:
    """Reads the chosen epoch and those that are shown beside it."""
    roots = _photo_roots(run.config.read())
    folder = run.folder
    every_epoch = validated_epochs(run)
    compared_with = _compared_with(run, chosen, every_epoch)
    wanted = {
        chosen,
        compared_with,
        *(each for each in run.kept_epochs if each.stage != chosen.stage),
    }
    previews = {
        epoch: {preview["photo"]: preview for preview in folder.previews(*epoch)}
        for epoch in every_epoch
        if epoch in wanted
    }
    photos = folder.validation_photos()
    written = {
        epoch: _written_for_every_photo(folder, epoch, photos, few)
        for epoch, few in previews.items()
    }
    has_every_photo = bool(written.get(chosen))
    if not has_every_photo:
        photos = list(previews.get(chosen, {}).values())
        written = {epoch: _written_for_previews(few) for epoch, few in previews.items()}
    entries = []
    for photo in photos:
        path = photo["photo"]
        by_epoch = {epoch: each[path] for epoch, each in written.items() if path in each}
        other = by_epoch.get(compared_with) if compared_with else None
        change = by_epoch[chosen].score - other.score if other else None
        entry = Entry(
            photo=path,
            name=path_within(Path(path), roots),
            references=photo["references"],
            written=by_epoch[chosen],
            change=change,
            by_epoch=by_epoch,
        )
        entries.append(entry)
    return Gallery(chosen, compared_with, entries, has_every_photo)


def _photo_roots(config: Config | None) -> list[Path]:
    """Returns the folders of a run's datasets, and those of their photos."""
    datasets = (config.data, *config.more_data) if config and not config.is_demo else ()
    roots = [dataset_root(Path(data.path)) for data in datasets if data.path]
    return roots + [Path(data.images) for data in datasets if data.images]


def _compared_with(run: Run, chosen: StageEpoch, epochs: list[StageEpoch]) -> StageEpoch | None:
    """Returns the kept epoch of the stage before, else of the one after, else the first epoch."""
    kept = run.kept_epochs
    place = next((index for index, each in enumerate(kept) if each.stage == chosen.stage), 0)
    before = [kept[place - 1]] if place else []
    candidates = [*before, *kept[place + 1 :], *epochs[:1]]
    return next((epoch for epoch in candidates if epoch != chosen), None)


def _written_for_every_photo(
    folder: RunFolder,
    epoch: StageEpoch,
    photos: list[ValidationPhoto],
    previews: dict[str, Preview],
) -> dict[str, Written]:
    """Returns what an epoch wrote for every photo, or nothing if that is absent or damaged."""
    with suppress(InputError, ValueError):
        stored = folder.epoch_captions(*epoch)
        if stored:
            confidences: list[float | None] = [*stored.confidence] or [None] * len(photos)
            columns = stored.captions, folder.image_scores(*epoch).CIDEr, confidences
            return {
                photo["photo"]: Written(caption, cider, confidence, previews.get(photo["photo"]))
                for photo, caption, cider, confidence in zip(photos, *columns, strict=True)
            }
    return {}


def _written_for_previews(previews: dict[str, Preview]) -> dict[str, Written]:
    return {
        path: Written(preview["greedy"]["caption"], preview["greedy"]["reward"], None, preview)
        for path, preview in previews.items()
    }


def validation_options(run: Run, stage: str) -> dict[str, str]:
    """Returns the options with which `caption` writes what the stage's validation wrote."""
    config = run.config.read()
    if not (config and stage in config.stages):
        return {}
    decoding = config.decoding
    beam = config.stages[stage].validation_beam
    options = {key: _TURNS_OFF[key] for key in decoding.changed(*_TURNS_OFF)}
    if beam != decoding.beam or decoding.sample:
        options["beam"] = str(beam)
    return options
