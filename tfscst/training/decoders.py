"""Builds the decoders that a run trains, and gives them weights, which only the chief reads."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import tensorflow as tf

from tfscst.config.order import Role
from tfscst.config.settings import Config
from tfscst.distributed.group import WorkerGroup
from tfscst.models.decoder import Decoder
from tfscst.models.registry import build_decoder
from tfscst.models.weights import assign, copy_decoder, named_weights, with_more_words
from tfscst.runs.checkpoints import read_arrays
from tfscst.runs.folder import RunMetadata

Locate = Callable[[], Path]
"""Finds a file of weights. It is called on the chief alone."""


@dataclass
class Models:
    config: Config
    metadata: RunMetadata
    words: int
    strategy: tf.distribute.Strategy
    workers: WorkerGroup

    def new(self, role: Role) -> Decoder:
        keras.utils.set_random_seed(self.config.seed)  # each time, so that resuming changes nothing
        sizes = self.words, self.metadata.feature_size, self.metadata.regions
        with self.strategy.scope():
            return build_decoder(self.config.decoder, *sizes, role)

    def load(self, role: Role, weights: Locate) -> Decoder:
        self.start(decoder := self.new(role), role, weights, role)
        return decoder

    def start(self, decoder: Decoder, role: Role, weights: Locate, their_role: Role) -> None:
        """From weights of another role, the decoder's initial state stays new."""
        if role == their_role:
            values = self.workers.from_chief(lambda: read_arrays(weights()))
            assign(variables := named_weights(decoder), with_more_words(values, variables))
        else:
            copy_decoder(self.load(their_role, weights), decoder)
