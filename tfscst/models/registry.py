"""The families of models."""

from tfscst.config.settings import Config
from tfscst.models.family import Family
from tfscst.models.scratch.family import FromScratch
from tfscst.models.smolvlm.family import SmolVLM

_FAMILIES: dict[str, type[Family]] = {"scratch": FromScratch, "smolvlm": SmolVLM}


def open_family(config: Config) -> Family:
    """Returns the family of the config's decoder, without importing TensorFlow."""
    return _FAMILIES[config.decoder.family](config)
