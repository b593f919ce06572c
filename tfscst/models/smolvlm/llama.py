"""The layers of a Llama (Touvron et al. 2023), with LoRA on all seven projections.

keras-hub's Llama keeps every row's own copy of the prompt's keys and values, and computes padding.
Here an image's rows share one prefix, and the projections see a flat batch of real tokens. The
layers' weights are stacked and run by a loop, so that one layer is traced instead of thirty.

Queries are [images, groups, rows, queries, size], where a group is the heads that share their keys,
and each token has one query for each head of a group. Keys and values are [images, groups, rows,
keys, size], and a prefix's have one row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import keras
import tensorflow as tf

from tfscst.models.layers import KeysAndValues, SizedLayer
from tfscst.models.skipping import PackedTokens, SelectedRows
from tfscst.models.smolvlm.base_model import LORA_SCALE, PROJECTIONS
from tfscst.models.tensors import IMPOSSIBLE, Nest, keeping_shapes, shape_of, write_arrays
from tfscst.models.weights import BASE_WEIGHT
from tfscst.support.precision import mixed

Projection = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Maps [tokens, inputs], and the index of a layer, to [tokens, outputs]."""


@dataclass(frozen=True)
class LlamaSizes:
    """A Llama's architecture, apart from the size of its hidden state."""

    layers: int
    heads: int
    key_value_heads: int
    head_units: int
    feedforward_units: int
    norm_epsilon: float
    rope_base: float

    def projections(self, units: int) -> dict[str, tuple[str, int, int]]:
        """Returns each projection's name in transformers, inputs and outputs, in order of use."""
        queries = self.heads * self.head_units
        keys = self.key_value_heads * self.head_units
        shapes = {
            "to_query": (units, queries),
            "to_key": (units, keys),
            "to_value": (units, keys),
            "to_output": (queries, units),
            "gate": (units, self.feedforward_units),
            "expand": (units, self.feedforward_units),
            "contract": (self.feedforward_units, units),
        }
        return {name: (PROJECTIONS[name], *shape) for name, shape in shapes.items()}


class Prefix(NamedTuple):
    """Tokens that all of an image's rows follow."""

    length: int
    by_layer: KeysAndValues
    """A `TensorArray` of each layer's keys, and one of its values, as `_attend` takes them."""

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


class LoraStack(SizedLayer):
    """One projection of every layer, with low-rank adaptation (Hu et al. 2021): x W + 2 (x A) B.

    Only A and B are trained, and B starts at 0. Keras's own LoRA multiplies by W + A B, whose
    gradient costs as much as training W would.
    """

    def __init__(self, layers: int, inputs: int, outputs: int, rank: int, name: str) -> None:
        super().__init__(name=name)
        shape = (layers, inputs, outputs)
        self.kernel = self.add_weight(shape, "zeros", trainable=False, name=BASE_WEIGHT)
        uniform = keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5)
        self.lora_a = self.add_weight((layers, inputs, rank), uniform, name="lora_a")
        self.lora_b = self.add_weight((layers, rank, outputs), "zeros", name="lora_b")
        self._is_merged = False
        self.mark_built(outputs)

    def for_loop(self) -> Projection:
        """Returns the projection, for use inside a loop over the layers."""
        kernels = tf.convert_to_tensor(self.kernel)

        def frozen(x: tf.Tensor, layer: tf.Tensor) -> tf.Tensor:
            return mixed(tf.matmul, x, tf.stop_gradient(kernels[layer]))

        if self._is_merged:
            return frozen
        # As arrays, so that a layer's gradient is not padded to the size of the whole stack.
        a = _by_layer(self.lora_a * LORA_SCALE)
        b = _by_layer(tf.convert_to_tensor(self.lora_b))
        return lambda x, layer: frozen(x, layer) + x @ a.read(layer) @ b.read(layer)

    def merge(self) -> None:
        """Adds the change to W, so that a projection is one product. It ends training."""
        self.kernel.assign_add(tf.matmul(self.lora_a * LORA_SCALE, self.lora_b))
        self.lora_b.assign(tf.zeros_like(self.lora_b))
        self._is_merged = True


def _by_layer(stack: tf.Tensor) -> tf.TensorArray:
    layers, *shape = stack.shape
    array = tf.TensorArray(stack.dtype, layers, element_shape=shape, clear_after_read=False)
    return array.unstack(stack)


class Llama(SizedLayer):
    """All of the language model between its embeddings and its output layer."""

    def __init__(self, units: int, sizes: LlamaSizes, rank: int) -> None:
        super().__init__(name="llama")
        self.sizes = sizes
        scale = partial(self.add_weight, initializer="ones", trainable=False, name=BASE_WEIGHT)
        self.attention_norm = scale((sizes.layers, units))
        self.feed_forward_norm = scale((sizes.layers, units))
        self.last_norm = scale((units,))
        for name, (_, inputs, outputs) in sizes.projections(units).items():
            setattr(self, name, LoraStack(sizes.layers, inputs, outputs, rank, name))
        self.mark_built(units)

    def projections(self) -> dict[str, LoraStack]:
        """Returns the projections in their order of use, by their names in transformers."""
        return {published: getattr(self, name) for name, published in PROJECTIONS.items()}

    def read(
        self,
        x: tf.Tensor,
        needed: tf.Tensor | None = None,
        prefix: Prefix | None = None,
        past: KeysAndValues | None = None,
    ) -> Pass:
        """Runs the layers on embedded tokens [images, rows, tokens, units].

        Args:
            needed: [images, rows, tokens], false for tokens to leave out. They must end their rows.
            past: the keys and values of each row's tokens since the prefix, stacked by layer.
                With it, each row has one token.
        """
        sizes = self.sizes
        images, rows, count, _ = shape_of(x)
        all_tokens = SelectedRows(tf.ones_like(x[..., 0], tf.bool))
        tokens = all_tokens if needed is None else PackedTokens(needed)
        start = prefix.length if prefix else 0
        earlier = 0 if past is None else tf.shape(past.keys)[-2]
        positions = tf.broadcast_to(start + earlier + tf.range(count), [images, rows, count])
        rotation = _Rotation.at(tokens.take(positions), sizes.head_units, sizes.rope_base)
        bias = _causal_bias(earlier, count, group_size=sizes.heads // sizes.key_value_heads)
        to_query, to_key, to_value, to_output, gate, expand, contract = (
            stack.for_loop() for stack in self.projections().values()
        )

        def grouped(vectors: tf.Tensor) -> tf.Tensor:
            return _by_group(tokens.put_back(vectors), sizes.key_value_heads, sizes.head_units)

        def layer(index: tf.Tensor, x: tf.Tensor, arrays: Nest, weight_sums: tf.Tensor) -> Nest:
            normed = self._normalized(x, self.attention_norm[index])
            queries = grouped(rotation.apply(to_query(normed, index)))
            keys = grouped(rotation.apply(to_key(normed, index)))
            own = new = KeysAndValues(keys, grouped(to_value(normed, index)))
            if past is not None:
                pairs = zip(past, new, strict=True)
                own = KeysAndValues(*(tf.concat([old[index], last], -2) for old, last in pairs))
            attended, weights = _attend(queries, own, bias, prefix.at(index) if prefix else None)
            attended = tokens.take(_by_token(attended, sizes.heads * sizes.head_units))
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
        _, x, by_layer, prefix_weights = tf.while_loop(
            lambda index, *_: index < sizes.layers,
            keeping_shapes(layer),
            (0, tokens.take(x), KeysAndValues(array(), array()), tf.zeros([images, rows, start])),
            parallel_iterations=1,
        )
        return Pass(tokens.put_back(self._normalized(x, self.last_norm)), by_layer, prefix_weights)

    def _normalized(self, x: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
        """Scales each vector to a root mean square of 1, and then each unit by a frozen weight."""
        mean_square = tf.reduce_mean(tf.square(x), axis=-1, keepdims=True)
        return x * tf.math.rsqrt(mean_square + self.sizes.norm_epsilon) * tf.stop_gradient(scale)


class _Rotation(NamedTuple):
    """The rotary position encoding (Su et al. 2021) of some tokens: [tokens, 1, size]."""

    cosines: tf.Tensor
    signed_sines: tf.Tensor

    @classmethod
    def at(cls, positions: tf.Tensor, size: int, base: float) -> "_Rotation":
        frequencies = base ** -(tf.range(0, size, 2, tf.float32) / size)
        angles = tf.cast(positions, tf.float32)[:, None, None] * frequencies
        cosines = tf.cos(angles)
        sines = tf.sin(angles)
        return cls(tf.concat([cosines, cosines], -1), tf.concat([-sines, sines], -1))

    def apply(self, vectors: tf.Tensor) -> tf.Tensor:
        """Turns [tokens, heads × size]. Each unit is paired with the one half a head away."""
        size = self.cosines.shape[-1]
        width = vectors.shape[-1]
        by_head = tf.reshape(vectors, [-1, width // size, size])
        swapped = tf.concat(tf.split(by_head, 2, axis=-1)[::-1], axis=-1)
        cosines, signed_sines = map(tf.stop_gradient, self)
        return tf.reshape(by_head * cosines + swapped * signed_sines, [-1, width])


def _by_group(vectors: tf.Tensor, groups: int, size: int) -> tf.Tensor:
    """Maps [images, rows, tokens, heads × size] to the axes of queries, keys and values."""
    images, rows, tokens, width = shape_of(vectors)
    split = tf.reshape(vectors, [images, rows, tokens, groups, width // groups])
    shape = [images, groups, rows, tokens * (width // groups // size), size]
    return tf.reshape(tf.transpose(split, [0, 3, 1, 2, 4]), shape)


def _by_token(attended: tf.Tensor, width: int) -> tf.Tensor:
    """Undoes `_by_group`, for vectors of `width` = heads × size."""
    images, groups, rows, queries, size = shape_of(attended)
    tokens = queries // (width // groups // size)
    joined = tf.reshape(attended, [images, groups, rows, tokens, width // groups])
    return tf.reshape(tf.transpose(joined, [0, 2, 3, 1, 4]), [images, rows, tokens, width])


def _causal_bias(earlier: tf.Tensor | int, tokens: tf.Tensor | int, group_size: int) -> tf.Tensor:
    """Returns what hides later keys from `tokens` that follow `earlier` ones: [queries, keys]."""
    positions = earlier + tf.range(tokens * group_size)[:, None] // group_size
    return tf.where(tf.range(earlier + tokens) <= positions, 0.0, IMPOSSIBLE)


def _attend(
    queries: tf.Tensor, own: KeysAndValues, bias: tf.Tensor, prefix: KeysAndValues | None
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Attends, by one softmax, to the image's prefix and to the row's own tokens.

    Returns the result, shaped as `queries` are, and the weights of the prefix's keys.
    """
    queries *= queries.shape[-1] ** -0.5
    scores = mixed(tf.matmul, queries, own.keys, transpose_b=True) + tf.stop_gradient(bias)
    if prefix is None:
        return mixed(tf.matmul, tf.nn.softmax(scores), own.values), None
    images, groups, rows, count, _ = shape_of(queries)

    def with_prefix(left: tf.Tensor, right: tf.Tensor, transpose: bool) -> tf.Tensor:
        """Multiplies all of an image's rows at once, so that the prefix is never copied."""
        together = tf.reshape(left, [images, groups, 1, rows * count, left.shape[-1]])
        product = mixed(tf.matmul, together, right, transpose_b=transpose)
        return tf.reshape(product, [images, groups, rows, count, product.shape[-1]])

    prefix_scores = with_prefix(queries, prefix.keys, transpose=True)
    weights = tf.nn.softmax(tf.concat([prefix_scores, scores], axis=-1))
    of_prefix, of_own = tf.split(weights, [prefix.keys.shape[-2], -1], axis=-1)
    from_own = mixed(tf.matmul, of_own, own.values)
    return with_prefix(of_prefix, prefix.values, transpose=False) + from_own, of_prefix
