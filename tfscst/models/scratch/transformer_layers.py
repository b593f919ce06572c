"""The layers of a Transformer (Vaswani et al. 2017), with the normalisation before each sublayer.

In the einsums, `q` and `k` count queries and keys, `h` heads and `d` a head's units.
"""

import math
from functools import partial

import keras
import tensorflow as tf

from tfscst.models.layers import KeysAndValues, SizedLayer
from tfscst.models.randomness import Dropout
from tfscst.models.tensors import IMPOSSIBLE, shape_of
from tfscst.support.precision import mixed

_NORM_EPSILON = 1e-6
_LONGEST_WAVELENGTH = 10_000  # of the position encoding, over 2π


def dense(inputs: int, outputs: int, name: str, activation: str | None = None) -> keras.Layer:
    """Returns a built `Dense` layer."""
    layer = keras.layers.Dense(outputs, activation, dtype="float32", name=name)
    layer.build((None, inputs))
    return layer


def layer_norm(units: int, name: str) -> keras.Layer:
    """Returns a built `LayerNormalization` layer."""
    layer = keras.layers.LayerNormalization(epsilon=_NORM_EPSILON, dtype="float32", name=name)
    layer.build((None, units))
    return layer


def position_encoding(positions: tf.Tensor, units: int) -> tf.Tensor:
    """Maps integer positions [...] to sines and cosines in turn: [..., units]."""
    unit = tf.range(units)
    frequencies = _LONGEST_WAVELENGTH ** -tf.cast(unit // 2 * 2 / units, tf.float32)
    angles = tf.cast(positions, tf.float32)[..., None] * frequencies
    return tf.where(tf.equal(unit % 2, 0), tf.sin(angles), tf.cos(angles))


def split_among_heads(keys: tf.Tensor, values: tf.Tensor, heads: int) -> KeysAndValues:
    """Maps keys and values, each [..., keys, units], to [..., heads, keys, units of a head]."""
    return KeysAndValues(_split_heads(keys, heads), _split_heads(values, heads))


def _split_heads(vectors: tf.Tensor, heads: int) -> tf.Tensor:
    """Maps [..., length, units] to [..., heads, length, units of a head]."""
    *leading, units = shape_of(vectors)
    return tf.einsum("...khd->...hkd", tf.reshape(vectors, [*leading, heads, units // heads]))


def attend_by_head(
    queries: tf.Tensor, memory: KeysAndValues, visible: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the heads' results [..., queries, units], and mean weights [..., queries, keys].

    Args:
        queries: [..., queries, units].
        visible: which keys each query may read. It broadcasts to [..., queries, keys].
    """
    heads, _, head_units = memory.keys.shape[-3:]
    by_head = _split_heads(queries, heads) / math.sqrt(head_units)
    scores = mixed(partial(tf.einsum, "...hqd,...hkd->...hqk"), by_head, memory.keys)
    weights = tf.nn.softmax(tf.where(visible[..., None, :, :], scores, IMPOSSIBLE))
    attended = mixed(partial(tf.einsum, "...hqk,...hkd->...qhd"), weights, memory.values)
    return tf.reshape(attended, shape_of(queries)), tf.reduce_mean(weights, axis=-3)


class MultiHeadAttention(SizedLayer):
    """Scaled dot-product attention, whose keys and values are computed apart and can be kept."""

    def __init__(self, units: int, heads: int, name: str) -> None:
        super().__init__(name=name)
        self.heads = heads
        self.to_query = dense(units, units, "to_query")
        self.to_key = dense(units, units, "to_key")
        self.to_value = dense(units, units, "to_value")
        self.to_output = dense(units, units, "to_output")
        self.mark_built(units)

    def keys_and_values(self, sources: tf.Tensor) -> KeysAndValues:
        """Projects what is attended to, [..., keys, units]."""
        return split_among_heads(self.to_key(sources), self.to_value(sources), self.heads)

    def call(
        self, inputs: tf.Tensor, memory: KeysAndValues, visible: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes inputs [..., queries, units], and returns what `attend_by_head` does."""
        attended, weights = attend_by_head(self.to_query(inputs), memory, visible)
        return self.to_output(attended), weights


class FeedForward(SizedLayer):
    """Two dense layers with a ReLU between them, applied to each position."""

    def __init__(self, units: int, inner_units: int) -> None:
        super().__init__(name="feed_forward")
        self.expand = dense(units, inner_units, "expand", activation="relu")
        self.contract = dense(inner_units, units, "contract")
        self.mark_built(units)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.contract(self.expand(inputs))


class EncoderLayer(SizedLayer):
    """Self-attention among an image's regions, and then a feed-forward network."""

    def __init__(self, units: int, heads: int, inner_units: int, rate: float, name: str) -> None:
        super().__init__(name=name)
        self.rate = rate
        self.self_attention_norm = layer_norm(units, "self_attention_norm")
        self.self_attention = MultiHeadAttention(units, heads, "self_attention")
        self.feed_forward_norm = layer_norm(units, "feed_forward_norm")
        self.feed_forward = FeedForward(units, inner_units)
        self.mark_built(units)

    def call(self, x: tf.Tensor, is_region: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        """Refines regions [images, regions, units]. `is_region` is false for their padding."""
        normed = self.self_attention_norm(x)
        memory = self.self_attention.keys_and_values(normed)
        attended, _ = self.self_attention(normed, memory, is_region[:, None])
        x += dropout(attended, self.rate)
        return x + dropout(self.feed_forward(self.feed_forward_norm(x)), self.rate)


class DecoderLayer(SizedLayer):
    """Causal self-attention, attention to the regions, and then a feed-forward network."""

    def __init__(self, units: int, heads: int, inner_units: int, rate: float, name: str) -> None:
        super().__init__(name=name)
        self.rate = rate
        self.self_attention_norm = layer_norm(units, "self_attention_norm")
        self.self_attention = MultiHeadAttention(units, heads, "self_attention")
        self.cross_attention_norm = layer_norm(units, "cross_attention_norm")
        self.cross_attention = MultiHeadAttention(units, heads, "cross_attention")
        self.feed_forward_norm = layer_norm(units, "feed_forward_norm")
        self.feed_forward = FeedForward(units, inner_units)
        self.mark_built(units)

    def call(
        self,
        x: tf.Tensor,
        positions: tf.Tensor,
        cache: KeysAndValues | None,
        regions: KeysAndValues,
        is_region: tf.Tensor,
        dropout: Dropout,
    ) -> tuple[tf.Tensor, KeysAndValues, tf.Tensor]:
        """Returns the new `x`, the cache, and the regions' weights [images, rows, tokens, regions].

        Args:
            x: [images, rows, tokens, units]: whole captions, or with a cache one token of each.
            positions: the tokens' places in their captions, [images, rows, tokens].
            cache: the earlier tokens' keys and values, [images, rows, heads, capacity, size].
            regions: the image's keys and values, [images, heads, regions, size].
            is_region: [images, regions], false for padding.
        """
        normed = self.self_attention_norm(x)
        memory = self.self_attention.keys_and_values(normed)
        if cache is not None:
            memory = _written(cache, memory, positions)
        is_earlier = tf.range(memory.keys.shape[-2]) <= positions[..., None]
        attended, _ = self.self_attention(normed, memory, is_earlier)
        x += dropout(attended, self.rate)

        # All tokens of an image query its regions together, so the regions are never copied.
        images, rows, tokens, units = shape_of(x)
        queries = tf.reshape(self.cross_attention_norm(x), [images, rows * tokens, units])
        attended, weights = self.cross_attention(queries, regions, is_region[:, None])
        x += dropout(tf.reshape(attended, shape_of(x)), self.rate)

        x += dropout(self.feed_forward(self.feed_forward_norm(x)), self.rate)
        return x, memory, tf.reshape(weights, [images, rows, tokens, shape_of(is_region)[1]])


def _written(cache: KeysAndValues, new: KeysAndValues, positions: tf.Tensor) -> KeysAndValues:
    """Returns the cache with one new token's keys and values at `positions` [images, rows, 1]."""
    is_new = tf.equal(tf.range(cache.keys.shape[-2])[:, None], positions[..., None, None])
    return tf.nest.map_structure(partial(tf.where, is_new), new, cache)
