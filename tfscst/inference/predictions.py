"""Photos' captions as records for people and programs, with n-best lists and figures."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tfscst.config.decoding import DecodingSettings
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.features.encoder import Encoder
from tfscst.inference.caption_writer import Caption
from tfscst.inference.trained import TrainedModel, padded_features
from tfscst.runs.outputs import Output


class Named(Protocol):
    """A photo, or why there is none, with the name that keys its samples."""

    @property
    def name(self) -> str: ...

    @property
    def photo(self) -> Photo | Unreadable: ...


def predictions(
    model: TrainedModel,
    photos: Sequence[Named],
    batch_size: int,
    settings: DecodingSettings,
    lists_all: bool,
    figures: Sequence[Output] = (),
    with_weights: bool = False,
) -> list[dict[str, Any] | Unreadable]:
    """Returns what `CaptionEstimator.predict` says of each photo's captions, or why it has none.

    Args:
        batch_size: repeats fill the batch to this size, so that the search is compiled once.
        lists_all: whether each record lists all of its captions under `top`.
        figures: where to draw each photo's attention.
        with_weights: whether each record has its caption's `attention_weights`.
    """
    encoded = model.encode([named.photo for named in photos])
    results: dict[int, dict[str, Any] | Unreadable] = {
        index: each for index, each in enumerate(encoded) if isinstance(each, Unreadable)
    }
    readable = {
        index: each for index, each in enumerate(encoded) if not isinstance(each, Unreadable)
    }
    if readable:
        filled = (list(readable) * batch_size)[:batch_size]
        seed = settings.options.seed
        keys = np.array([_sampling_key(photos[at].name, seed) for at in filled], np.int32)
        features = [
            padded_features([readable[index][source] for index in filled], source)
            | {"example_id": keys}
            for source in model.sources
        ]
        # The keys hold the seed, so that another seed compiles nothing.
        writer = model.writer(
            replace(settings, options=settings.options.model_copy(update={"seed": 0}))
        )
        written = writer.write(features)
        best = [captions[0] for captions in written]
        attention = writer.attention(features, best) if figures or with_weights else None
        for place, (index, captions) in enumerate(zip(readable, written, strict=False)):
            results[index] = record = _record(model, captions, settings, lists_all)
            if attention is None:
                continue
            by_word = _by_word(model, captions[0], attention[place])
            if with_weights:
                record["attention_weights"] = by_word.astype(float).round(5).tolist()
            if figures:
                with figures[index].replacing() as path:
                    _draw(model, photos[index].photo, captions[0], by_word, path)
                record["attention"] = str(figures[index].path)
    return [results[index] for index in range(len(photos))]


def _sampling_key(name: str, seed: int) -> int:
    """Returns a key for the photo's draws, which does not depend on the folder that holds it."""
    return zlib.crc32(Path(name).name.encode(errors="backslashreplace"), seed) >> 1


def _record(
    model: TrainedModel, captions: Sequence[Caption], settings: DecodingSettings, lists_all: bool
) -> dict[str, Any]:
    described: list[dict[str, Any]] = []
    for caption, text in zip(captions, model.for_people(captions), strict=True):
        numbers = {
            "log_probability": caption.log_probability,
            "mean_log_probability": caption.mean_log_probability,
        }
        if settings.beam > 1 and (power := settings.options.length_penalty):
            numbers["score"] = caption.log_probability / int(caption.mask.sum()) ** power
        if caption.confidence is not None:
            numbers["confidence"] = caption.confidence
        described.append({"caption": caption.text, "text": text, **numbers})
    flag = {} if (unfamiliar := captions[0].unfamiliar) is None else {"unfamiliar": unfamiliar}
    return described[0] | flag | ({"top": described} if lists_all else {})


def _by_word(model: TrainedModel, caption: Caption, attention: np.ndarray) -> np.ndarray:
    from tfscst.inference.attention_figure import attention_by_word  # matplotlib loads slowly

    return attention_by_word(model.tokenizer, caption, attention)


def _draw(
    model: TrainedModel, photo: Any, caption: Caption, by_word: np.ndarray, path: Path
) -> None:
    from tfscst.inference.attention_figure import draw_attention

    encoder = model.sources[0]
    assert isinstance(encoder, Encoder)
    draw_attention(photo, caption.text, by_word, path, encoder.settings)
