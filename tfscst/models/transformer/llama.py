"""The layers of a Llama (Touvron et al. 2023), with LoRA on all seven projections.

keras-hub's Llama keeps every row's own copy of the prompt's keys and values, and computes padding.
Here an image's rows share one prefix, and the dense layers see a flat batch of live tokens.
"""

from functools import partial
from typing import NamedTuple

import keras
import tensorflow as tf

from tfscst.models.precision import mixed
from tfscst.models.sized_layer import SizedLayer
from tfscst.models.tensors import IMPOSSIBLE
from tfscst.models.transformer.layers import KeysAndValues
from tfscst.models.transformer.lora import LoraDense
from tfscst.models.weights import BASE_WEIGHT


class Rotation(NamedTuple):
    """The rotary position encoding (Su et al. 2021) of some tokens: [tokens, 1, head units]."""

    cosines: tf.Tensor
    signed_sines: tf.Tensor

    @classmethod
    def at(cls, positions: tf.Tensor, head_units: int, base: float) -> "Rotation":
        frequencies = base ** -(tf.range(0, head_units, 2, tf.float32) / head_units)
        angles = tf.cast(positions, tf.float32)[:, None, None] * frequencies
        cosines, sines = tf.cos(angles), tf.sin(angles)
        return cls(tf.concat([cosines, cosines], -1), tf.concat([-sines, sines], -1))

    def apply(self, vectors: tf.Tensor) -> tf.Tensor:
        """Turns [tokens, heads, head units]. Each unit is paired with the one half a head away."""
        swapped = tf.concat(tf.split(vectors, 2, axis=-1)[::-1], axis=-1)
        return vectors * self.cosines + swapped * self.signed_sines


class RMSNorm(SizedLayer):
    """Scales each vector to a root mean square of 1, and then each unit by a frozen weight."""

    def __init__(self, units: int, epsilon: float, name: str) -> None:
        super().__init__(name=name)
        self.epsilon = epsilon
        self.scale = self.add_weight((units,), "ones", trainable=False, name=BASE_WEIGHT)
        self.mark_built(units)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        mean_square = tf.reduce_mean(tf.square(x), axis=-1, keepdims=True)
        return x * tf.math.rsqrt(mean_square + self.epsilon) * self.scale


class LlamaLayer(SizedLayer):
    """All of one layer but the attention itself, which lies between its two methods."""

    def __init__(
        self,
        units: int,
        heads: int,
        key_value_heads: int,
        head_units: int,
        inner_units: int,
        epsilon: float,
        rank: int,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.head_units = head_units
        self.attention_norm = RMSNorm(units, epsilon, "attention_norm")
        self.to_query = LoraDense(units, heads * head_units, rank, "to_query")
        self.to_key = LoraDense(units, key_value_heads * head_units, rank, "to_key")
        self.to_value = LoraDense(units, key_value_heads * head_units, rank, "to_value")
        self.to_output = LoraDense(heads * head_units, units, rank, "to_output")
        self.feed_forward_norm = RMSNorm(units, epsilon, "feed_forward_norm")
        self.gate = LoraDense(units, inner_units, rank, "gate")
        self.expand = LoraDense(units, inner_units, rank, "expand")
        self.contract = LoraDense(inner_units, units, rank, "contract")
        self.mark_built(units)

    def before_attention(self, x: tf.Tensor, rotation: Rotation) -> tuple[tf.Tensor, KeysAndValues]:
        """Maps [tokens, units] to queries, keys and values [tokens, their heads, head units]."""
        normed = self.attention_norm(x)
        queries, keys, values = (
            tf.reshape(
                dense(normed), [-1, dense.output_shape[1] // self.head_units, self.head_units]
            )
            for dense in (self.to_query, self.to_key, self.to_value)
        )
        return rotation.apply(queries), KeysAndValues(rotation.apply(keys), values)

    def after_attention(self, x: tf.Tensor, attended: tf.Tensor) -> tf.Tensor:
        """Returns the layer's output [tokens, units], given the result of its attention."""
        x += self.to_output(tf.reshape(attended, [-1, self.to_query.output_shape[1]]))
        normed = self.feed_forward_norm(x)
        return x + self.contract(tf.nn.silu(self.gate(normed)) * self.expand(normed))

    def projections(self) -> dict[str, LoraDense]:
        """Returns the dense layers, by their names in transformers."""
        return {
            "self_attn.q_proj": self.to_query,
            "self_attn.k_proj": self.to_key,
            "self_attn.v_proj": self.to_value,
            "self_attn.o_proj": self.to_output,
            "mlp.gate_proj": self.gate,
            "mlp.up_proj": self.expand,
            "mlp.down_proj": self.contract,
        }

    def norm_scales(self) -> dict[str, keras.Variable]:
        """Returns the norms' weights, by their layers' names in transformers."""
        return {
            "input_layernorm": self.attention_norm.scale,
            "post_attention_layernorm": self.feed_forward_norm.scale,
        }


def causal_bias(positions: tf.Tensor, keys: tf.Tensor | int, group_size: int) -> tf.Tensor:
    """Returns what `attend` adds to own keys' scores, given positions [images, rows, tokens]."""
    is_earlier = tf.range(keys) <= tf.repeat(positions, group_size, axis=2)[:, None, :, :, None]
    return tf.where(is_earlier, 0.0, IMPOSSIBLE)


def attend(
    queries: tf.Tensor, own: KeysAndValues, bias: tf.Tensor, prefix: KeysAndValues | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Grouped-query attention, by one softmax over the image's prefix and the row's own tokens.

    Below, `i` counts images, `r` rows, `k` keys, `g` groups of heads that share their keys, and `d`
    a head's units. `q` counts a group's queries: each token has one for each head of the group.

    Args:
        queries: [i, r, tokens, g, heads of a group × d].
        own: [i, r, k, g, d].
        bias: from `causal_bias`.
        prefix: [i, g, k, d], which all of an image's queries read.

    Returns:
        The result, shaped as `queries` are, and the weights [i, g, r, q, k], the prefix's first.
    """

    def product(equation: str, left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return mixed(partial(tf.einsum, equation), left, right)

    by_group, size = tf.transpose(queries, [0, 3, 1, 2, 4]), own.keys.shape[-1]
    shape = tf.shape(by_group)
    queries = tf.reshape(by_group, tf.concat([shape[:3], [-1, size]], 0)) * size**-0.5
    scores = product("igrqd,irkgd->igrqk", queries, own.keys) + bias
    if prefix is None:
        weights = tf.nn.softmax(scores)
        attended = product("igrqk,irkgd->igrqd", weights, own.values)
    else:
        prefix_scores = product("igrqd,igkd->igrqk", queries, prefix.keys)
        weights = tf.nn.softmax(tf.concat([prefix_scores, scores], axis=-1))
        of_prefix, of_own = tf.split(weights, [prefix.keys.shape[2], -1], axis=-1)
        attended = product("igrqk,igkd->igrqd", of_prefix, prefix.values)
        attended += product("igrqk,irkgd->igrqd", of_own, own.values)
    return tf.transpose(tf.reshape(attended, shape), [0, 2, 3, 1, 4]), weights
