"""Builds the decoders that a run trains, and gives them their first weights."""

from dataclasses import dataclass
from pathlib import Path

import keras
import tensorflow as tf

from tfscst.config.order import Role
from tfscst.config.settings import Config
from tfscst.models.decoder import Decoder
from tfscst.models.kinds import build_decoder
from tfscst.models.weights import assign, copy_decoder, named_weights
from tfscst.runs.checkpoints import read_arrays
from tfscst.runs.folder import RunFolder
from tfscst.runs.members import Member


@dataclass
class Models:
    run: RunFolder
    config: Config
    words: int
    strategy: tf.distribute.Strategy

    def new(self, role: Role) -> Decoder:
        about = self.run.about()
        keras.utils.set_random_seed(self.config.seed)  # each time, so that resuming changes nothing
        with self.strategy.scope():
            return build_decoder(
                self.config.decoder, self.words, about.feature_size, about.regions, role
            )

    def load(self, role: Role, weights: Path) -> Decoder:
        decoder = self.new(role)
        assign(named_weights(decoder), read_arrays(weights))
        return decoder

    def start(self, decoder: Decoder, role: Role, origin: Member) -> None:
        """Gives `decoder` the origin's weights. In another role, its initial state stays new."""
        weights = origin.run.weights_file(origin.stage)
        if origin.role == "teacher" and origin.run is not self.run:
            weights = self.run.inherited_teacher  # the other run may have trained on since
        if role == origin.role:
            assign(named_weights(decoder), read_arrays(weights))
        else:
            copy_decoder(self.load(origin.role, weights), decoder)
