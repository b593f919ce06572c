"""HSG's teacher, with its initial state for each image of the corpus."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfscst.models.decoder import Decoder
from tfscst.support.terminal import Events, progress
from tfscst.support.workers import ALONE, WorkerGroup
from tfscst.training.corpus import Corpus, Split

_CAPTIONS_A_BATCH = 250


@dataclass(eq=False)
class FrozenTeacher:
    """Encodes each image's references once, which spares each step the teacher's encoder.

    It also spares an FC student the regions, which only that encoder reads.
    """

    decoder: Decoder
    corpus: Corpus
    workers: WorkerGroup = ALONE
    events: Events | None = None

    def __post_init__(self) -> None:
        self._encode = tf.function(self.decoder.initial_hidden, jit_compile=True, autograph=False)

    @cached_property
    def training_states(self) -> np.ndarray:
        return self.encode(self.corpus.training)

    @cached_property
    def validation_states(self) -> np.ndarray:
        return self.encode(self.corpus.validation)

    def encode(self, split: Split) -> np.ndarray:
        """Returns the initial states [images, size] that the teacher's weights give now."""

        def encode_share(images: range) -> dict[str, np.ndarray]:
            states = []
            example_ids = []
            with progress("Encoding the references", len(images), events=self.events) as bar:
                for batch in split.whole_batches(images, _CAPTIONS_A_BATCH, with_regions=True):
                    is_real = batch["weight"].numpy() > 0
                    states.append(self._encode(batch).numpy()[is_real, 0])
                    example_ids.append(batch["example_id"].numpy()[is_real])
                    bar.advance(len(states[-1]))
            return {"states": np.concatenate(states)[np.argsort(np.concatenate(example_ids))]}

        shares = self.workers.spread(len(split), encode_share)
        return np.concatenate([share["states"] for share in shares])
