"""Encodes each photo, with a frozen backbone, as a mean feature and a grid of regions."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfscst.config.encoder import EncoderSettings
from tfscst.data.examples import Example
from tfscst.features import preprocessing
from tfscst.features.backbones import load_backbone
from tfscst.features.digests import file_digests
from tfscst.features.photo_keys import photo_keys
from tfscst.features.preprocessing import OWN_SIZE, load_photo
from tfscst.features.source import Encoded, Photo, Source, Unreadable
from tfscst.support.events import Events
from tfscst.support.terminal import log

_GPU_BATCH, _MOST_PIXELS_A_BATCH = 64, 2**22
_DECODING_THREADS = min(16, os.cpu_count() or 1)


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
        self.size, self.resize = self._adapter.size, self._adapter.resize
        self.locations = self.usual_regions = settings.grid**2
        self.weights_digest = self._digest_weights()
        side = settings.image_size
        if not side:  # padding would change the features of photos at their own sizes
            self.batch_size = 1
        elif tf.config.list_logical_devices("GPU"):
            self.batch_size = min(_GPU_BATCH, _MOST_PIXELS_A_BATCH // side**2)
        else:
            self.batch_size = self._adapter.cpu_batch_size
        self.encode_pixels = tf.function(
            self.__call__,
            input_signature=[tf.TensorSpec([None, side, side, 3])],
            autograph=False,
            jit_compile=self._adapter.uses_xla,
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
        keys = photo_keys(file_digests(photos, cache_root, events), self.settings, cache_root)
        return [keys.get(photo) or Unreadable("it cannot be opened") for photo in photos]

    def encode_examples(self, examples: Sequence[Example]) -> Iterator[Encoded | Unreadable]:
        return self.encode_files([example.photo for example in examples])

    def encode_files(self, photos: Sequence[Photo]) -> Iterator[Encoded | Unreadable]:
        batch_size = self.batch_size
        with ThreadPoolExecutor(_DECODING_THREADS) as pool:
            upcoming = pool.map(self._load, photos[:batch_size])
            for start in range(batch_size, len(photos) + batch_size, batch_size):
                loaded = list(upcoming)
                # Threads decode the next batch while the network runs on this one.
                upcoming = pool.map(self._load, photos[start : start + batch_size])
                pixels = [photo for photo in loaded if isinstance(photo, np.ndarray)]
                outputs = map(np.asarray, self.encode_pixels(np.stack(pixels))) if pixels else ()
                encoded: Iterator[Encoded] = zip(*outputs, strict=True)
                for photo in loaded:
                    yield photo if isinstance(photo, Unreadable) else next(encoded)

    def _load(self, photo: Photo) -> np.ndarray | Unreadable:
        """Returns the photo's pixels [height, width, 3], or the reason it cannot be read."""

        def warn(doubt: str) -> None:
            log.warning(f"{photo if isinstance(photo, Path) else 'A photo in memory'}: {doubt}.")

        try:
            side = self.settings.image_size or OWN_SIZE
            return load_photo(photo, side, self.resize, self.settings, warn)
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
