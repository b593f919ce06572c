"""Att2in (Rennie et al. 2017, section 2): the attended feature enters the cell input only."""

from typing import Any

import tensorflow as tf

from tfscst.models.decoder import Features, Step
from tfscst.models.recurrent.attention import Attention, Regions
from tfscst.models.recurrent.decoder import RecurrentDecoder
from tfscst.models.recurrent.layers import Linear, MaxoutLSTM, WordEmbedding
from tfscst.models.tensors import Nest


class Att2in(RecurrentDecoder):
    """An LSTM whose cell input reads the attended feature.

    Args:
        global_feature: add a projection of the mean feature wherever the attended feature enters.
        *args, **kwargs: those of `Decoder`.
    """

    attends = True
    image_terms = MaxoutLSTM.CELL_INPUTS
    """How many vectors of `units` are computed from the attended feature."""

    def __init__(self, *args: Any, global_feature: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.embedding = WordEmbedding(self.words, self.units, name="embedding")
        outputs = self.image_terms * self.units
        self.attention = Attention(self.feature_size, self.units, outputs, self.locations)
        self.lstm = MaxoutLSTM(self.units, name="lstm")
        self.to_logits = Linear(self.units, self.words, name="to_logits")
        self.from_mean = (
            Linear(self.feature_size, outputs, name="from_mean") if global_feature else None
        )

    def prepare(self, features: Features) -> Regions:
        regions = self.attention.prepare(features.regions, features.mask)
        if self.from_mean is None:
            return regions
        return regions._replace(global_term=self.from_mean(features.mean)[:, None])

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        return self.lstm.from_input(self.embedding(words))

    def start(self, image: Regions, hidden: tf.Tensor) -> Nest:
        return hidden, tf.zeros_like(hidden)

    def step(self, image: Regions, state: Nest, word: tf.Tensor) -> Step:
        hidden, cell = state
        to_cell, attention = self.attention(image, hidden)  # W_zI I_t
        past_the_gates = [[0, 0], [0, 0], [MaxoutLSTM.GATES * self.units, 0]]
        hidden, cell = self.lstm(word + tf.pad(to_cell, past_the_gates), hidden, cell)
        return Step((hidden, cell), output=hidden, hidden=hidden, attention=attention)

    def logits(self, output: Nest, keep: tf.Tensor) -> tf.Tensor:
        return self.to_logits(output * keep)  # s_t = W_s h_t
