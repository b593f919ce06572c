"""Loads the network that turns pixels into a feature map."""

from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from tfscst.config.settings import DEMO_ENCODER, HUB_PREFIX
from tfscst.support.errors import InputError
from tfscst.support.files import user_path

_HUB_FILES = ("*.json", "*.safetensors", "*.weights.h5")


class Backbone(NamedTuple):
    network: keras.Model
    """Maps [batch, side, side, 3] to [batch, height, width, size]."""
    scale: np.ndarray
    offset: np.ndarray
    """The network reads `pixels * scale + offset`, for pixels from 0 to 255."""


def load_backbone(preset: str) -> Backbone:
    if preset == DEMO_ENCODER:
        return _random_backbone()
    folder = _download(preset) if preset.startswith(HUB_PREFIX) else user_path(preset)
    if not folder.is_dir():
        raise InputError(
            f"encoder.preset: '{preset}' is not a folder. Give a local model's folder, or a "
            "Hugging Face name such as hf://timm/resnet50.a1_in1k."
        )
    import keras_hub  # slow to import, and the demo does without it

    try:
        network = keras_hub.models.Backbone.from_preset(str(folder))
        converter = keras_hub.layers.ImageConverter.from_preset(str(folder))
    except Exception as error:  # each model's converter raises errors of its own
        raise InputError(
            f"encoder.preset: keras-hub cannot load '{preset}' as an image encoder "
            f"({str(error).strip().splitlines()[0]}). Try hf://timm/resnet50.a1_in1k."
        ) from None
    shape = network.output_shape
    if converter is None or not isinstance(shape, tuple) or len(shape) != 4:
        raise InputError(
            f"encoder.preset: '{preset}' gives no grid of features. Choose a convolutional "
            "encoder, such as hf://timm/resnet50.a1_in1k."
        )
    # Only the converter's scaling is used: it would also crop, and captions describe whole photos.
    scale = 1 if converter.scale is None else converter.scale
    offset = 0 if converter.offset is None else converter.offset
    return Backbone(network, np.asarray(scale, np.float32), np.asarray(offset, np.float32))


def _download(preset: str) -> Path:
    """Returns the model's folder. One that is already on disk needs no network."""
    import huggingface_hub

    name = preset.removeprefix(HUB_PREFIX)
    try:
        for weights in ("model.safetensors", "model.weights.h5"):
            found = huggingface_hub.try_to_load_from_cache(name, weights)
            # Other libraries fetch the weights alone.
            if isinstance(found, str) and Path(found).with_name("config.json").exists():
                return Path(found).parent
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(_HUB_FILES)))
    except Exception as error:  # the hub, its HTTP client and the disk all raise their own
        raise InputError(
            f"encoder.preset: '{preset}' could not be downloaded ({type(error).__name__}). Check "
            "the name and the network, or copy the model here and set encoder.preset to its folder."
        ) from None


def _random_backbone() -> Backbone:
    """A small network with fixed random weights: enough for the demo's shapes, and no download."""
    network = keras.Sequential([keras.Input((None, None, 3))])
    for filters, side in ((32, 5), (64, 3), (192, 3)):
        network.add(keras.layers.Conv2D(filters, side, padding="same", activation="relu"))
        network.add(keras.layers.MaxPooling2D())
    # Unlike NumPy's newer generators, RandomState gives the same numbers in every version.
    chance = np.random.RandomState(0)
    for layer in network.layers[::2]:
        kernel = chance.standard_normal(layer.kernel.shape)
        layer.kernel.assign(kernel * np.sqrt(2 / np.prod(kernel.shape[:3])))
    return Backbone(network, np.asarray(2 / 255, np.float32), np.asarray(-1, np.float32))
