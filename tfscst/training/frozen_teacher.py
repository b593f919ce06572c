"""A trained teacher, with its initial state for each image of the corpus."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfscst.distributed.group import ALONE, WorkerGroup
from tfscst.features.batches import batches
from tfscst.features.cache import CachedFeatures
from tfscst.models.decoder import Decoder
from tfscst.support.terminal import progress
from tfscst.text.references import References
from tfscst.training.corpus import Corpus

_REFERENCES_A_BATCH = 250


@dataclass
class FrozenTeacher:
    """Encoding the references once spares each step the encoder, and an FC student the regions."""

    decoder: Decoder
    corpus: Corpus
    workers: WorkerGroup = ALONE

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
        size = references.images_within(_REFERENCES_A_BATCH)

        def of_share(images: range) -> dict[str, np.ndarray]:
            parts = []
            with progress("Encoding the references", len(images)) as bar:
                for batch in batches(features, images, size, True, references):
                    parts.append(self._encode(batch).numpy()[batch["weight"] > 0, 0])
                    bar.advance(len(parts[-1]))
            return {"states": np.concatenate(parts)}

        return np.concatenate([it["states"] for it in self.workers.spread(len(features), of_share)])
