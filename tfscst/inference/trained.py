"""Runs' encoders and best weights, ready to caption alone or as an ensemble."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tfscst.config.decoding import DecodingSettings
from tfscst.data.examples import Example
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.features.cache import CachedFeatures
from tfscst.features.extraction import cached_features
from tfscst.features.source import Encoded, Source
from tfscst.inference.caption_writer import Caption, CaptionWriter
from tfscst.inference.confidence import ConfidenceModel
from tfscst.models.model import Model, OpenEncoders
from tfscst.runs.model_refs import ModelRef
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError
from tfscst.support.terminal import log

_KEPT_WRITERS = 6
_REGIONS_A_STEP = 32  # uneven regions are padded to a multiple, so that few shapes are compiled


class TrainedModel:
    """One model, or an ensemble of several. Members with the same encoder share it.

    Args:
        features: ready-made features, in place of those that the members were trained on.
        opened: encoders that are loaded already. It is left holding this model's.

    Attributes:
        confidence_model: gives captions their confidence, if every member is calibrated.
        writer: returns the writer for some settings. A few are kept, to compile only once.
    """

    def __init__(
        self,
        members: Sequence[ModelRef],
        features: str | None = None,
        opened: OpenEncoders | None = None,
    ) -> None:
        opened = {} if opened is None else opened
        known = list(opened.values())
        self.models = [Model.load(member, features, opened) for member in members]
        self.decoders = [model.decoder for model in self.models]
        self.sources = [model.encoder for model in self.models]
        for unused in [key for key, source in opened.items() if source not in self.sources]:
            del opened[unused]
        _tell_of_int8([model for model in self.models if model.encoder not in known])
        self.tokenizer = self.models[0].tokenizer
        if any(
            model.tokenizer.token_bytes != self.tokenizer.token_bytes for model in self.models[1:]
        ):
            raise InputError("The base models have different tokens, so they form no ensemble.")
        self.graph_text = self.tokenizer.graph_text(members[0].style)
        calibrated = [
            (member.summary, member.result.calibration)
            for member in members
            if member.summary and member.result.calibration
        ]
        self.confidence_model = (
            ConfidenceModel(calibrated) if len(calibrated) == len(members) else None
        )
        self._cache = cache_folder(members[0].config.cache_dir)
        new_writer = partial(
            CaptionWriter, self.decoders, self.tokenizer, confidence_model=self.confidence_model
        )
        self.writer = lru_cache(_KEPT_WRITERS)(new_writer)

    @property
    def attends(self) -> bool:
        return any(decoder.attends for decoder in self.decoders)

    def features_of(
        self, examples: Sequence[Example], split: str
    ) -> tuple[list[Example], list[CachedFeatures]]:
        """Returns the readable examples, and their features for each member, filling the cache."""
        by_source: dict[Source, CachedFeatures] = {}
        # If one source cannot read a photo, the others start again without it.
        while len(by_source) < len(set(self.sources)):
            source = next(source for source in self.sources if source not in by_source)
            usable, features = cached_features(examples, source, self._cache, split)
            if len(usable) < len(examples):
                by_source.clear()
            by_source[source] = features
            examples = usable
        return list(examples), [by_source[source] for source in self.sources]

    def caption_features(
        self, features: Sequence[CachedFeatures], settings: DecodingSettings
    ) -> list[Caption]:
        """Returns the best caption of each image that `features_of` has cached."""
        return self.writer(settings).write_all(features, "Captioning")

    def encode(
        self, photos: Sequence[Photo | Unreadable], more_sources: Sequence[Source] = ()
    ) -> Iterator[dict[Source, Encoded] | Unreadable]:
        """Yields each photo's features by source, or why it has none. It uses no cache."""
        given = [photo for photo in photos if not isinstance(photo, Unreadable)]
        sources = dict.fromkeys([*self.sources, *more_sources])
        streams = {source: source.encode_files(given) for source in sources}
        for photo in photos:
            if isinstance(photo, Unreadable):
                yield photo
                continue
            results: dict[Source, Any] = {source: next(streams[source]) for source in streams}
            failures = [result for result in results.values() if isinstance(result, Unreadable)]
            yield failures[0] if failures else results

    def for_people(self, captions: Sequence[Caption]) -> list[str]:
        """Returns the captions as people would write them."""
        texts = self.graph_text.for_people(np.stack([caption.ids for caption in captions]))
        return [text.decode() for text in texts.numpy()]


def _tell_of_int8(models: Sequence[Model]) -> None:
    parts = {part for model in models for part, kind in model.precision.items() if kind == "int8"}
    if parts:
        what = "The encoder and the language model run" if len(parts) > 1 else "The encoder runs"
        log.info(f"{what} in int8, for speed.")


def padded_features(images: Sequence[Encoded], source: Source) -> dict[str, np.ndarray]:
    """Stacks images' features into a batch, padding their regions to one number."""
    counts = np.array([len(regions) for _, regions in images], np.int32)
    most = source.num_regions or math.ceil(counts.max() / _REGIONS_A_STEP) * _REGIONS_A_STEP
    return {
        "mean": np.stack([mean for mean, _ in images]),
        "regions": np.stack([np.pad(rows, [(0, most - len(rows)), (0, 0)]) for _, rows in images]),
        "region_count": counts,
    }
