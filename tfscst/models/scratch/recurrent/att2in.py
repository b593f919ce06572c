"""Att2in (Rennie et al. 2017, section 2): the attended feature enters the cell input only."""

from typing import Any

import tensorflow as tf

from tfscst.models.decoder import Features, Step
from tfscst.models.scratch.recurrent.attention import Attention
from tfscst.models.scratch.recurrent.decoder import RecurrentDecoder
from tfscst.models.scratch.recurrent.layers import Linear, MaxoutLSTM, WordEmbedding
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
        self._reads_mean = global_feature
        if global_feature:
            self.from_mean = Linear(self.feature_size, outputs, name="from_mean")

    def prepare(self, features: Features) -> Nest:
        regions = self.attention.prepare(features.regions, features.mask)
        return (regions, self.from_mean(features.mean)) if self._reads_mean else regions

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        return self.lstm.from_input(self.embedding(words))

    def start(self, image: Nest, hidden: tf.Tensor) -> Nest:
        return hidden, tf.zeros_like(hidden)

    def step(self, image: Nest, state: Nest, word: tf.Tensor) -> Step:
        hidden, cell = state
        to_cell, attention = self._attend(image, hidden)  # W_zI I_t
        past_the_gates = [[0, 0], [0, 0], [MaxoutLSTM.GATES * self.units, 0]]
        hidden, cell = self.lstm(word + tf.pad(to_cell, past_the_gates), hidden, cell)
        return Step((hidden, cell), output=hidden, hidden=hidden, attention=attention)

    def logits(self, output: Nest, keep: tf.Tensor) -> tf.Tensor:
        return self.to_logits(output * keep)  # s_t = W_s h_t

    def _attend(self, image: Nest, hidden: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the image's terms [images, rows, image_terms × units], and the attention."""
        if not self._reads_mean:
            return self.attention(image, hidden)
        regions, of_mean = image
        attended, attention = self.attention(regions, hidden)
        return attended + of_mean[:, None], attention
