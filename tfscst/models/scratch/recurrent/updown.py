"""Up-Down (Anderson et al. 2018): an attention LSTM under a language LSTM."""

from typing import Any

import tensorflow as tf

from tfscst.models.decoder import Features, Step
from tfscst.models.scratch.recurrent.attention import Attention
from tfscst.models.scratch.recurrent.decoder import RecurrentDecoder
from tfscst.models.scratch.recurrent.layers import LSTM, Linear, WordEmbedding
from tfscst.models.tensors import Nest


class UpDown(RecurrentDecoder):
    """Two LSTMs: the first attends, and the second writes. It takes `Decoder`'s arguments."""

    attends = True
    depth = 2

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.embedding = WordEmbedding(self.words, self.units, name="embedding")
        self.attention_lstm = LSTM(self.units, name="attention_lstm")
        self.language_lstm = LSTM(self.units, name="language_lstm")
        width = self.attention_lstm.width
        self.from_mean = Linear(self.feature_size, width, name="from_mean")
        self.from_language = Linear(self.units, width, name="from_language")
        self.attention = Attention(self.feature_size, self.units, width, locations=None)
        self.to_logits = Linear(self.units, self.words, bias=True, name="to_logits")

    def prepare(self, features: Features) -> Nest:
        regions = self.attention.prepare(features.regions, features.mask)
        return self.from_mean(features.mean), regions

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        return self.attention_lstm.from_input(self.embedding(words))

    def start(self, image: Nest, hidden: tf.Tensor) -> Nest:
        return tuple((h, tf.zeros_like(h)) for h in tf.split(hidden, self.depth, axis=-1))

    def step(self, image: Nest, state: Nest, word: tf.Tensor) -> Step:
        mean, regions = image
        (h_1, c_1), (h_2, c_2) = state
        # x¹_t = [h²_(t-1), mean feature, word] and x²_t = [attended feature, h¹_t]
        h_1, c_1 = self.attention_lstm(self.from_language(h_2) + mean[:, None] + word, h_1, c_1)
        attended, attention = self.attention(regions, h_1)
        h_2, c_2 = self.language_lstm(attended + self.language_lstm.from_input(h_1), h_2, c_2)
        hidden = tf.concat([h_1, h_2], axis=-1)
        return Step(((h_1, c_1), (h_2, c_2)), output=h_2, hidden=hidden, attention=attention)

    def logits(self, output: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
        return self.to_logits(output * keep)  # W_p h²_t + b_p
