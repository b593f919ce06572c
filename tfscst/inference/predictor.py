"""Turns chunks of photos into the records that `CaptionEstimator.predict` returns."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfscst.config.decoding import DecodingSettings
from tfscst.data.pixels.photo import Unreadable
from tfscst.inference.attention_figure import FigureFolder, attention_by_word
from tfscst.inference.caption_file import Record
from tfscst.inference.match_confidence import MatchRater
from tfscst.inference.photo_stream import NamedPhoto
from tfscst.runs.summary import at_unit_length

if TYPE_CHECKING:
    from tfscst.inference.caption_writer import Caption
    from tfscst.inference.trained import TrainedModel


@dataclass(kw_only=True)
class Predictor:
    """A loaded model, and what its records are to hold."""

    model: "TrainedModel"
    settings: DecodingSettings
    batch_size: int
    """Repeated photos fill each batch to this size, so that a traced search is compiled once."""
    lists_all: bool
    """Whether a record lists all of its captions under `top`."""
    figures: FigureFolder | None = None
    gives_weights: bool = False
    gives_features: bool = False
    """Whether a record has the photo's mean feature [size] under `features`."""
    rater: MatchRater | None = None

    def records(self, chunk: Sequence[NamedPhoto]) -> list[Record]:
        """Returns a record for each photo. That of an unreadable photo has an `error`."""
        fields: dict[int, Record] = {}
        readable = {}
        also = [self.rater.matcher.encoder] if self.rater else []
        for index, encoded in enumerate(self.model.encode([named.photo for named in chunk], also)):
            if isinstance(encoded, Unreadable):
                fields[index] = {"error": str(encoded)}
            else:
                readable[index] = encoded
        if readable:
            captioned = self._caption([chunk[index] for index in readable], [*readable.values()])
            fields.update(zip(readable, captioned, strict=True))
        return [
            {"image_id": named.image_id, **fields[index], "image": named.path}
            for index, named in enumerate(chunk)
        ]

    def _caption(self, photos: Sequence[NamedPhoto], encoded: Sequence[Any]) -> list[Record]:
        """Takes readable photos, and each one's features by source."""
        from tfscst.inference.trained import padded_features

        is_traced = all(decoder.is_traceable for decoder in self.model.decoders)
        rows = [row % len(photos) for row in range(self.batch_size if is_traced else len(photos))]
        options = self.settings.options
        keys = np.array([_sampling_key(photos[row].name, options.seed) for row in rows], np.int32)
        features = [
            padded_features([encoded[row][source] for row in rows], source) | {"example_id": keys}
            for source in self.model.sources
        ]
        # The keys hold the seed, so one compiled search serves every seed.
        unseeded = replace(self.settings, options=options.model_copy(update={"seed": 0}))
        writer = self.model.writer(unseeded)
        written = writer.write(features)
        records = list(map(self._describe, self._rated(written[: len(photos)], encoded)))
        if self.gives_features:
            for record, mean in zip(records, features[0]["mean"], strict=False):
                record["features"] = mean
        if self.figures or self.gives_weights:
            best = [captions[0] for captions in written]
            attention = writer.attention(features, best)
            for row, record in enumerate(records):
                weights = attention_by_word(self.model.tokenizer, best[row], attention[row])
                if self.gives_weights:
                    record["attention_weights"] = weights.astype(float).round(5).tolist()
                if self.figures:
                    record["attention"] = self.figures.draw(photos[row], best[row].text, weights)
        return records

    def _rated(
        self, written: list[list["Caption"]], encoded: Sequence[Any]
    ) -> list[list["Caption"]]:
        """Returns each photo's captions, with their match if there is a `rater`."""
        if not self.rater:
            return written
        means = np.stack([features[self.rater.matcher.encoder][0] for features in encoded])
        photos = at_unit_length(means).repeat(list(map(len, written)), axis=0)
        rated = iter(self.rater.rated([each for captions in written for each in captions], photos))
        return [list(islice(rated, len(captions))) for captions in written]

    def _describe(self, captions: Sequence["Caption"]) -> Record:
        """Returns the keys that tell of one photo's captions, of which the first is the best."""
        length_penalty = self.settings.options.length_penalty
        entries = []
        for caption, text in zip(captions, self.model.for_people(captions), strict=True):
            entry: Record = {
                "caption": caption.text,
                "text": text,
                "log_probability": caption.log_probability,
                "mean_log_probability": caption.mean_log_probability,
            }
            if length_penalty and self.settings.beam > 1:
                entry["score"] = caption.log_probability / caption.length**length_penalty
            if caption.confidence is not None:
                entry["confidence"] = caption.confidence
            if caption.match is not None:
                entry["match"] = caption.match
            entries.append(entry)
        record = dict(entries[0])
        if captions[0].unfamiliar is not None:
            record["unfamiliar"] = captions[0].unfamiliar
        if self.lists_all:
            record["top"] = entries
        return record


def _sampling_key(name: str, seed: int) -> int:
    """Returns 31 bits for the photo's draws, which do not depend on the folder that holds it."""
    return zlib.crc32(Path(name).name.encode(errors="backslashreplace"), seed) >> 1
