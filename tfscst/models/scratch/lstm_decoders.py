"""The five LSTM decoders. Comments give the papers' equations."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfscst.models.decoder import Features, Step
from tfscst.models.layers import KeysAndValues, SizedLayer
from tfscst.models.randomness import Dropout
from tfscst.models.scratch.lstm_layers import (
    LSTM,
    Attention,
    Linear,
    MaxoutLSTM,
    RecurrentDecoder,
    WordEmbedding,
)
from tfscst.models.scratch.transformer_layers import attend_by_head, layer_norm, split_among_heads
from tfscst.models.tensors import Nest


class FC(RecurrentDecoder):
    """An LSTM that reads the mean feature once, as if it were the first word (Rennie et al. 2017).

    Args:
        global_feature: read the mean feature at every step instead, as in HSG's paper.
        *args, **kwargs: those of `Decoder`.

    Example:
        >>> decoder = tfscst.FC(words=100, feature_size=16, units=8)
        >>> decoder.attends
        False
    """

    def __init__(self, *args: Any, global_feature: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reads_at_every_step = global_feature
        self.embedding = WordEmbedding(self.words, self.units, name="embedding")
        outputs = self.units
        if global_feature:
            outputs *= MaxoutLSTM.GATES + MaxoutLSTM.CELL_INPUTS
        self.image_embedding = Linear(self.feature_size, outputs, name="image_embedding")
        self.lstm = MaxoutLSTM(self.units, name="lstm")
        if not global_feature:
            self.lstm.lengthen_memory()  # it sees the image only once
        self.to_logits = Linear(self.units, self.words, name="to_logits")

    def prepare(self, features: Features) -> tf.Tensor:
        return self.image_embedding(features.mean)  # x_1 = W_I CNN(F)

    def start(self, image: tf.Tensor, hidden: tf.Tensor) -> Nest:
        cell = tf.zeros_like(hidden)
        if self._reads_at_every_step:
            return hidden, cell
        return self.lstm(self.lstm.from_input(image[:, None]), hidden, cell)

    def step(self, image: tf.Tensor, state: Nest, embedded: tf.Tensor) -> Step:
        input_term = embedded + image[:, None] if self._reads_at_every_step else embedded
        hidden, cell = self.lstm(input_term, *state)
        return Step((hidden, cell), output=hidden, hidden=hidden)


class Att2in(RecurrentDecoder):
    """An LSTM whose cell input reads the attended feature (Rennie et al. 2017).

    Args:
        global_feature: add a projection of the mean feature wherever the attended feature enters.
        *args, **kwargs: those of `Decoder`.

    Example:
        >>> decoder = tfscst.Att2in(words=100, feature_size=16, locations=49, units=8)
        >>> decoder.attends
        True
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

    def start(self, image: Nest, hidden: tf.Tensor) -> Nest:
        return hidden, tf.zeros_like(hidden)

    def step(self, image: Nest, state: Nest, embedded: tf.Tensor) -> Step:
        hidden, cell = state
        to_cell, attention = self._attend(image, hidden)  # W_zI I_t
        past_the_gates = [[0, 0], [0, 0], [MaxoutLSTM.GATES * self.units, 0]]
        hidden, cell = self.lstm(embedded + tf.pad(to_cell, past_the_gates), hidden, cell)
        return Step((hidden, cell), output=hidden, hidden=hidden, attention=attention)

    def _attend(self, image: Nest, hidden: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the image's terms [images, rows, image_terms × units], and the attention."""
        if not self._reads_mean:
            return self.attention(image, hidden)
        regions, of_mean = image
        attended, attention = self.attention(regions, hidden)
        return attended + of_mean[:, None], attention


class Att2all(Att2in):
    """Att2in, with the attended feature also entering the three gates and the output layer.

    Args:
        drop_attended: let dropout act on the attended feature's term in the output layer, too.
        *args, **kwargs: those of `Att2in`.

    Example:
        >>> decoder = tfscst.Att2all(words=100, feature_size=16, locations=49, units=8)
        >>> decoder.attends
        True
    """

    image_terms = MaxoutLSTM.GATES + MaxoutLSTM.CELL_INPUTS + 1

    def __init__(self, *args: Any, drop_attended: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._drops_attended = drop_attended

    def step(self, image: Nest, state: Nest, embedded: tf.Tensor) -> Step:
        hidden, cell = state
        attended, attention = self._attend(image, hidden)
        to_lstm, to_output = tf.split(attended, [self.lstm.width, self.units], axis=-1)
        hidden, cell = self.lstm(embedded + to_lstm, hidden, cell)
        return Step((hidden, cell), output=(hidden, to_output), hidden=hidden, attention=attention)

    def logits(self, output: Nest, dropout_mask: tf.Tensor) -> tf.Tensor:
        hidden, to_output = output
        if self._drops_attended:
            to_output *= dropout_mask
        return self.to_logits(hidden * dropout_mask + to_output)  # s_t = W_s (h_t + W_o I_t)


class UpDown(RecurrentDecoder):
    """Two LSTMs, of which the first attends and the second writes (Anderson et al. 2018).

    It takes `Decoder`'s arguments.

    Example:
        >>> decoder = tfscst.UpDown(words=100, feature_size=16, units=8)
        >>> decoder.depth
        2
    """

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
        self.attention = Attention(self.feature_size, self.units, width, num_regions=None)
        self.to_logits = Linear(self.units, self.words, bias=True, name="to_logits")

    def prepare(self, features: Features) -> Nest:
        regions = self.attention.prepare(features.regions, features.mask)
        return self.from_mean(features.mean), regions

    def embed(self, token_ids: tf.Tensor) -> tf.Tensor:
        return self.attention_lstm.from_input(self.embedding(token_ids))

    def start(self, image: Nest, hidden: tf.Tensor) -> Nest:
        return tuple((h, tf.zeros_like(h)) for h in tf.split(hidden, self.depth, axis=-1))

    def step(self, image: Nest, state: Nest, embedded: tf.Tensor) -> Step:
        mean, regions = image
        (h_1, c_1), (h_2, c_2) = state
        # x¹_t = [h²_(t-1), mean feature, word] and x²_t = [attended feature, h¹_t]
        h_1, c_1 = self.attention_lstm(self.from_language(h_2) + mean[:, None] + embedded, h_1, c_1)
        attended, attention = self.attention(regions, h_1)
        h_2, c_2 = self.language_lstm(attended + self.language_lstm.from_input(h_1), h_2, c_2)
        hidden = tf.concat([h_1, h_2], axis=-1)
        return Step(((h_1, c_1), (h_2, c_2)), output=h_2, hidden=hidden, attention=attention)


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
        return split_among_heads(self.to_key(regions), self.to_value(regions), self.heads)

    def call(
        self, queries: tf.Tensor, memory: KeysAndValues, is_region: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps [images, queries, units] to results of that shape, and weights [.., regions]."""
        attended, weights = attend_by_head(self.to_query(queries), memory, is_region[:, None])
        both = self.to_gate_and_information(tf.concat([queries, attended], axis=-1))
        gate, information = tf.split(both, 2, axis=-1)
        return tf.sigmoid(gate) * information, weights


class AoA(RecurrentDecoder):
    """Attention on Attention (Huang et al. 2019): an LSTM over regions that self-attention refines.

    The LSTM reads the word, the mean region and its own last gated attention result.

    Args:
        encoder_layers: the number of refining layers. It may be 0.
        heads: the number of attention heads, which must divide `units`.
        global_feature: add a projection of the mean feature to the mean region.
        *args, **kwargs: those of `Decoder`. `dropout` also acts on the projected regions.

    Example:
        >>> decoder = tfscst.AoA(words=100, feature_size=16, units=8, heads=2, encoder_layers=3)
        >>> len(decoder.refiners)
        3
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
        units = self.units
        layers = range(encoder_layers)
        if units % heads:
            raise ValueError(f"units ({units}) must be a multiple of heads ({heads}).")
        self.from_regions = Linear(self.feature_size, units, bias=True, name="from_regions")
        self.refiners = [GatedAttention(units, heads, f"refiner_{index}") for index in layers]
        self.refiner_norms = [layer_norm(units, f"refiner_norm_{index}") for index in layers]
        self.from_mean = None
        if global_feature:
            self.from_mean = Linear(self.feature_size, units, name="from_mean")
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

    def start(self, image: RefinedImage, hidden: tf.Tensor) -> Nest:
        return hidden, tf.zeros_like(hidden), tf.zeros_like(hidden)

    def step(self, image: RefinedImage, state: Nest, embedded: tf.Tensor) -> Step:
        hidden, cell, context = state
        # x_t = [word, ā + c_(t-1)]
        hidden, cell = self.lstm(embedded + self.from_context(image.mean + context), hidden, cell)
        context, attention = self.attention(hidden, image.memory, image.is_region)  # c_t
        return Step((hidden, cell, context), output=context, hidden=hidden, attention=attention)
