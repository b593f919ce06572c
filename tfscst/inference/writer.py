"""From batches of features to text, by compiled beam search."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.data.vocabulary import Vocabulary
from tfscst.decoding.beam import beam_search
from tfscst.features.batches import batches
from tfscst.features.cache import CachedFeatures
from tfscst.models.decoder import Decoder
from tfscst.support.terminal import progress

_IMAGES_A_BATCH, _MOST_ROWS_A_BATCH = 50, 250


class Caption(NamedTuple):
    text: str
    log_probability: float


class CaptionWriter:
    """Compiles once for each batch size, and follows the decoder's weights as they change."""

    def __init__(
        self, decoder: Decoder, vocabulary: Vocabulary, max_length: int, beam: int = 1
    ) -> None:
        self._decoder, self._vocabulary = decoder, vocabulary
        self.batch_size = max(1, min(_IMAGES_A_BATCH, _MOST_ROWS_A_BATCH // beam))
        self._search = tf.function(
            lambda batch: beam_search(decoder, batch, beam, max_length),
            jit_compile=True,
            autograph=False,
        )

    def write(self, batch: Mapping[str, tf.Tensor | np.ndarray]) -> list[Caption]:
        ids, scores = (it.numpy()[:, 0] for it in self._search(batch))
        return [
            Caption(self._vocabulary.decode(row), float(score))
            for row, score in zip(ids, scores, strict=True)
        ]

    def write_all(self, features: CachedFeatures, task: str) -> list[Caption]:
        count = len(features)
        captions: list[Caption] = []
        size = min(self.batch_size, count)
        with progress(task, count) as bar:
            for batch in batches(features, range(count), size, self._decoder.attends):
                written = self.write(batch)[: count - len(captions)]
                captions += written
                bar.advance(len(written))
        return captions
