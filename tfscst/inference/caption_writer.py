"""Turns batches of features into text, by compiled beam search."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.features.batches import batches
from tfscst.features.cache import CachedFeatures
from tfscst.features.devices import SharedFunction
from tfscst.inference.confidence import Judge
from tfscst.models.captions import Captions
from tfscst.models.decoder import Decoder
from tfscst.models.decoding.constraints import constraints_for
from tfscst.models.decoding.searcher import Searcher
from tfscst.support.errors import InputError
from tfscst.support.events import Events
from tfscst.support.terminal import progress
from tfscst.text.tokenizer import Tokenizer

_IMAGES_A_BATCH, _MOST_ROWS_A_BATCH = 50, 250
_MOST_TOKENS_A_BATCH = 10_000  # a decoder may cache keys and values for each

Batches = Sequence[Mapping[str, tf.Tensor | np.ndarray]]
"""The same images' features, for each member of an ensemble or for one decoder."""


class Caption(NamedTuple):
    """One caption that a search has found."""

    text: str
    log_probability: float
    ids: np.ndarray
    """[positions], padded after EOS."""
    mask: np.ndarray
    """[positions], 1 for each token, including EOS."""
    confidence: float | None = None
    unfamiliar: bool | None = None
    """Whether its photo is unlike the training photos."""

    @property
    def mean_log_probability(self) -> float:
        """The log probability divided by the number of tokens, including EOS."""
        return self.log_probability / int(self.mask.sum())


class CaptionWriter:
    """Captions features with one decoder or an ensemble, using their weights as they are then.

    The search is compiled once for each batch size. With a `judge`, captions have a confidence.
    The replicas of the decoders' `strategy` share the batches of `write_all`.
    """

    def __init__(
        self,
        decoders: Sequence[Decoder],
        tokenizer: Tokenizer,
        settings: DecodingSettings,
        judge: Judge | None = None,
        strategy: tf.distribute.Strategy | None = None,
    ) -> None:
        self._decoders, self._tokenizer, self._judge = decoders, tokenizer, judge
        rows = min(_MOST_ROWS_A_BATCH, _MOST_TOKENS_A_BATCH // settings.max_length)
        self.batch_size = max(1, min(_IMAGES_A_BATCH, rows // settings.rows))
        searcher = Searcher(decoders, settings, constraints_for(settings, tokenizer))
        use_xla = all(decoder.supports_xla for decoder in decoders)
        self._search = SharedFunction(searcher.best, strategy, jit_compile=use_xla)
        self._attention = tf.function(searcher.attention, jit_compile=use_xla, autograph=False)

    def write(self, features: Batches) -> list[list[Caption]]:
        """Returns each image's best captions, best first. Pruning may leave fewer than `top`."""
        return self._as_text(features, self._search(features))

    def _as_text(self, features: Batches, best: Captions) -> list[list[Caption]]:
        ids, masks, scores = map(np.asarray, (best.ids, best.mask, best.log_probability))
        confidences, unfamiliar = np.full(scores.shape, None), np.full(len(scores), None)
        if self._judge:
            confidences, unfamiliar = map(np.asarray, self._judge(features, best))

        def caption(image: int, row: int) -> Caption:
            text, score = self._tokenizer.decode(ids[image, row]), scores.item(image, row)
            judged = confidences.item(image, row), unfamiliar.item(image)
            return Caption(text, score, ids[image, row], masks[image, row], *judged)

        return [
            [caption(image, row) for row in np.flatnonzero(mask.any(axis=-1)).tolist()]
            for image, mask in enumerate(masks)
        ]

    def write_all(
        self, features: Sequence[CachedFeatures], task: str, events: Events | None = None
    ) -> list[Caption]:
        """Returns the best caption of every cached image, with a progress bar named `task`."""
        count = len(features[0])
        captions: list[Caption] = []
        size = min(self.batch_size, count)
        streams = (
            batches(cached, range(count), size, decoder.attends)
            for cached, decoder in zip(features, self._decoders, strict=True)
        )
        with progress(task, count, events=events) as bar:
            for batch, found in self._search.each(zip(*streams, strict=True)):
                written = self._as_text(batch, found)[: count - len(captions)]
                captions += [best for best, *_ in written]
                bar.advance(len(written))
        return captions

    def attention(self, features: Batches, captions: Sequence[Caption]) -> np.ndarray:
        """Returns where the model looks as it writes each word: [images, positions, regions]."""
        ids = np.stack([[caption.ids] for caption in captions])
        mask = np.stack([[caption.mask] for caption in captions])
        if (attention := self._attention(features, Captions(ids, mask))) is None:
            raise InputError("--attention needs a decoder whose `step` gives its attention.")
        return np.asarray(attention[:, 0])
