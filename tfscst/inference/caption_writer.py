"""Turns batches of features into text, by compiled beam search."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.features.batches import batches, even_batch_size
from tfscst.features.cache import CachedFeatures
from tfscst.features.devices import SharedFunction
from tfscst.inference.confidence import ConfidenceModel
from tfscst.models.captions import Captions
from tfscst.models.decoder import Decoder
from tfscst.models.decoding.constraints import constraints_for
from tfscst.models.decoding.searcher import Searcher
from tfscst.support.errors import InputError
from tfscst.support.terminal import Events, progress
from tfscst.text.tokenizer import Tokenizer

# A batch's limits. Each image has a row for each caption of its beam.
_MAX_IMAGES = 50
_MAX_EAGER_IMAGES = 16  # a decoder that runs eagerly needs much memory for each
_MAX_ROWS = 250
_MAX_TOKENS = 10_000  # a decoder may cache keys and values for each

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
    match: float | None = None

    @property
    def length(self) -> int:
        """The number of tokens, including EOS."""
        return int(self.mask.sum())

    @property
    def mean_log_probability(self) -> float:
        return self.log_probability / self.length


class CaptionWriter:
    """Captions features with one decoder or an ensemble, using their weights as they are then.

    The search is compiled once for each batch size. The replicas of the decoders' `strategy` share
    the batches of `write_all`.
    """

    def __init__(
        self,
        decoders: Sequence[Decoder],
        tokenizer: Tokenizer,
        settings: DecodingSettings,
        confidence_model: ConfidenceModel | None = None,
        strategy: tf.distribute.Strategy | None = None,
    ) -> None:
        self._decoders = decoders
        self._tokenizer = tokenizer
        self._confidence_model = confidence_model
        rows = min(_MAX_ROWS, _MAX_TOKENS // settings.max_length)
        is_traceable = all(decoder.is_traceable for decoder in decoders)
        images = _MAX_IMAGES if is_traceable else _MAX_EAGER_IMAGES
        self.batch_size = max(1, min(images, rows // settings.rows))
        searcher = Searcher(decoders, settings, constraints_for(settings, tokenizer))
        use_xla = all(decoder.supports_xla for decoder in decoders)
        self._search = SharedFunction(searcher.best, strategy, is_traceable, jit_compile=use_xla)
        self._attention = SharedFunction(
            searcher.attention, None, is_traceable, jit_compile=use_xla
        )

    def write(self, features: Batches) -> list[list[Caption]]:
        """Returns each image's best captions, best first. Pruning may leave fewer than `top`."""
        return self._as_text(features, self._search(features))

    def write_all(
        self, features: Sequence[CachedFeatures], task: str, events: Events | None = None
    ) -> list[Caption]:
        """Returns the best caption of every cached image, with a progress bar named `task`."""
        with progress(task, len(features[0]), events=events) as bar:
            captions = []
            for written in self.write_batches(features):
                captions += [best_first[0] for best_first in written]
                bar.advance(len(written))
        return captions

    def write_batches(self, features: Sequence[CachedFeatures]) -> Iterator[list[list[Caption]]]:
        """Yields what `write` returns for each batch of the cached images."""
        count = len(features[0])
        size = even_batch_size(count, self.batch_size)
        streams = (
            batches(cached, range(count), size, decoder.attends)
            for cached, decoder in zip(features, self._decoders, strict=True)
        )
        searched = self._search.each(zip(*streams, strict=True))
        for index, (batch, found) in enumerate(searched):
            yield self._as_text(batch, found)[: count - index * size]

    def attention(self, features: Batches, captions: Sequence[Caption]) -> np.ndarray:
        """Returns where the model looks as it writes each word: [images, positions, regions]."""
        ids = np.stack([[caption.ids] for caption in captions])
        mask = np.stack([[caption.mask] for caption in captions])
        attention = self._attention(features, Captions(ids, mask))
        if attention is None:
            raise InputError("--attention needs a decoder whose `step` gives its attention.")
        return np.asarray(attention[:, 0])

    def _as_text(self, features: Batches, found: Captions) -> list[list[Caption]]:
        ids = np.asarray(found.ids)  # [images, captions, positions]
        masks = np.asarray(found.mask)
        log_probabilities = np.asarray(found.log_probability)
        confidences = np.full(log_probabilities.shape, None)
        unfamiliar = np.full(len(ids), None)
        if self._confidence_model:
            chances, unfamiliar = map(np.asarray, self._confidence_model(features, found))
            if self._confidence_model.beats_chance:
                confidences = chances
        captions: list[list[Caption]] = [[] for _ in ids]
        for image, row in np.argwhere(masks.any(axis=-1)).tolist():  # a pruned row has no tokens
            caption = Caption(
                text=self._tokenizer.decode(ids[image, row]),
                log_probability=log_probabilities.item(image, row),
                ids=ids[image, row],
                mask=masks[image, row],
                confidence=confidences.item(image, row),
                unfamiliar=unfamiliar.item(image),
            )
            captions[image].append(caption)
        return captions
