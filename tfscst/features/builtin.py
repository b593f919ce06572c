"""The encoders that need no download. Runs record their weights' digest, so those never change."""

from collections.abc import Callable

import keras
import numpy as np

_DIRECTIONS = 12
_EDGE_RADIUS = 3
_CELL = 32


def random_network() -> keras.Model:
    """Returns a network of random weights, whose maps are [batch, height / 8, width / 8, 192]."""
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


def shapes_network() -> keras.Model:
    """Returns the demo's encoder: fixed filters for hues, and for shapes' edges and corners.

    Its maps have a cell for each 32×32 pixels, with the strength of each filter.
    """
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)
    # Red, green and blue lie a third of a turn apart, so grey gives 0 for every hue.
    to_hues = np.cos(angles - 2 * np.pi / 3 * np.arange(3)[:, None])
    down, across = np.mgrid[-_EDGE_RADIUS : _EDGE_RADIUS + 1, -_EDGE_RADIUS : _EDGE_RADIUS + 1]
    slopes = across[..., None] * np.cos(angles) + down[..., None] * np.sin(angles)
    slopes *= np.exp(-(down**2 + across**2) / 4)[..., None]
    slopes /= slopes.clip(min=0).sum(axis=(0, 1))  # an edge that faces a filter gives it about 1

    # A pixel differs from its surroundings by over a half at a corner, inner or outer.
    surround = np.hypot(down, across) <= _EDGE_RADIUS + 0.5
    contrast = (np.hypot(down, across) == 0) - surround / surround.sum()

    pixels = keras.Input((None, None, 3))
    hues = _filtered(pixels, to_hues[None, None], threshold=0.4)
    coloured = keras.ops.minimum(_filtered(hues, np.ones((1, 1, _DIRECTIONS, 1)), threshold=0), 1)
    edges = _filtered(coloured, slopes[:, :, None], threshold=0.85)
    corners = _filtered(coloured, np.stack([contrast, -contrast], -1)[:, :, None], threshold=0.42)
    hues = keras.ops.relu(hues - 0.9 * keras.ops.max(hues, axis=-1, keepdims=True))  # the nearest
    strongest = keras.layers.MaxPooling2D(_CELL, padding="same")
    average = keras.layers.AveragePooling2D(_CELL, padding="same")
    cells = [strongest(hues), average(coloured), strongest(edges), average(edges)]
    cells += [strongest(corners), average(corners)]
    return keras.Model(pixels, keras.layers.Concatenate()(cells))


def _filtered(maps: keras.KerasTensor, kernel: np.ndarray, threshold: float) -> keras.KerasTensor:
    """Returns how far the responses to a kernel [side, side, inputs, outputs] pass `threshold`."""
    side, _, _, outputs = kernel.shape
    layer = keras.layers.Conv2D(outputs, side, padding="same", activation="relu")
    responses = layer(maps)
    # Rounding hides the last bits, in which machines' cosines differ.
    layer.set_weights([kernel.round(4) + 0.0, np.full(outputs, -threshold)])
    return responses


BUILTIN_NETWORKS: dict[str, Callable[[], keras.Model]] = {
    "builtin:random": random_network,
    "builtin:shapes": shapes_network,
}
