"""The layers of a Llama (Touvron et al. 2023), with LoRA on all seven projections.

keras-hub's Llama keeps every row's own copy of the prompt's keys and values, and computes padding.
Here an image's rows share one prefix, and the projections see a flat batch of live tokens. The
layers' weights are stacked and run by a loop, so that one layer is traced instead of thirty.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from tfscst.models.live_rows import CompactedRows
from tfscst.models.scratch.transformer.layers import KeysAndValues
from tfscst.models.sized_layer import SizedLayer
from tfscst.models.smolvlm.grouped_attention import (
    Rotation,
    attend,
    by_group,
    by_token,
    causal_bias,
)
from tfscst.models.smolvlm.lora import LoraStack
from tfscst.models.tensors import Nest, keeping_shapes, shape_of, write_arrays
from tfscst.models.token_packing import PackedTokens
from tfscst.models.weights import BASE_WEIGHT


@dataclass(frozen=True)
class LlamaSizes:
    layers: int
    heads: int
    key_value_heads: int
    head_units: int
    feedforward_units: int
    norm_epsilon: float
    rope_base: float


class Prefix(NamedTuple):
    """Tokens that all of an image's rows follow."""

    length: int
    by_layer: KeysAndValues
    """A `TensorArray` of each layer's keys, and one of its values, as `attend` takes them."""

    def at(self, layer: tf.Tensor) -> KeysAndValues:
        return KeysAndValues(*(array.read(layer) for array in self.by_layer))


class Pass(NamedTuple):
    """What the layers make of some tokens."""

    hidden: tf.Tensor
    """[images, rows, tokens, units]"""
    by_layer: KeysAndValues
    """The tokens' own keys and values, as in `Prefix`."""
    prefix_weights: tf.Tensor
    """With a `past`, the attention summed over layers and heads: [images, rows, prefix tokens]."""


class Llama(SizedLayer):
    """All of the language model between its embeddings and its output layer."""

    def __init__(self, units: int, sizes: LlamaSizes, rank: int) -> None:
        super().__init__(name="llama")
        self.sizes, inner = sizes, sizes.feedforward_units
        queries, keys = sizes.heads * sizes.head_units, sizes.key_value_heads * sizes.head_units
        scale = partial(self.add_weight, initializer="ones", trainable=False, name=BASE_WEIGHT)
        stack = partial(LoraStack, sizes.layers, rank=rank)
        self.attention_norm = scale((sizes.layers, units))
        self.to_query = stack(units, queries, name="to_query")
        self.to_key = stack(units, keys, name="to_key")
        self.to_value = stack(units, keys, name="to_value")
        self.to_output = stack(queries, units, name="to_output")
        self.feed_forward_norm = scale((sizes.layers, units))
        self.gate = stack(units, inner, name="gate")
        self.expand = stack(units, inner, name="expand")
        self.contract = stack(inner, units, name="contract")
        self.last_norm = scale((units,))
        self.mark_built(units)

    def projections(self) -> dict[str, LoraStack]:
        """Returns the projections in their order of use, by their names in transformers."""
        return {
            "self_attn.q_proj": self.to_query,
            "self_attn.k_proj": self.to_key,
            "self_attn.v_proj": self.to_value,
            "self_attn.o_proj": self.to_output,
            "mlp.gate_proj": self.gate,
            "mlp.up_proj": self.expand,
            "mlp.down_proj": self.contract,
        }

    def read(
        self,
        x: tf.Tensor,
        live: tf.Tensor | None = None,
        prefix: Prefix | None = None,
        past: KeysAndValues | None = None,
    ) -> Pass:
        """Runs the layers on embedded tokens [images, rows, tokens, units].

        Args:
            live: [images, rows, tokens], false for tokens to leave out. They must end their rows.
            past: the keys and values of each row's tokens since the prefix, stacked by layer.
                With it, each row has one token.
        """
        sizes, (images, rows, count, _) = self.sizes, shape_of(x)
        tokens = (
            CompactedRows(tf.ones_like(x[..., 0], tf.bool)) if live is None else PackedTokens(live)
        )
        start = prefix.length if prefix else 0
        earlier = 0 if past is None else tf.shape(past.keys)[-2]
        positions = tf.broadcast_to(start + earlier + tf.range(count), [images, rows, count])
        rotation = Rotation.at(tokens.take(positions), sizes.head_units, sizes.rope_base)
        group_size = sizes.heads // sizes.key_value_heads
        bias = causal_bias(earlier, count, group_size)
        to_query, to_key, to_value, to_output, gate, expand, contract = (
            stack.for_loop() for stack in self.projections().values()
        )

        def grouped(vectors: tf.Tensor) -> tf.Tensor:
            return by_group(tokens.put_back(vectors), sizes.key_value_heads, sizes.head_units)

        def layer(index: tf.Tensor, x: tf.Tensor, arrays: Nest, weight_sums: tf.Tensor) -> Nest:
            normed = self._normalized(x, self.attention_norm[index])
            queries = grouped(rotation.apply(to_query(normed, index)))
            keys, values = rotation.apply(to_key(normed, index)), to_value(normed, index)
            own = new = KeysAndValues(grouped(keys), grouped(values))
            if past is not None:
                pairs = zip(past, new, strict=True)
                own = KeysAndValues(*(tf.concat([old[index], last], -2) for old, last in pairs))
            attended, weights = attend(queries, own, bias, prefix.at(index) if prefix else None)
            attended = tokens.take(by_token(attended, sizes.heads * sizes.head_units))
            x += to_output(attended, index)

            normed = self._normalized(x, self.feed_forward_norm[index])
            x += contract(tf.nn.silu(gate(normed, index)) * expand(normed, index), index)
            if past is not None:
                weight_sums += tf.stop_gradient(tf.reduce_sum(weights, axis=[1, 3]))
            return index + 1, x, write_arrays(arrays, index, new), weight_sums

        shape = [x.shape[0], sizes.key_value_heads, *x.shape[1:3], sizes.head_units]
        array = partial(
            tf.TensorArray, tf.float32, sizes.layers, element_shape=shape, clear_after_read=False
        )
        arrays, weight_sums = KeysAndValues(array(), array()), tf.zeros([images, rows, start])
        _, x, by_layer, prefix_weights = tf.while_loop(
            lambda index, *_: index < sizes.layers,
            keeping_shapes(layer),
            (0, tokens.take(x), arrays, weight_sums),
            parallel_iterations=1,
        )
        return Pass(tokens.put_back(self._normalized(x, self.last_norm)), by_layer, prefix_weights)

    def _normalized(self, x: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
        """Scales each vector to a root mean square of 1, and then each unit by a frozen weight."""
        mean_square = tf.reduce_mean(tf.square(x), axis=-1, keepdims=True)
        return x * tf.math.rsqrt(mean_square + self.sizes.norm_epsilon) * tf.stop_gradient(scale)
