"""The demo's encoder: a small network with fixed random weights, which needs no download."""

import keras
import numpy as np

from tfscst.features.scaling import PixelScaling

DEMO_SCALING = PixelScaling(np.asarray(2 / 255, np.float32), np.asarray(-1, np.float32))
"""Maps pixels to the range from -1 to 1."""


def build_demo_network() -> keras.Model:
    """Returns a network from [batch, height, width, 3] to [batch, height / 8, width / 8, 192].

    Its weights are the same on every call, because runs and cached features record their digest.
    """
    network = keras.Sequential([keras.Input((None, None, 3))])
    for filters, kernel_size in ((32, 5), (64, 3), (192, 3)):
        network.add(keras.layers.Conv2D(filters, kernel_size, padding="same", activation="relu"))
        network.add(keras.layers.MaxPooling2D())
    # Unlike NumPy's newer generators, RandomState gives the same numbers in every version.
    rng = np.random.RandomState(0)
    for convolution in network.layers[::2]:
        kernel = rng.standard_normal(convolution.kernel.shape)
        fan_in = np.prod(kernel.shape[:3])
        convolution.kernel.assign(kernel * np.sqrt(2 / fan_in))
    return network
