"""Reads the scaling of pixels that a preset's network was trained with."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfscst.support.files import read_json


class PixelScaling(NamedTuple):
    """A network reads `pixels * scale + offset`, where pixels run from 0 to 255.

    Each field is float32, and is a scalar or has one value for each colour channel.
    """

    scale: np.ndarray
    offset: np.ndarray


def read_pixel_scaling(folder: Path) -> PixelScaling:
    """Returns the scaling of a preset in keras-hub's, transformers' or timm's format.

    The rest of keras-hub's image converter goes unused: it crops, and captions describe whole
    photos.
    """
    from keras_hub.layers import ImageConverter  # slow to import, and the demo does without it

    if (converter := ImageConverter.from_preset(str(folder))) is None:
        return read_processor_scaling(folder)  # as for most presets in transformers' format
    scale = 1 if converter.scale is None else converter.scale
    offset = 0 if converter.offset is None else converter.offset
    return PixelScaling(np.asarray(scale, np.float32), np.asarray(offset, np.float32))


def read_processor_scaling(folder: Path) -> PixelScaling:
    """Returns the scaling that transformers' image processor would apply."""
    processor = read_json(folder / "preprocessor_config.json")
    mean, deviation = np.array(processor["image_mean"]), np.array(processor["image_std"])
    scale, offset = processor.get("rescale_factor", 1 / 255) / deviation, -mean / deviation
    return PixelScaling(np.asarray(scale, np.float32), np.asarray(offset, np.float32))
