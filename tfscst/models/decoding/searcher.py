"""Searching, sampling and attention, as `caption` and exports run them."""

from collections.abc import Sequence

import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.models.captions import Captions
from tfscst.models.decoder import Decoder
from tfscst.models.decoding.beam import search
from tfscst.models.decoding.ensemble import stepper_for
from tfscst.models.decoding.processors import LogitProcessor
from tfscst.models.decoding.sampling import draw
from tfscst.models.stepper import unroll
from tfscst.models.tensors import Batch, batch_major


class Searcher:
    """Each method takes one batch of the same images' features for each of `decoders`."""

    def __init__(
        self,
        decoders: Sequence[Decoder],
        settings: DecodingSettings,
        constraints: Sequence[LogitProcessor] = (),
    ) -> None:
        self._decoders, self._settings, self._constraints = decoders, settings, constraints

    def best(self, features: Sequence[Batch]) -> Captions:
        """Returns each image's best captions, best first, or else its samples.

        They come with their log probabilities. Sampling needs `example_id` in the first batch.
        """
        stepper = stepper_for(self._decoders, features)
        if self._settings.options.sample:
            return draw(stepper, self._settings, features[0]["example_id"], self._constraints)
        return search(stepper, self._settings, constraints=self._constraints)

    def attention(self, features: Sequence[Batch], captions: Captions) -> tf.Tensor | None:
        """Returns each token's weights [images, captions, positions, regions], if there are any."""
        attention = unroll(stepper_for(self._decoders, features), captions).attention
        return batch_major(attention) if tf.is_tensor(attention) else None
