"""The captions that a run wrote for a few validation photos after each epoch."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from tfscst.features.conversion import upright_rgba
from tfscst.text.characters import split_words
from tfscst_tui.model.reading import as_list, as_number, as_object, read_object
from tfscst_tui.model.runs import Run

_FILE_NAME = re.compile(r"(.+)-([0-9]+)\.json")
_SHOWN_SIDE = 800


class Moment(NamedTuple):
    stage: str
    epoch: int


class Caption(NamedTuple):
    words: list[str]
    reward: float | None
    state_losses: list[float | None]


class Preview(NamedTuple):
    photo: str
    references: list[str]
    greedy: Caption
    sample: Caption


def moments(run: Run) -> list[Moment]:
    """Returns the epochs that have previews, in the order of training."""
    found, order = [], [stage.name for stage in run.stages]
    with suppress(OSError):
        names = (_FILE_NAME.fullmatch(it.name) for it in run.folder.previews_folder.iterdir())
        found = [Moment(it[1], int(it[2])) for it in names if it and it[1] in order]
    return sorted(found, key=lambda it: (order.index(it.stage), it.epoch))


def beside(run: Run, chosen: Moment, known: list[Moment]) -> list[Moment]:
    """Returns `chosen`, among the best epochs of the other stages."""
    best = {(it.name, it.best_epoch) for it in run.stages if it.name != chosen.stage}
    return [it for it in known if it == chosen or it in best]


def read_previews(run: Run, moment: Moment) -> list[Preview]:
    images = as_list(read_object(run.folder.previews_file(*moment)).get("images"))
    return [
        Preview(
            str(it.get("photo")),
            list(map(str, as_list(it.get("references")))),
            _caption(it.get("greedy")),
            _caption(it.get("sample")),
        )
        for it in map(as_object, images)
    ]


def open_photo(path: str | Path) -> Image.Image | None:
    """Returns the photo as training saw it: upright, and on white."""
    try:
        if not Path(path).is_file():
            return None
        with Image.open(path) as photo:
            photo.draft(None, (_SHOWN_SIDE, _SHOWN_SIDE))
            upright = upright_rgba(photo)
        upright.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    except Exception:  # Pillow's decoders raise errors of many kinds
        return None
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def _caption(stored: Any) -> Caption:
    caption = as_object(stored)
    losses = list(map(as_number, as_list(caption.get("state_losses"))))
    return Caption(
        split_words(str(caption.get("caption", ""))), as_number(caption.get("reward")), losses
    )
