"""Assembles a model from a published SmolVLM, of which a run trains only adapters."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil

from tfscst.config.decoders import PretrainedSettings
from tfscst.config.settings import Config, EncoderSettings
from tfscst.config.stages import Stage
from tfscst.config.values import Precision
from tfscst.data.caption_statistics import with_fitted_length
from tfscst.data.examples import Dataset
from tfscst.features.source import Source
from tfscst.models.family import Family
from tfscst.models.smolvlm.base_model import PretrainedModel
from tfscst.models.smolvlm.peft import write_adapter
from tfscst.support.errors import InputError, TrainingError
from tfscst.support.terminal import log, readable_size
from tfscst.text.references import Targets
from tfscst.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tfscst.models.decoder import Decoder

_TENSORFLOW_BYTES = 10**9  # the library itself, with its graphs
_FLOAT_BYTES = 4
_MOST_IN_INT8 = 2_400_000_000  # parameters. An ONNX file holds 2 GiB, and the encoder has its own
_LEAST_PHOTOS_FOR_POLICY_GRADIENT = 1000  # with 200, it gained nothing clear
_SMALLER_MODEL = "Free some, or choose a smaller model."
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class SmolVLM(Family):
    """The base model's own encoder and subwords, and its language model with LoRA adapters."""

    @property
    def _settings(self) -> PretrainedSettings:
        assert isinstance(self.config.decoder, PretrainedSettings)
        return self.config.decoder

    @cached_property
    def base(self) -> PretrainedModel:
        """The published model, which all the parts share."""
        base = PretrainedModel.open(self._settings.preset)
        # Even int8 needs a byte for each parameter.
        _check_room(base.parameter_count, f"'{base.name}'", _SMALLER_MODEL)
        return base

    @property
    def base_digest(self) -> str:
        return self.base.digest

    def fit_config(self, dataset: Dataset) -> Config:
        if dataset.found_features:
            raise InputError(
                f"A pretrained captioner reads photos, but {dataset.source} has only features. "
                "Name the photos' folder with --images DIR, or choose the config `small`."
            )
        config = self.config
        has_few_photos = len(dataset.split("train")) < _LEAST_PHOTOS_FOR_POLICY_GRADIENT
        if has_few_photos and "order" not in config.model_fields_set:
            config = config.model_copy(update={"order": ["xe"]})
        if "max_length" in self._settings.model_fields_set:  # which needs no base model yet
            return config
        return with_fitted_length(config, self._targets(dataset).lengths)

    def check_memory(
        self, dataset: Dataset, stages: Iterable[str], workers: int, margin: float = 1
    ) -> None:
        import tensorflow as tf

        if tf.config.list_logical_devices("GPU"):  # which reports its own lack of memory
            return
        targets = self._targets(dataset)
        max_length = self._settings.max_length
        mean_length = np.minimum(targets.lengths, max_length).mean()
        captions_per_image = len(targets.lengths) / len(targets)
        for name in stages:
            stage = self.config.stages[name]
            batch_size = min(stage.batch_size, len(targets))
            images = math.ceil(batch_size / (workers * stage.micro_batches))
            activations = self._activations_per_image(
                scored_tokens=stage.trained_rows(captions_per_image) * mean_length,
                decoded_tokens=stage.decoded_rows(max_length) * max_length,
            )
            _check_room(
                _FLOAT_BYTES * (self.base.parameter_count + images * activations),
                f"The stage {name}",
                f"Raise stages.{name}.micro_batches, or lower its batch_size.",
                margin,
            )

    def choose_words(self, counts: Counter[str]) -> list[str]:
        return []  # the tokens are the base model's

    def tokenizer(self, words: Sequence[str], spellings: Mapping[str, str]) -> Tokenizer:
        return self.base.tokenizer

    def encoder_settings(self) -> EncoderSettings:
        architecture = self.base.architecture
        own = {
            "preset": self._settings.preset,
            "image_size": architecture.vision_config.image_size,
            "grid": architecture.grid,
        }
        return self.config.encoder.model_copy(update=own)

    def new_decoder(self, tokenizer: Tokenizer, encoder: Source) -> "Decoder":
        from tfscst.models.smolvlm.decoder import PretrainedDecoder

        _check_room(_FLOAT_BYTES * self.base.parameter_count, f"'{self.base.name}'", _SMALLER_MODEL)
        return PretrainedDecoder.from_base_model(self.base, self._settings)

    def write_for_others(self, weights: Mapping[str, np.ndarray], folder: Path) -> None:
        if self._settings.image_layer:
            log.info("The pack is no PEFT adapter: peft has nothing like decoder.image_layer.")
        else:
            write_adapter(weights, self._settings.preset, folder)

    def training_precision(self, stage: Stage) -> Precision:
        from tfscst.support.precision import LEAST_WIDTH_TO_GAIN, cpu_gains_by_bfloat16

        is_wide = self.base.architecture.text_config.hidden_size >= LEAST_WIDTH_TO_GAIN
        # Drawing a token has too few rows to pay for casting the weights.
        suits = is_wide and not stage.decoded_rows(self._settings.max_length)
        if self.config.precision == "auto" and suits and cpu_gains_by_bfloat16():
            return "bfloat16"
        return super().training_precision(stage)

    def captioning_precision(self, encoder: Source) -> str:
        fits = self.base.parameter_count <= _MOST_IN_INT8
        return "int8" if encoder.precision == "int8" and fits else "float32"

    def fast_decoder(self, encoder: Source, keeps_conversion: bool = True) -> "Decoder | None":
        from tfscst.models.smolvlm.int8_decoder import Int8Decoder

        if self.captioning_precision(encoder) != "int8":
            return None
        return Int8Decoder(self.base, self._settings, keeps_conversion)

    def _targets(self, dataset: Dataset) -> Targets:
        captions = [example.captions for example in dataset.split("train")]
        return Targets(captions, self.base.tokenizer)

    def _activations_per_image(self, scored_tokens: float, decoded_tokens: int) -> int:
        """Returns how many numbers a step holds at once for one image, besides the weights.

        Args:
            scored_tokens: the tokens in all of the image's captions that get a gradient.
            decoded_tokens: the number of captions that are generated, times their length limit.
        """
        sizes = self.base.architecture.text_config
        tokens = self.base.architecture.grid**2 + scored_tokens
        per_token_and_layer = 8 * sizes.hidden_size + 4 * sizes.intermediate_size
        to_score = tokens * sizes.num_hidden_layers * per_token_and_layer
        to_score += 2 * scored_tokens * sizes.vocab_size
        llama = sizes.for_decoder()
        keys_and_values = 2 * llama["layers"] * llama["key_value_heads"] * llama["head_units"]
        return round(max(to_score, 2 * decoded_tokens * keys_and_values))


def _check_room(size: int, what: str, remedy: str, margin: float = 1) -> None:
    """Refuses work whose `size` in bytes is more than there is, since Linux kills it in silence.

    The estimates are low, so that without a `margin` nothing is refused that would have run.
    """
    needed = round(margin * (_TENSORFLOW_BYTES + size))
    available = memory_within_reach()
    if needed > available:
        raise TrainingError(
            f"Out of memory. {what} needs about {readable_size(needed)}, and "
            f"{readable_size(available)} is free. {remedy}"
        )


def memory_within_reach() -> int:
    """Returns the bytes that this process holds or could still get, within a container's limit."""
    system = psutil.virtual_memory().available + psutil.swap_memory().free
    limits = [psutil.Process().memory_info().rss + system]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)
