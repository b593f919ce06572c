"""Loads models, and settles how they decode. TensorFlow is imported only by the first load."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tfscst.config.decoding import DecodingOptions, DecodingSettings
from tfscst.data.datasets import require_photos
from tfscst.data.examples import Dataset, Example
from tfscst.data.run_datasets import evaluation_data, for_tokenizer
from tfscst.runs.model_refs import ModelRef
from tfscst.support.backend import load_tensorflow
from tfscst.support.cache_folder import change_stamp
from tfscst.support.errors import InputError
from tfscst.support.terminal import log, readable_score
from tfscst.text.metrics.scorer import Scorer

if TYPE_CHECKING:
    from tfscst.inference.trained import TrainedModel
    from tfscst.models.model import OpenEncoders

_TUNED_WIDTHS = range(1, 6)


class ModelLoader:
    """Keeps the model that it loaded last, so that only the first of many calls compiles."""

    def __init__(self) -> None:
        self._model: TrainedModel | None = None
        self._key: object = None
        self._encoders: OpenEncoders = {}  # which the next model may share

    def load(self, members: Sequence[ModelRef], features: str | None = None) -> "TrainedModel":
        """Returns these members as one model. `features` replaces their ready-made features."""
        load_tensorflow()
        from tfscst.inference.trained import TrainedModel

        key = features, [_version(member) for member in members]
        if self._model is None or self._key != key:
            self._model = None  # frees its memory before the next one loads
            self._model = TrainedModel(members, features, self._encoders)
            self._key = key
        return self._model

    def decoding(
        self,
        members: Sequence[ModelRef],
        options: DecodingOptions,
        *,
        top: int = 1,
        own_dataset: Dataset | None = None,
        features: str | None = None,
    ) -> DecodingSettings:
        """Returns the settings for these options. A beam of `auto` is tuned, which loads the model.

        Args:
            own_dataset: the first member's, with its ready-made `features`, if it is at hand.
        """
        max_length = max(member.config.decoder.max_length for member in members)
        if options.beam != "auto":
            return DecodingSettings(max_length, beam=options.beam, top=top, options=options)
        first = members[0]
        if not first.config.data.path:
            raise InputError(
                "--beam auto needs a run's validation photos. Give a width, such as 3."
            )
        options = options.model_copy(update={"beam_groups": 1})
        settings = DecodingSettings(max_length, options=options)
        try:
            dataset = own_dataset or evaluation_data(first)
            require_photos(dataset, ["val"])
        except InputError as error:
            raise InputError(f"--beam auto needs the run's validation photos. {error}") from None
        model = self.load(members, features if own_dataset else None)
        validation = for_tokenizer(dataset.split("val"), first.metadata)
        beam = _best_beam(model, validation, first.result.monitor, settings)
        return replace(settings, beam=max(beam, top), top=top)


def _best_beam(
    model: "TrainedModel", validation: Sequence[Example], metric: str, settings: DecodingSettings
) -> int:
    """Returns the narrowest width with the best `metric`. The SCST paper tunes its beam so too."""
    examples, features = model.features_of(validation, "val")
    scorer = Scorer([example.captions for example in examples])
    by_width = {}
    for width in _TUNED_WIDTHS:
        written = model.caption_features(features, replace(settings, beam=width))
        captions = [caption.text for caption in written]
        scores = scorer.all_scores(captions) if metric == "METEOR" else scorer.scores(captions)
        if metric not in scores:  # such as a loss, which no beam changes
            metric = "CIDEr"
        by_width[width] = scores[metric]
    best = max(by_width, key=lambda width: by_width[width])
    tried = ", ".join(f"{width}: {readable_score(metric, by_width[width])}" for width in by_width)
    log.info(f"Validation {metric} by beam is {tried}. Next time, --beam {best} skips this search.")
    return best


def _version(member: ModelRef) -> object:
    """Returns what changes whenever the member would load as another model."""
    paths = [member.weights, member.run.vocabulary_file] if member.run else []
    stamps = [change_stamp(path) for path in paths if path and path.exists()]
    centres = member.summary and member.summary.centres.shape  # an older run's export has fewer
    return member.name, member.config, member.result, member.metadata, stamps, centres
