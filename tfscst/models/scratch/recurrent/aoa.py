"""Attention on Attention (Huang et al. 2019): an LSTM over regions that self-attention refines."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfscst.models.decoder import Features, Step
from tfscst.models.dropout import Dropout
from tfscst.models.scratch.recurrent.decoder import RecurrentDecoder
from tfscst.models.scratch.recurrent.layers import LSTM, Linear, WordEmbedding
from tfscst.models.scratch.transformer.layers import KeysAndValues, attend_by_head, layer_norm
from tfscst.models.sized_layer import SizedLayer
from tfscst.models.tensors import Nest


class RefinedImage(NamedTuple):
    """What every step reads of an image."""

    mean: tf.Tensor
    """ā, the mean of the refined regions: [images, 1, units]."""
    memory: KeysAndValues
    """The refined regions' keys and values: [images, heads, regions, size]."""
    is_region: tf.Tensor
    """[images, regions], false for padding."""


class GatedAttention(SizedLayer):
    """Multi-head attention, whose result v is gated: sigmoid(W [q; v]) ⊙ (W' [q; v])."""

    def __init__(self, units: int, heads: int, name: str) -> None:
        super().__init__(name=name)
        self.heads = heads
        self.to_query = Linear(units, units)
        self.to_key = Linear(units, units)
        self.to_value = Linear(units, units)
        self.to_gate_and_information = Linear(2 * units, 2 * units, bias=True)
        self.mark_built(units)

    def keys_and_values(self, regions: tf.Tensor) -> KeysAndValues:
        """Projects what is attended to, [images, regions, units]."""
        return KeysAndValues.by_head(self.to_key(regions), self.to_value(regions), self.heads)

    def call(
        self, queries: tf.Tensor, memory: KeysAndValues, is_region: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps [images, queries, units] to results of that shape, and weights [.., regions]."""
        attended, weights = attend_by_head(self.to_query(queries), memory, is_region[:, None])
        both = self.to_gate_and_information(tf.concat([queries, attended], axis=-1))
        gate, information = tf.split(both, 2, axis=-1)
        return tf.sigmoid(gate) * information, weights


class AoA(RecurrentDecoder):
    """An LSTM that reads the word, the mean region and its own last gated attention result.

    Args:
        encoder_layers: the number of refining layers. It may be 0.
        heads: the number of attention heads, which must divide `units`.
        global_feature: add a projection of the mean feature to the mean region.
        *args, **kwargs: those of `Decoder`. `dropout` also acts on the projected regions.
    """

    attends = True

    def __init__(
        self,
        *args: Any,
        encoder_layers: int = 1,
        heads: int = 8,
        global_feature: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        units, layers = self.units, range(encoder_layers)
        if units % heads:
            raise ValueError(f"units ({units}) must be a multiple of heads ({heads}).")
        self.from_regions = Linear(self.feature_size, units, bias=True, name="from_regions")
        self.refiners = [GatedAttention(units, heads, f"refiner_{index}") for index in layers]
        self.refiner_norms = [layer_norm(units, f"refiner_norm_{index}") for index in layers]
        self.from_mean = (
            Linear(self.feature_size, units, name="from_mean") if global_feature else None
        )
        self.embedding = WordEmbedding(self.words, units, name="embedding")
        self.lstm = LSTM(units, name="lstm")
        self.from_context = Linear(units, self.lstm.width, name="from_context")
        self.attention = GatedAttention(units, heads, "attention")
        self.to_logits = Linear(units, self.words, bias=True, name="to_logits")

    def prepare(self, features: Features, dropout: Dropout | None = None) -> RefinedImage:
        dropout = dropout or Dropout()
        regions = dropout(tf.nn.relu(self.from_regions(features.regions)), self.dropout)
        for refiner, norm in zip(self.refiners, self.refiner_norms, strict=True):
            refined, _ = refiner(regions, refiner.keys_and_values(regions), features.mask)
            regions = norm(regions + refined)
        weights = tf.cast(features.mask, tf.float32)[..., None]
        mean = tf.reduce_sum(regions * weights, axis=1) / tf.reduce_sum(weights, axis=1)
        if self.from_mean is not None:
            mean += self.from_mean(features.mean)
        return RefinedImage(mean[:, None], self.attention.keys_and_values(regions), features.mask)

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        return self.lstm.from_input(self.embedding(words))

    def start(self, image: RefinedImage, hidden: tf.Tensor) -> Nest:
        return hidden, tf.zeros_like(hidden), tf.zeros_like(hidden)

    def step(self, image: RefinedImage, state: Nest, word: tf.Tensor) -> Step:
        hidden, cell, context = state
        # x_t = [word, ā + c_(t-1)]
        hidden, cell = self.lstm(word + self.from_context(image.mean + context), hidden, cell)
        context, attention = self.attention(hidden, image.memory, image.is_region)  # c_t
        return Step((hidden, cell, context), output=context, hidden=hidden, attention=attention)

    def logits(self, output: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
        return self.to_logits(output * keep)  # W_p c_t
