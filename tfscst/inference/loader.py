"""Loads models for the estimator, and settles how they decode."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfscst.config.decoding import DecodingOptions, DecodingSettings
from tfscst.data.datasets import require_photos
from tfscst.data.examples import Dataset
from tfscst.data.run_datasets import evaluation_data, for_tokenizer
from tfscst.runs.model_refs import ModelRef
from tfscst.support.backend import load_tensorflow
from tfscst.support.errors import InputError
from tfscst.support.memos import change_stamp

if TYPE_CHECKING:
    from tfscst.features.source import Source
    from tfscst.inference.trained import TrainedModel


class ModelLoader:
    """Keeps the model that it loaded last, so that only the first of many calls compiles."""

    def __init__(self) -> None:
        self._loaded: tuple[object, TrainedModel] | None = None
        self._sources: dict[object, Source] = {}

    def load(self, members: Sequence[ModelRef], features: str | None = None) -> "TrainedModel":
        """Returns these members as one model. `features` replaces their ready-made features."""
        load_tensorflow()
        from tfscst.inference.trained import TrainedModel

        key = features, [_version(member) for member in members]
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = None  # which frees its memory for the next
            self._loaded = key, TrainedModel(members, features, self._sources)
        return self._loaded[1]

    def decoding(
        self,
        members: Sequence[ModelRef],
        options: DecodingOptions,
        top: int = 1,
        features: str | None = None,
        own_dataset: Dataset | None = None,
    ) -> DecodingSettings:
        """Returns the settings for these options. A beam of `auto` is tuned, which loads the model.

        Args:
            own_dataset: the first member's, with its ready-made `features`, if it is at hand.
        """
        max_length = max(member.config.decoder.max_length for member in members)
        if options.beam != "auto":
            return DecodingSettings(max_length, options.beam, top, options=options)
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
        from tfscst.inference.beam_tuning import tune_beam

        validation = for_tokenizer(dataset.split("val"), first.metadata)
        beam = tune_beam(model, validation, first.result.monitor, settings)
        return DecodingSettings(max_length, max(beam, top), top, options=options)


def _version(member: ModelRef) -> object:
    """Returns what changes whenever the member would load as another model."""
    paths = [member.weights, member.run.vocabulary_file] if member.run else []
    stamps = [change_stamp(path) for path in paths if path and path.exists()]
    centres = member.summary and member.summary.centres.shape  # an older run's export has fewer
    return member.name, member.config, member.result, member.metadata, stamps, centres
