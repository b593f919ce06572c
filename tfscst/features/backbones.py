"""Loads the network that turns pixels into features."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfscst.config.preflight import check_preset
from tfscst.config.settings import DEMO_ENCODER, HUB_PREFIX, EncoderSettings
from tfscst.features.pooling import adaptive_max_pool, adaptive_mean_pool
from tfscst.support.errors import InputError
from tfscst.support.files import read_json, user_path

_HUB_FILES = ("*.json", "*.safetensors", "*.weights.h5")
_EXAMPLES = "hf://facebook/dinov2-small or hf://timm/resnet50.a1_in1k"
_CONV4, _CONV5 = 2, 3  # keras-hub's numbers for these stacks of a ResNet


_Features = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


class Backbone(NamedTuple):
    network: keras.Model
    features: _Features
    """Maps [batch, height, width, 3] to means [batch, size] and [batch, grid, grid, size]."""
    size: int
    scale: np.ndarray
    offset: np.ndarray
    """The network reads `pixels * scale + offset`, for pixels from 0 to 255."""


def load_backbone(settings: EncoderSettings) -> Backbone:
    preset = settings.preset
    network, *scaling = _random_network() if preset == DEMO_ENCODER else _load(settings)
    shape = network.output_shape
    if settings.layers == "stacked":
        blocks = _odd_blocks(network, preset)
        stacked, size = keras.Model(network.input, blocks), sum(it.shape[-1] for it in blocks)
        return Backbone(network, _of_maps(stacked, settings.grid), size, *scaling)
    if not isinstance(shape, tuple) or not (len(shape) == 4 or hasattr(network, "patch_size")):
        raise InputError(f"encoder.preset: '{preset}' gives no grid of features. Try {_EXAMPLES}.")
    features = (
        _of_maps(network, settings.grid) if len(shape) == 4 else _of_tokens(network, settings)
    )
    return Backbone(network, features, shape[-1], *scaling)


def _of_maps(network: keras.Model, grid: int) -> _Features:
    """The SCST paper's pooling, of each map that the network gives."""

    def features(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        maps = tf.nest.flatten(network(pixels, training=False))
        mean = tf.concat([tf.reduce_mean(it, axis=(1, 2)) for it in maps], axis=-1)
        return mean, tf.concat([adaptive_max_pool(it, grid) for it in maps], axis=-1)

    return features


def _odd_blocks(network: keras.Model, preset: str) -> list[keras.KerasTensor]:
    """FC-15K's layers: blocks 1, 3, 5... of conv4 and conv5, less conv4's 23rd."""
    if not (counts := getattr(network, "stackwise_num_blocks", None)) or len(counts) <= _CONV5:
        raise InputError(f"encoder.layers: `stacked` needs a ResNet, which '{preset}' is not.")
    return [
        network.get_layer(f"stack{stack}_block{block - 1}_out").output
        for stack in (_CONV4, _CONV5)
        for block in range(1, counts[stack] + 1, 2)
        if (stack, block) != (_CONV4, 23)
    ]


def _of_tokens(network: keras.Model, settings: EncoderSettings) -> _Features:
    """A ViT's class token stands for the mean. Its patches are signed, and so are averaged."""
    side, patch = network.image_shape[0], int(np.max(network.patch_size))
    if settings.image_size != side or side % patch:
        wanted = f"a multiple of {patch}, such as {16 * patch}" if _any_size(network) else side
        raise InputError(f"encoder.image_size: '{settings.preset}' needs {wanted}.")
    cells = side // patch

    def features(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        inputs = dict.fromkeys(network.input, pixels) if isinstance(network.input, dict) else pixels
        tokens = network(inputs, training=False)  # any class and register tokens, then the patches
        patches = tf.reshape(tokens[:, -(cells**2) :], [-1, cells, cells, tokens.shape[-1]])
        mean = tokens[:, 0] if tokens.shape[1] > cells**2 else tf.reduce_mean(tokens, axis=1)
        return mean, adaptive_mean_pool(patches, settings.grid)

    return features


def _any_size(network: keras.Model) -> bool:
    """Whether a ViT interpolates its position embeddings, as DINOv2 does."""
    return hasattr(network, "position_embedding_shape")


def _load(settings: EncoderSettings) -> tuple[keras.Model, np.ndarray, np.ndarray]:
    preset, side = settings.preset, settings.image_size
    folder = _download(preset) if preset.startswith(HUB_PREFIX) else user_path(preset)
    check_preset(preset)
    from keras_hub import layers, models  # slow to import, and the demo does without it

    try:
        network = models.Backbone.from_preset(str(folder), load_weights=False)
        sized = {"image_shape": (side, side, 3)} if side and _any_size(network) else {}
        network = models.Backbone.from_preset(str(folder), **sized)
        scaling = _scaling(folder, layers.ImageConverter.from_preset(str(folder)))
    except Exception as error:  # each model's converter raises errors of its own
        raise InputError(
            f"encoder.preset: keras-hub cannot load '{preset}' as an image encoder "
            f"({str(error).strip().splitlines()[0]}). Try {_EXAMPLES}."
        ) from None
    scale, offset = (np.asarray(it, np.float32) for it in scaling)
    return network, scale, offset


def _scaling(folder: Path, converter: Any) -> tuple[Any, Any]:
    """A converter would also crop, and captions describe whole photos. So only this is used."""
    if converter is not None:
        scale, offset = converter.scale, converter.offset
        return 1 if scale is None else scale, 0 if offset is None else offset
    published = read_json(folder / "preprocessor_config.json")  # keras-hub leaves this one unread
    mean, deviation = np.array(published["image_mean"]), np.array(published["image_std"])
    return published.get("rescale_factor", 1 / 255) / deviation, -mean / deviation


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


def _random_network() -> tuple[keras.Model, np.ndarray, np.ndarray]:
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
    return network, np.asarray(2 / 255, np.float32), np.asarray(-1, np.float32)
