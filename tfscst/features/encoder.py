"""Encodes each photo, with a frozen backbone, as a mean feature and a grid of regions."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfscst.config.settings import EncoderSettings
from tfscst.data.examples import Example
from tfscst.features import preprocessing
from tfscst.features.backbones import load_backbone
from tfscst.features.digests import file_digests
from tfscst.features.preprocessing import OWN_SIZE, load_photo
from tfscst.features.source import Encoded, Source, Unreadable
from tfscst.support.events import Events

# A CPU gains nothing from larger batches.
_CPU_BATCH, _GPU_BATCH = 4, 64


class Encoder(Source):
    """Computes features from photos, with the network that `settings.preset` names.

    Attributes:
        batch_size: how many photos `encode_files` passes through the network at once.
        encode_pixels: this encoder's `__call__`, as a `tf.function`.
    """

    locations: int

    def __init__(self, settings: EncoderSettings) -> None:
        self.settings, self.name = settings, settings.preset
        self._adapter, self._scaling = load_backbone(settings)
        self.size = self._adapter.size
        self.locations = self.usual_regions = settings.grid**2
        self.weights_digest = self._digest_weights()
        side = settings.image_size
        batch_size = _GPU_BATCH if tf.config.list_logical_devices("GPU") else _CPU_BATCH
        # Photos at their own sizes go one at a time, because padding would change their features.
        self.batch_size = batch_size if side else 1
        # XLA is not used, because it makes a ResNet slower on a CPU.
        self.encode_pixels = tf.function(
            self.__call__, input_signature=[tf.TensorSpec([None, side, side, 3])], autograph=False
        )

    @property
    def identity(self) -> dict[str, int | str | None]:
        return {
            "weights": self.weights_digest,
            "preprocessing": preprocessing.VERSION,
            "image_size": self.settings.image_size,
            "grid": self.settings.grid,
            "layers": self.settings.layers,
            "size": self.size,
        }

    def __call__(self, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the mean features [batch, size] and the regions [batch, grid * grid, size].

        Regions run row by row. Both results are rounded to float16, so that fresh features equal
        cached ones.

        Args:
            pixels: RGB [batch, height, width, 3] in float32, from 0 to 255.
        """
        mean, pooled = self._adapter.features(pixels * self._scaling.scale + self._scaling.offset)
        regions = tf.reshape(pooled, [-1, self.locations, self.size])
        return tf.cast(mean, tf.float16), tf.cast(regions, tf.float16)

    def digests(
        self, examples: Sequence[Example], cache_root: Path, events: Events | None = None
    ) -> list[str | Unreadable]:
        photos = [example.photo for example in examples]
        digests = file_digests(photos, cache_root, events)
        return [digests.get(photo) or Unreadable("it cannot be opened") for photo in photos]

    def encode_examples(self, examples: Sequence[Example]) -> Iterator[Encoded | Unreadable]:
        return self.encode_files([example.photo for example in examples])

    def encode_files(self, paths: Sequence[Path]) -> Iterator[Encoded | Unreadable]:
        batch_size = self.batch_size
        with ThreadPoolExecutor() as pool:
            upcoming = pool.map(self._load, paths[:batch_size])
            for start in range(batch_size, len(paths) + batch_size, batch_size):
                loaded = list(upcoming)
                # Threads decode the next batch while the network runs on this one.
                upcoming = pool.map(self._load, paths[start : start + batch_size])
                pixels = [photo for photo in loaded if isinstance(photo, np.ndarray)]
                outputs = map(np.asarray, self.encode_pixels(np.stack(pixels))) if pixels else ()
                encoded: Iterator[Encoded] = zip(*outputs, strict=True)
                for photo in loaded:
                    yield photo if isinstance(photo, Unreadable) else next(encoded)

    def _load(self, photo: Path) -> np.ndarray | Unreadable:
        """Returns the photo's pixels [height, width, 3], or the reason it cannot be read."""
        try:
            return load_photo(photo, self.settings.image_size or OWN_SIZE)
        except Unreadable as problem:
            return problem

    def _digest_weights(self) -> str:
        """Returns a hash of the network's weights and of its scaling of pixels."""
        # Sorted, so that the order in which a Keras version lists weights does not matter.
        hashes = sorted(
            hashlib.sha256(np.asarray(values, "<f4").tobytes()).digest()
            for values in (*self._adapter.network.weights, *self._scaling)
        )
        return hashlib.sha256(b"".join(hashes)).hexdigest()[:32]
