"""Reads the captions that a run writes for a few validation photos after each epoch."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from tfscst.text.characters import split_words
from tfscst_tui.model.reading import as_list, as_number, as_object, read_object
from tfscst_tui.model.runs import Run

_FILE_NAME = re.compile(r"(.+)-([0-9]+)\.json")
_SHOWN_SIDE = 800


class StageEpoch(NamedTuple):
    stage: str
    epoch: int


class Caption(NamedTuple):
    """A generated caption, with its reward and HSG's state loss for each word, where recorded."""

    words: list[str]
    reward: float | None
    state_losses: list[float | None]


class Preview(NamedTuple):
    """One photo's references, and the greedy and sampled captions that an epoch wrote for it."""

    photo: str
    references: list[str]
    greedy: Caption
    sample: Caption


def previewed_epochs(run: Run) -> list[StageEpoch]:
    """Returns the epochs that have previews, in the order of training."""
    epochs, order = [], [stage.name for stage in run.stages]
    with suppress(OSError):
        for path in run.folder.previews_folder.iterdir():
            if (match := _FILE_NAME.fullmatch(path.name)) and match[1] in order:
                epochs.append(StageEpoch(match[1], int(match[2])))
    return sorted(epochs, key=lambda epoch: (order.index(epoch.stage), epoch.epoch))


def epochs_to_compare(run: Run, chosen: StageEpoch, epochs: list[StageEpoch]) -> list[StageEpoch]:
    """Returns `chosen` and the best epoch of each other stage, in the order of `epochs`."""
    best = {(stage.name, stage.best_epoch) for stage in run.stages if stage.name != chosen.stage}
    return [epoch for epoch in epochs if epoch == chosen or epoch in best]


def read_previews(run: Run, epoch: StageEpoch) -> list[Preview]:
    """Returns an epoch's previews, or an empty list if its file is absent or damaged."""
    images = as_list(read_object(run.folder.previews_file(*epoch)).get("images"))
    return [
        Preview(
            str(image.get("photo")),
            list(map(str, as_list(image.get("references")))),
            _caption(image.get("greedy")),
            _caption(image.get("sample")),
        )
        for image in map(as_object, images)
    ]


def open_photo(path: str | Path) -> Image.Image | None:
    """Returns a photo as training saw it, upright and on white, or None if it cannot be read."""
    from tfscst.features.pictures import thumbnail  # its libraries would delay the first screen
    from tfscst.features.source import Unreadable

    try:
        return thumbnail(Path(path), _SHOWN_SIDE) if Path(path).is_file() else None
    except (Unreadable, OSError, ValueError):
        return None


def _caption(stored: Any) -> Caption:
    caption = as_object(stored)
    losses = list(map(as_number, as_list(caption.get("state_losses"))))
    return Caption(
        split_words(str(caption.get("caption", ""))), as_number(caption.get("reward")), losses
    )
