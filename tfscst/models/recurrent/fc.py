"""FC (Rennie et al. 2017, section 2): the image is the first word."""

from typing import Any

import tensorflow as tf

from tfscst.models.decoder import Features, Step
from tfscst.models.recurrent.decoder import RecurrentDecoder
from tfscst.models.recurrent.layers import Linear, MaxoutLSTM, WordEmbedding
from tfscst.models.tensors import Nest


class FC(RecurrentDecoder):
    """An LSTM that reads the mean feature once, before BOS. It takes `Decoder`'s arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.embedding = WordEmbedding(self.words, self.units, name="embedding")
        self.image_embedding = Linear(self.feature_size, self.units, name="image_embedding")
        self.lstm = MaxoutLSTM(self.units, name="lstm")
        self.lstm.lengthen_memory()  # it sees the image only once
        self.to_logits = Linear(self.units, self.words, name="to_logits")

    def prepare(self, features: Features) -> tf.Tensor:
        return self.image_embedding(features.mean)  # x_1 = W_I CNN(F)

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        return self.lstm.from_input(self.embedding(words))

    def start(self, image: tf.Tensor, hidden: tf.Tensor) -> Nest:
        return self.lstm(self.lstm.from_input(image[:, None]), hidden, tf.zeros_like(hidden))

    def step(self, image: tf.Tensor, state: Nest, word: tf.Tensor) -> Step:
        hidden, cell = self.lstm(word, *state)
        return Step((hidden, cell), output=hidden, hidden=hidden)

    def logits(self, output: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
        return self.to_logits(output * keep)  # s_t = W_s h_t
