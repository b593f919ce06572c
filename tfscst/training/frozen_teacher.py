"""A trained teacher, with its initial state for each image of the corpus."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfscst.data.references import References
from tfscst.features.batches import batches
from tfscst.features.cache import CachedFeatures
from tfscst.models.decoder import Decoder
from tfscst.support.terminal import progress
from tfscst.training.corpus import Corpus

_REFERENCES_A_BATCH = 250


@dataclass
class FrozenTeacher:
    """Encoding the references once spares each step the encoder, and an FC student the regions."""

    decoder: Decoder
    corpus: Corpus

    def __post_init__(self) -> None:
        self._encode = tf.function(self.decoder.initial_hidden, jit_compile=True, autograph=False)

    @cached_property
    def training_states(self) -> np.ndarray:
        return self.encode(self.corpus.features, self.corpus.references)

    @cached_property
    def validation_states(self) -> np.ndarray:
        return self.encode(self.corpus.validation_features, self.corpus.validation_references)

    def encode(self, features: CachedFeatures, references: References) -> np.ndarray:
        """Returns the states [images, n] that the weights give now."""
        count, size = len(features), references.images_within(_REFERENCES_A_BATCH)
        states = np.empty((count, self.decoder.depth * self.decoder.units), np.float32)
        with progress("Encoding the references", count) as bar:
            for index, batch in enumerate(batches(features, range(count), size, True, references)):
                part = states[index * size :][:size]
                part[:] = self._encode(batch)[: len(part), 0]
                bar.advance(len(part))
        return states
