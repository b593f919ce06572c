"""Builds the decoders that a run trains, and gives them their first weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import tensorflow as tf

from tfscst.config.settings import Config
from tfscst.config.stages import Role
from tfscst.models.decoder import Decoder
from tfscst.models.registry import build_decoder
from tfscst.models.weights import (
    assign,
    copy_decoder,
    from_format_1,
    named_weights,
    values_of,
    with_more_words,
)
from tfscst.runs.arrays import Arrays, read_arrays
from tfscst.runs.folder import RunMetadata
from tfscst.support.workers import WorkerGroup
from tfscst.training.corpus import Corpus

Locate = Callable[[], Path]
"""A function that finds a file of weights. It is called on the chief alone."""


@dataclass
class DecoderFactory:
    """Only the chief reads files or measures the data. The other workers get its results."""

    config: Config
    metadata: RunMetadata
    corpus: Corpus
    strategy: tf.distribute.Strategy
    workers: WorkerGroup

    def new(self, role: Role) -> Decoder:
        """Returns a decoder with random weights, which depend on the config's seed alone."""
        keras.utils.set_random_seed(self.config.seed)
        sizes = self.metadata.feature_size, self.metadata.regions
        with self.strategy.scope():
            return build_decoder(self.config.decoder, self.corpus.tokenizer, *sizes, role)

    def load(self, role: Role, weights: Locate) -> Decoder:
        """Returns a decoder with stored weights of the same role."""
        self.start_from(decoder := self.new(role), role, weights, role)
        return decoder

    def start_from(self, decoder: Decoder, role: Role, weights: Locate, stored_role: Role) -> None:
        """Gives a decoder stored weights. From another role, they leave out the initial state."""
        if role == stored_role:
            stored = from_format_1(self.workers.from_chief(lambda: read_arrays(weights())), decoder)
            assign(variables := named_weights(decoder), with_more_words(stored, variables))
        else:
            copy_decoder(self.load(stored_role, weights), decoder)

    def adapt(self, decoder: Decoder) -> None:
        """Gives a new decoder the training split's feature statistics and word prior, if set."""

        def adapted() -> Arrays:
            if self.config.decoder.standardize:
                self.corpus.standardize(decoder, self.config.decoder.feature_scale)
            if self.config.decoder.word_prior:
                decoder.set_word_prior(self.corpus.token_counts())
            return values_of(named_weights(decoder))

        assign(named_weights(decoder), self.workers.from_chief(adapted))
