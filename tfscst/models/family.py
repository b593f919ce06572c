"""What differs between the families of models. Other code never asks which family it has."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfscst.config.settings import Config, EncoderSettings
from tfscst.config.stages import Stage
from tfscst.config.values import Precision
from tfscst.data.examples import Dataset
from tfscst.features.source import Source
from tfscst.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tfscst.models.decoder import Decoder


class Family(ABC):
    """Makes the parts of the model that a config describes.

    Making one imports no TensorFlow, so a config can be fitted to its data before that loads.
    """

    def __init__(self, config: Config) -> None:
        self.config = config

    @property
    def base_digest(self) -> str | None:
        """A hash of the published weights that a run builds on and does not store, if any."""
        return None

    @abstractmethod
    def fit_config(self, dataset: Dataset) -> Config:
        """Returns the config with the settings that follow from the dataset."""

    def check_memory(  # noqa: B027
        self, dataset: Dataset, stages: Iterable[str], workers: int, margin: float = 1
    ) -> None:
        """Raises a `TrainingError` if `margin` times a stage's least need of memory is not free."""

    @abstractmethod
    def choose_words(self, counts: Counter[str]) -> list[str]:
        """Returns the words that a new run stores for its tokenizer, given their counts."""

    @abstractmethod
    def tokenizer(self, words: Sequence[str], spellings: Mapping[str, str]) -> Tokenizer:
        """Returns the tokenizer of a run that stores these words."""

    @abstractmethod
    def encoder_settings(self) -> EncoderSettings:
        """Returns the settings of the encoder that reads the photos."""

    @abstractmethod
    def new_decoder(self, tokenizer: Tokenizer, encoder: Source) -> "Decoder":
        """Returns a decoder with the weights that training starts from."""

    def write_for_others(self, weights: Mapping[str, np.ndarray], folder: Path) -> None:  # noqa: B027
        """Adds to a packed model the files by which other libraries load its weights, if any do."""

    def training_precision(self, stage: Stage) -> Precision:
        """Returns the config's `precision` for a stage, with `auto` decided for this machine."""
        return "float32" if self.config.precision == "auto" else self.config.precision

    def captioning_precision(self, encoder: Source) -> str:
        """Returns the number type of the decoder's products when it only captions."""
        return "float32"

    def fast_decoder(self, encoder: Source, keeps_conversion: bool = True) -> "Decoder | None":
        """Returns a faster decoder that takes the same weights and only captions, or None.

        Args:
            keeps_conversion: false if its weights will soon be replaced.
        """
        return None
