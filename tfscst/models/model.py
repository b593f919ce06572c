"""A model's encoder."""

from pathlib import Path

from tfscst.config.encoder import EncoderSettings
from tfscst.config.settings import Config
from tfscst.features.devices import devices_to_share
from tfscst.features.encoder import Encoder
from tfscst.features.ready import ReadyFeatures
from tfscst.features.source import Source
from tfscst.models.smolvlm.encoder import SMOLVLM_ADAPTERS
from tfscst.models.smolvlm.model import PretrainedModel
from tfscst.support.cache_folder import cache_folder


def open_source(config: Config, size: int | None = None) -> Source:
    """Returns the ready-made features that `config` names, or else its encoder.

    Args:
        size: the feature size that a trained run expects. With it, ready-made features need not
            be read to learn their size.
    """
    if config.data.features:
        return ReadyFeatures(Path(config.data.features), cache_folder(config.cache_dir), size)
    return Encoder(encoder_settings(config), devices_to_share(config), SMOLVLM_ADAPTERS)


def encoder_settings(config: Config) -> EncoderSettings:
    """Returns the config's encoder, which for a pretrained captioner is that model's own."""
    if not (name := config.decoder.base_model):
        return config.encoder
    sizes = PretrainedModel.open(name).architecture
    own = {"preset": name, "image_size": sizes.vision_config.image_size, "grid": sizes.grid}
    return config.encoder.model_copy(update=own)
