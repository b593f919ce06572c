"""Runs' encoders and best weights, ready to caption alone or as an ensemble."""

from collections.abc import Sequence

import numpy as np

from tfscst.config.decoding import DecodingSettings
from tfscst.config.settings import Config
from tfscst.data.examples import Example
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.features.cache import CachedFeatures
from tfscst.features.extraction import cached_features
from tfscst.features.source import Encoded, Source
from tfscst.inference.caption_writer import Caption, CaptionWriter
from tfscst.inference.confidence import Judge
from tfscst.models.decoder import Decoder
from tfscst.models.model import encoder_settings, open_source
from tfscst.models.registry import build_decoder
from tfscst.models.smolvlm.memory import check_memory_to_load
from tfscst.models.smolvlm.model import PretrainedModel
from tfscst.models.weights import load_weights
from tfscst.runs.arrays import read_arrays
from tfscst.runs.folder import RunMetadata
from tfscst.runs.model_refs import ModelRef
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError
from tfscst.text.tokenizer import Tokenizer

_KEPT_WRITERS = 6
_REGIONS_A_STEP = 32  # uneven regions are padded to a multiple, so that few shapes are compiled


def check_base_model(run: object, metadata: RunMetadata, model: PretrainedModel | None) -> None:
    """Refuses a pretrained captioner other than the one that the run's adapters belong to."""
    if model and model.digest != metadata.base_model:
        raise InputError(
            f"{run} was trained on another base model than '{model.name}', so its adapters don't "
            "fit. Point decoder.preset, in the run's config.yaml too, at the original one."
        )


def check_source(run: object, metadata: RunMetadata, source: Source) -> None:
    """Refuses an encoder, or ready-made features, other than those the run was trained on."""
    if source.weights_digest != metadata.encoder_weights:
        raise InputError(
            f"{run} was trained on other encoder weights or features than '{source.name}' "
            "holds. Point encoder.preset or data.features, in the run's config.yaml too, at the "
            "original ones."
        )
    if source.locations != metadata.regions:
        raise InputError(
            f"{run} was trained on {metadata.regions} regions a photo, but encoder.grid gives "
            f"{source.locations}. Undo the edit to its config.yaml."
        )


def open_base_model(config: Config) -> PretrainedModel | None:
    """Returns the config's pretrained captioner, if it has one and there is memory to load it."""
    if not config.decoder.base_model:
        return None
    check_memory_to_load(model := PretrainedModel.open(config.decoder.base_model))
    return model


class TrainedModel:
    """One model, or an ensemble of several. Members with the same encoder share it.

    Args:
        features: ready-made features, in place of those that the members were trained on.
        opened: encoders that are loaded already. It is left holding this model's.

    Attributes:
        judge: gives captions their confidence, if every member is calibrated.
    """

    def __init__(
        self,
        members: Sequence[ModelRef],
        features: str | None = None,
        opened: dict[object, Source] | None = None,
    ) -> None:
        bases = [open_base_model(member.config) for member in members]
        first, *others = bases
        if first and any(
            base and base.tokenizer.vocabulary != first.tokenizer.vocabulary for base in others
        ):
            raise InputError("The base models have different tokens, so they form no ensemble.")
        self.tokenizer: Tokenizer = first.tokenizer if first else members[0].vocabulary
        self.graph_text = self.tokenizer.graph_text(members[0].style)
        calibrated = [
            (member.summary, member.result.calibration)
            for member in members
            if member.summary and member.result.calibration
        ]
        self.judge = Judge(calibrated) if len(calibrated) == len(members) else None
        self._cache = cache_folder(members[0].config.cache_dir)
        self._writers: dict[DecodingSettings, CaptionWriter] = {}
        self.decoders, self.sources = [], []
        opened = {} if opened is None else opened
        for member, base in zip(members, bases, strict=True):
            config, metadata = member.config, member.metadata
            if config.data.features:
                config = config.with_features(features)
            size = metadata.feature_size if metadata else None
            if metadata:
                check_base_model(member.name, metadata, base)
            key = _source_key(config, size), metadata and metadata.encoder_weights
            source = opened[key] = opened.get(key) or open_source(config, size)
            if metadata:
                check_source(member.name, metadata, source)
            self.sources.append(source)
            self.decoders.append(_load_decoder(member, self.tokenizer, source))
        for unused in [key for key, source in opened.items() if source not in self.sources]:
            del opened[unused]

    @property
    def attends(self) -> bool:
        return any(decoder.attends for decoder in self.decoders)

    def features_of(
        self, examples: Sequence[Example], split: str
    ) -> tuple[list[Example], list[CachedFeatures]]:
        """Returns the readable examples, and their features for each member, filling the cache."""
        by_source: dict[Source, CachedFeatures] = {}
        # If one source cannot read a photo, the others start again without it.
        while pending := [source for source in self.sources if source not in by_source]:
            usable, features = cached_features(examples, pending[0], self._cache, split)
            by_source = (by_source if len(usable) == len(examples) else {}) | {pending[0]: features}
            examples = usable
        return list(examples), [by_source[source] for source in self.sources]

    def caption_features(
        self, features: Sequence[CachedFeatures], settings: DecodingSettings
    ) -> list[Caption]:
        """Returns the best caption of each image that `features_of` has cached."""
        return self.writer(settings).write_all(features, "Captioning")

    def encode(
        self, photos: Sequence[Photo | Unreadable]
    ) -> list[dict[Source, Encoded] | Unreadable]:
        """Returns each photo's features by source, or why it has none. It uses no cache."""
        given = [photo for photo in photos if not isinstance(photo, Unreadable)]
        streams = {source: source.encode_files(given) for source in dict.fromkeys(self.sources)}

        def next_features() -> dict[Source, Encoded] | Unreadable:
            results = {source: next(stream) for source, stream in streams.items()}
            encoded = {source: each for source, each in results.items() if isinstance(each, tuple)}
            return next(
                (each for each in results.values() if isinstance(each, Unreadable)), encoded
            )

        return [photo if isinstance(photo, Unreadable) else next_features() for photo in photos]

    def for_people(self, captions: Sequence[Caption]) -> list[str]:
        """Returns the captions as people would write them."""
        texts = self.graph_text.for_people(np.stack([caption.ids for caption in captions]))
        return [text.decode() for text in texts.numpy()]

    def writer(self, settings: DecodingSettings) -> CaptionWriter:
        """Returns the writer for these settings, of which a few are kept, to compile only once."""
        if settings not in self._writers:
            self._writers[settings] = CaptionWriter(
                self.decoders, self.tokenizer, settings, self.judge
            )
        writer = self._writers[settings] = self._writers.pop(settings)  # now the newest
        for oldest in list(self._writers)[:-_KEPT_WRITERS]:
            del self._writers[oldest]
        return writer


def _source_key(config: Config, size: int | None) -> object:
    """Returns what is equal for the configs whose photos get the same features."""
    if config.data.features:
        return config.data.features, size
    return encoder_settings(config).model_dump_json(exclude={"augment", "views"})


def _load_decoder(member: ModelRef, tokenizer: Tokenizer, source: Source) -> Decoder:
    sizes = source.size, source.locations
    decoder = build_decoder(member.config.decoder, tokenizer, *sizes, member.result.role)
    if member.weights:
        load_weights(decoder, read_arrays(member.weights))
    decoder.merge_adapters()
    return decoder


def padded_features(images: Sequence[Encoded], source: Source) -> dict[str, np.ndarray]:
    """Stacks images' features into a batch, padding their regions to one number."""
    counts = np.array([len(regions) for _, regions in images], np.int32)
    most = source.locations or -(-counts.max() // _REGIONS_A_STEP) * _REGIONS_A_STEP
    return {
        "mean": np.stack([mean for mean, _ in images]),
        "regions": np.stack([np.pad(rows, [(0, most - len(rows)), (0, 0)]) for _, rows in images]),
        "region_count": counts,
    }
