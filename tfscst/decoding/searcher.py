"""Beam search and attention for one decoder or an ensemble, as `caption` and exports run them."""

from collections.abc import Sequence

import tensorflow as tf

from tfscst.decoding.beam import Hypotheses, beam_search
from tfscst.decoding.ensemble import Ensemble
from tfscst.decoding.sampling import read_words
from tfscst.models.decoder import Batch, Decoder, Nest


class Searcher:
    """Its methods take the same images' features for each of `decoders`."""

    def __init__(self, decoders: Sequence[Decoder], max_length: int, beam: int, top: int) -> None:
        self._is_ensemble = len(decoders) > 1
        self._decoder = Ensemble(decoders) if self._is_ensemble else decoders[0]
        self._max_length, self._beam, self._top = max_length, beam, top

    def best(self, features: Sequence[Batch]) -> Hypotheses:
        batch = self._as_batch(features)
        return beam_search(self._decoder, batch, self._beam, self._max_length, self._top)

    def attention(self, features: Sequence[Batch], ids: tf.Tensor) -> tf.Tensor | None:
        """Maps ids [images, n, positions] to [images, n, positions, regions], if there is any."""
        begun = self._decoder.begin(self._as_batch(features))
        looks = read_words(self._decoder, *begun, tf.transpose(ids, [2, 0, 1])).attention
        return tf.transpose(looks, [1, 2, 0, 3]) if tf.is_tensor(looks) else None

    def _as_batch(self, features: Sequence[Batch]) -> Nest:
        return features if self._is_ensemble else features[0]
