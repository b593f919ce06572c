"""FC (Rennie et al. 2017, section 2): the image is the first word.

In the FC of HSG's paper (Wu and Mooney 2019), every step reads the image beside its word instead.
"""

from typing import Any

import tensorflow as tf

from tfscst.models.decoder import Features, Step
from tfscst.models.scratch.recurrent.decoder import RecurrentDecoder
from tfscst.models.scratch.recurrent.layers import Linear, MaxoutLSTM, WordEmbedding
from tfscst.models.tensors import Nest


class FC(RecurrentDecoder):
    """An LSTM that reads the mean feature once, before BOS.

    Args:
        global_feature: read the mean feature at every step instead.
        *args, **kwargs: those of `Decoder`.
    """

    def __init__(self, *args: Any, global_feature: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reads_at_every_step = global_feature
        self.embedding = WordEmbedding(self.words, self.units, name="embedding")
        outputs = (MaxoutLSTM.GATES + MaxoutLSTM.CELL_INPUTS if global_feature else 1) * self.units
        self.image_embedding = Linear(self.feature_size, outputs, name="image_embedding")
        self.lstm = MaxoutLSTM(self.units, name="lstm")
        if not global_feature:
            self.lstm.lengthen_memory()  # it sees the image only once
        self.to_logits = Linear(self.units, self.words, name="to_logits")

    def prepare(self, features: Features) -> tf.Tensor:
        return self.image_embedding(features.mean)  # x_1 = W_I CNN(F)

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        return self.lstm.from_input(self.embedding(words))

    def start(self, image: tf.Tensor, hidden: tf.Tensor) -> Nest:
        state = hidden, tf.zeros_like(hidden)
        if self._reads_at_every_step:
            return state
        return self.lstm(self.lstm.from_input(image[:, None]), *state)

    def step(self, image: tf.Tensor, state: Nest, word: tf.Tensor) -> Step:
        drive = word + image[:, None] if self._reads_at_every_step else word
        hidden, cell = self.lstm(drive, *state)
        return Step((hidden, cell), output=hidden, hidden=hidden)

    def logits(self, output: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
        return self.to_logits(output * keep)  # s_t = W_s h_t
