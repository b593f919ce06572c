"""Finds a preset's folder, downloading it if need be, and reads what keras-hub stores there.

A preset is a folder in keras-hub's, transformers' or timm's format, or `hf://OWNER/NAME` of one.
keras-hub and huggingface_hub are imported inside functions, because they are slow to import and
the demo needs neither.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from tfscst.config.preflight import check_preset
from tfscst.config.settings import HUB_PREFIX
from tfscst.support.errors import InputError
from tfscst.support.files import read_json, user_path

_CONFIG_FILE = "config.json"
_MODEL_FILES = ("*.json", "*.safetensors", "*.weights.h5")

_Loaded = TypeVar("_Loaded")


class PixelScaling(NamedTuple):
    """A network reads `pixels * scale + offset`, where pixels run from 0 to 255.

    Each field is float32, and is a scalar or has one value for each colour channel.
    """

    scale: np.ndarray
    offset: np.ndarray


def find_config(preset: str) -> Path:
    """Returns a folder with the preset's `config.json`. No weights are downloaded for this."""
    if not preset.startswith(HUB_PREFIX):
        check_preset(preset)
        return user_path(preset)
    return _cached_folder(preset) or _download(preset, [_CONFIG_FILE])


def load_preset(preset: str, load: Callable[[Path], _Loaded]) -> _Loaded:
    """Returns `load(folder)` for the preset's folder, after downloading whatever that lacks.

    A preset that loads from the Hugging Face cache needs no network, and keeps its weights when
    its repository changes.
    """
    if not preset.startswith(HUB_PREFIX):
        return load(user_path(preset))
    if folder := _cached_folder(preset):
        # The cache may hold only some of the files, and only the hub can list them all.
        with suppress(Exception):
            return load(folder)
    return load(_download(preset, _MODEL_FILES))


def read_pixel_scaling(folder: Path) -> PixelScaling:
    """Returns the scaling of pixels that the preset's network was trained with.

    The rest of keras-hub's image converter goes unused: it crops, and captions describe whole
    photos.
    """
    from keras_hub.layers import ImageConverter

    if (converter := ImageConverter.from_preset(str(folder))) is not None:
        scale = 1 if converter.scale is None else converter.scale
        offset = 0 if converter.offset is None else converter.offset
    else:  # keras-hub makes no converter for most presets in transformers' format
        processor = read_json(folder / "preprocessor_config.json")
        mean, deviation = np.array(processor["image_mean"]), np.array(processor["image_std"])
        scale, offset = processor.get("rescale_factor", 1 / 255) / deviation, -mean / deviation
    return PixelScaling(np.asarray(scale, np.float32), np.asarray(offset, np.float32))


def _cached_folder(preset: str) -> Path | None:
    """Returns the preset's folder in the Hugging Face cache, if its `config.json` is there."""
    import huggingface_hub

    with suppress(ValueError, OSError):  # `_download` reports a bad name or cache
        config = huggingface_hub.try_to_load_from_cache(_repository(preset), _CONFIG_FILE)
        if isinstance(config, str):
            return Path(config).parent
    return None


def _download(preset: str, patterns: Sequence[str]) -> Path:
    """Downloads the files that match `patterns` and are not yet cached. Returns their folder."""
    import huggingface_hub

    try:
        folder = huggingface_hub.snapshot_download(_repository(preset), allow_patterns=[*patterns])
    except Exception as error:  # the hub, its HTTP client and the disk all raise their own
        raise InputError(
            f"encoder.preset: '{preset}' could not be downloaded ({type(error).__name__}). Check "
            "the name and the network, or copy the model here and set encoder.preset to its folder."
        ) from None
    return Path(folder)


def _repository(preset: str) -> str:
    return preset.removeprefix(HUB_PREFIX)
