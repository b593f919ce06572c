"""From batches of features to text, by compiled beam search."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.decoding.beam import is_real
from tfscst.decoding.searcher import Searcher
from tfscst.features.batches import batches
from tfscst.features.cache import CachedFeatures
from tfscst.models.decoder import Decoder
from tfscst.support.errors import InputError
from tfscst.support.terminal import progress
from tfscst.text.vocabulary import PAD, Vocabulary

_IMAGES_A_BATCH, _MOST_ROWS_A_BATCH = 50, 250

Batches = Sequence[Mapping[str, tf.Tensor | np.ndarray]]
"""The same images' features, for each member of an ensemble or for one decoder."""


class Caption(NamedTuple):
    text: str
    log_probability: float
    ids: np.ndarray
    """[positions]"""

    @property
    def mean_log_probability(self) -> float:
        """For each token, EOS included."""
        return self.log_probability / int(np.sum(self.ids != PAD))


class CaptionWriter:
    """Compiles once for each batch size, and follows the decoders' weights as they change."""

    def __init__(
        self,
        decoders: Sequence[Decoder],
        vocabulary: Vocabulary,
        max_length: int,
        beam: int = 1,
        top: int = 1,
    ) -> None:
        self._members, self._vocabulary = decoders, vocabulary
        searcher = Searcher(decoders, max_length, beam, top)
        self.batch_size = max(1, min(_IMAGES_A_BATCH, _MOST_ROWS_A_BATCH // beam))
        self._search = tf.function(searcher.best, jit_compile=True, autograph=False)
        self._watch = tf.function(searcher.attention, jit_compile=True, autograph=False)

    def write(self, features: Batches) -> list[list[Caption]]:
        """Returns each image's best captions, best first. Pruning may leave fewer than `top`."""
        ids, scores = map(np.asarray, self._search(features))
        return [
            [
                Caption(self._vocabulary.decode(row), float(score), row)
                for row, score in zip(*of_image, strict=True)
                if is_real(score)
            ]
            for of_image in zip(ids, scores, strict=True)
        ]

    def write_all(self, features: Sequence[CachedFeatures], task: str) -> list[Caption]:
        count = len(features[0])
        captions: list[Caption] = []
        size = min(self.batch_size, count)
        streams = (
            batches(own, range(count), size, member.attends)
            for own, member in zip(features, self._members, strict=True)
        )
        with progress(task, count) as bar:
            for batch in zip(*streams, strict=True):
                written = self.write(batch)[: count - len(captions)]
                captions += [best for best, *_ in written]
                bar.advance(len(written))
        return captions

    def attention(self, features: Batches, captions: Sequence[Caption]) -> np.ndarray:
        """Returns where the model looks as it writes each word: [images, positions, regions]."""
        looks = self._watch(features, np.stack([[it.ids] for it in captions]))
        if looks is None:
            raise InputError("--attention needs a decoder whose `step` gives its attention.")
        return np.asarray(looks[:, 0])
