"""A frozen backbone with the paper's pooling: a mean feature, and a grid of regions."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfscst.config.settings import EncoderSettings
from tfscst.features import preprocessing
from tfscst.features.backbones import load_backbone
from tfscst.features.preprocessing import UnreadablePhoto, load_photo

# A CPU gains nothing from larger batches.
_CPU_BATCH, _GPU_BATCH = 4, 64

Encoded = tuple[np.ndarray, np.ndarray]
"""A photo's mean feature [size] and regions [grid², size], in float16."""


def adaptive_max_pool(maps: tf.Tensor, grid: int) -> tf.Tensor:
    """Pools [batch, height, width, size] to [batch, grid, grid, size].

    Bins overlap when the sizes don't divide, and cells repeat when the map is the smaller.
    """
    for axis in (1, 2):
        cells = maps.shape[axis]
        if cells != grid:
            bins = [range(it * cells // grid, -(-(it + 1) * cells // grid)) for it in range(grid)]
            widest = max(map(len, bins))
            members = [[*it, *[it[-1]] * (widest - len(it))] for it in bins]
            maps = tf.reduce_max(tf.gather(maps, members, axis=axis), axis=axis + 1)
    return maps


class Encoder:
    def __init__(self, settings: EncoderSettings) -> None:
        self.settings = settings
        self._backbone = load_backbone(settings.preset)
        self.size: int = self._backbone.network.output_shape[-1]
        self.regions = settings.grid**2
        self.weights_digest = self._digest_weights()
        self.batch_size = _GPU_BATCH if tf.config.list_logical_devices("GPU") else _CPU_BATCH
        side = settings.image_size
        # Not compiled by XLA, which makes a ResNet slower on a CPU.
        self.encode_pixels = tf.function(
            self.__call__, input_signature=[tf.TensorSpec([None, side, side, 3])], autograph=False
        )

    @property
    def identity(self) -> dict[str, int | str]:
        """Everything that decides a photo's features. The encoder's name does not."""
        return {
            "weights": self.weights_digest,
            "preprocessing": preprocessing.VERSION,
            "image_size": self.settings.image_size,
            "grid": self.settings.grid,
            "size": self.size,
        }

    def __call__(self, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps pixels [batch, side, side, 3] to means [batch, size], regions [batch, n, size].

        Both are rounded to float16, so that fresh features equal cached ones.
        """
        network, scale, offset = self._backbone
        maps = network(pixels * scale + offset, training=False)
        mean = tf.reduce_mean(maps, axis=(1, 2))
        pooled = adaptive_max_pool(maps, self.settings.grid)
        regions = tf.reshape(pooled, [-1, self.regions, self.size])
        return tf.cast(mean, tf.float16), tf.cast(regions, tf.float16)

    def encode_photos(self, photos: Sequence[Path]) -> Iterator[Encoded | UnreadablePhoto]:
        """Yields each photo's features, or the reason why it has none."""
        size = self.batch_size
        with ThreadPoolExecutor() as pool:
            upcoming = pool.map(self._load, photos[:size])
            for start in range(size, len(photos) + size, size):
                loaded = list(upcoming)
                upcoming = pool.map(self._load, photos[start : start + size])
                pixels = [it for it in loaded if isinstance(it, np.ndarray)]
                outputs = map(np.asarray, self.encode_pixels(np.stack(pixels))) if pixels else ()
                encoded: Iterator[Encoded] = zip(*outputs, strict=True)
                for item in loaded:
                    yield item if isinstance(item, UnreadablePhoto) else next(encoded)

    def _load(self, photo: Path) -> np.ndarray | UnreadablePhoto:
        try:
            return load_photo(photo, self.settings.image_size)
        except UnreadablePhoto as problem:
            return problem

    def _digest_weights(self) -> str:
        network, *scaling = self._backbone
        # Sorted, so that the order in which a Keras version lists weights does not matter.
        parts = sorted(
            hashlib.sha256(np.asarray(values, "<f4").tobytes()).digest()
            for values in (*network.weights, *scaling)
        )
        return hashlib.sha256(b"".join(parts)).hexdigest()[:32]
