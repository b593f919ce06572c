"""HSG's teacher, with its initial state for each image of the corpus."""

from functools import cached_property

import numpy as np
import tensorflow as tf

from tfscst.distributed.group import ALONE, WorkerGroup
from tfscst.features.batches import batches
from tfscst.models.decoder import Decoder
from tfscst.support.events import Events
from tfscst.support.terminal import progress
from tfscst.training.corpus import Corpus, Split

_CAPTIONS_A_BATCH = 250


class FrozenTeacher:
    """Encodes each image's references once, which spares each step the teacher's encoder.

    It also spares an FC student the regions, which only that encoder reads.
    """

    def __init__(
        self,
        decoder: Decoder,
        corpus: Corpus,
        workers: WorkerGroup = ALONE,
        events: Events | None = None,
    ) -> None:
        self.decoder, self._corpus, self._workers, self._events = decoder, corpus, workers, events
        self._encode = tf.function(decoder.initial_hidden, jit_compile=True, autograph=False)

    @cached_property
    def training_states(self) -> np.ndarray:
        return self.encode(self._corpus.training)

    @cached_property
    def validation_states(self) -> np.ndarray:
        return self.encode(self._corpus.validation)

    def encode(self, split: Split) -> np.ndarray:
        """Returns the initial states [images, size] that the teacher's weights give now."""
        size = split.targets.images_within(_CAPTIONS_A_BATCH)

        def of_share(images: range) -> dict[str, np.ndarray]:
            states = []
            with progress("Encoding the references", len(images), events=self._events) as bar:
                for batch in batches(split.features, images, size, True, split.annotations):
                    states.append(self._encode(batch).numpy()[batch["weight"] > 0, 0])
                    bar.advance(len(states[-1]))
            return {"states": np.concatenate(states)}

        shares = self._workers.spread(len(split), of_share)
        return np.concatenate([share["states"] for share in shares])
