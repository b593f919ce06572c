"""Fits a run on a pretrained captioner to its data and its machine. It imports no TensorFlow."""

import math
from collections.abc import Iterable

import numpy as np

from tfscst.config.decoders import LONGEST_CAPTION
from tfscst.config.settings import Config
from tfscst.data.examples import Dataset
from tfscst.models.smolvlm.memory import check_memory_to_train
from tfscst.models.smolvlm.model import PretrainedModel
from tfscst.text.references import Targets

_FITTING_SHARE = 0.99


def with_length_limit(config: Config, dataset: Dataset) -> Config:
    """Returns the config with a pretrained captioner's `max_length` raised to suit the captions.

    A word takes one token in English and several in other scripts, so no default suits all.
    """
    decoder = config.decoder
    if not decoder.base_model or "max_length" in decoder.model_fields_set:
        return config
    captions = [example.captions for example in dataset.split("train")]
    lengths = Targets(captions, PretrainedModel.open(decoder.base_model).tokenizer).lengths
    fitting = np.quantile(lengths, _FITTING_SHARE, method="higher")
    max_length = int(np.clip(fitting, decoder.max_length, LONGEST_CAPTION))
    decoder = decoder.model_copy(update={"max_length": max_length})
    return config.model_copy(update={"decoder": decoder})


def check_memory_of_stages(
    model: PretrainedModel, config: Config, stages: Iterable[str], dataset: Dataset, workers: int
) -> None:
    """Raises a `TrainingError` if a typical step of one of `stages` would not fit in memory."""
    targets = Targets([example.captions for example in dataset.split("train")], model.tokenizer)
    limit = config.decoder.max_length
    length = np.minimum(targets.lengths, limit).mean()
    for name in stages:
        stage = config.stages[name]
        images = math.ceil(min(stage.batch_size, len(targets)) / (workers * stage.micro_batches))
        rows = stage.trained_rows(len(targets.lengths) / len(targets))
        decoded = images * stage.decoded_rows(limit) * limit
        check_memory_to_train(model, name, images, round(images * rows * length), decoded)
