"""SmolVLM's language model for captioning on a CPU: int8 products, with the adapters merged in.

The whole of a step runs in ONNX Runtime. Rounding to int8 magnifies a difference in the last bit,
and TensorFlow's last bits depend on a batch's size, so a photo's caption would depend on it too.

An image has one cache for all of its rows: its prefix, and then a slot for each row at each
position. A row's state only says which slots hold its own tokens, so a search reorders no keys.
"""

from collections.abc import Mapping
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfscst.config.decoders import PretrainedSettings
from tfscst.models.captions import Steps
from tfscst.models.decoder import Decoder, Features
from tfscst.models.randomness import Dropout
from tfscst.models.smolvlm.base_model import EMBEDDINGS, LANGUAGE_MODEL, LORA_SCALE, PretrainedModel
from tfscst.models.smolvlm.llama import LlamaSizes
from tfscst.models.stepper import EncodedImage, Stepper
from tfscst.models.tensors import Nest
from tfscst.models.weights import weights_digest
from tfscst.support.int8 import Graph, Session, Value, cached_session

_NO_SLOT = -1
_PREFIXES_A_PASS = 4  # more are no faster, and take more memory

Cache = Mapping[str, np.ndarray]
"""Each layer's keys and values, [images, key heads, slots, size], by the graph's names for them."""


class _Pass(NamedTuple):
    """What the layers make of some tokens. Those that were not needed have arbitrary results."""

    hidden: np.ndarray
    """[images, tokens, units]"""
    attention: np.ndarray
    """The weights of all slots, summed over layers and heads: [images, tokens, slots]."""
    cache: Cache


class Int8Decoder(Decoder):
    """Takes the weights that a `PretrainedDecoder` trains, and captions after `merge_adapters`.

    Args:
        keeps_conversion: whether the converted layers are worth a place in the cache.
    """

    locations: int
    attends = True
    supports_hsg = False
    supports_xla = False
    is_traceable = False

    def __init__(
        self, base: PretrainedModel, settings: PretrainedSettings, keeps_conversion: bool
    ) -> None:
        units = base.architecture.text_config.hidden_size
        super().__init__(
            words=len(base.tokenizer),
            feature_size=units,
            locations=base.architecture.grid**2,
            units=units,
            special_tokens=base.tokenizer.special_tokens,
            standardize=False,
            word_prior=False,
        )
        self._base = base
        self._keeps_conversion = keeps_conversion
        self._sizes = LlamaSizes(**base.architecture.text_config.for_decoder())
        self.prompt = base.tokenizer.prompt(settings.prompt)
        self.image_layer = None
        if settings.image_layer:
            self.image_layer = keras.layers.Dense(units, kernel_initializer="zeros")
            self.image_layer.build((None, units))
        layers = self._sizes.layers
        self.llama = {
            name: {
                "lora_a": self.add_weight((layers, inputs, settings.lora_rank), "zeros"),
                "lora_b": self.add_weight((layers, settings.lora_rank, outputs), "zeros"),
            }
            for name, (_, inputs, outputs) in self._sizes.projections(units).items()
        }
        self._embeddings = base.tensor(f"{EMBEDDINGS}.weight", (self.words, units))
        self.output_layer = cached_session(["output", base.digest], self._convert_output_layer)

    def merge_adapters(self) -> None:
        """Converts the layers, with the adapters as they are now. It may be called again."""
        self._layers_session = None  # which frees its memory first
        if self._keeps_conversion:
            key = [self._base.digest, repr(self._sizes), weights_digest(self)]
            self._layers_session = cached_session(key, self._convert_layers)
        else:
            self._layers_session = Session(self._convert_layers())

    def prepare(self, features: Features) -> Cache:
        """Reads the prefix. Every image has all of its regions, so the mask is not used."""
        vectors = np.asarray(features.regions)
        starts = range(0, len(vectors), _PREFIXES_A_PASS)
        parts = [self._read_prefix(vectors[start : start + _PREFIXES_A_PASS]) for start in starts]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _read_prefix(self, vectors: np.ndarray) -> Cache:
        if self.image_layer is not None:  # image by image, so that no batch changes a last bit
            vectors = vectors + np.stack([self.image_layer(each) for each in vectors])
        before, after = (self.embed(np.tile(ids, [len(vectors), 1])) for ids in self.prompt)
        x = np.concatenate([before, vectors, after], axis=1)
        images, length, _ = x.shape
        sizes = self._sizes
        empty = np.zeros([images, sizes.key_value_heads, 0, sizes.head_units], np.float32)
        cache = {name: empty for layer in range(sizes.layers) for name in _cache_names(layer)}
        sees = np.tile(np.tri(length, dtype=bool), [images, 1, 1])
        return self.read(x, np.ones([images, length], bool), np.arange(length), sees, cache).cache

    def embed(self, token_ids: tf.Tensor) -> np.ndarray:
        return self._embeddings[np.asarray(token_ids)]

    def start(self, image: Cache, hidden: tf.Tensor) -> tf.Tensor:
        return hidden

    def make_stepper(self, image: EncodedImage) -> Stepper:
        return _SharingStepper(self, image, keeps_activations=False)

    def read(
        self,
        x: np.ndarray,
        needed: np.ndarray,
        positions: np.ndarray,
        sees: np.ndarray,
        cache: Cache,
    ) -> _Pass:
        """Runs the layers on embedded tokens [images, tokens, units], which fill the next slots.

        Args:
            needed: [images, tokens], false for tokens to leave out of the products.
            positions: each token's place in its text, [tokens].
            sees: whether each token attends to each slot, [images, tokens, slots].
        """
        assert self._layers_session, "merge_adapters converts the layers"
        size = self._sizes.head_units
        angles = positions[:, None] * self._sizes.rope_base ** -(np.arange(0, size, 2) / size)
        angles = np.tile(angles, [len(x), 1, 1])
        places = np.where(needed, needed.cumsum().reshape(needed.shape) - 1, 0)
        results = self._layers_session(
            x=x[needed],
            needed=np.argwhere(needed),
            places=places,
            cosines=np.cos(angles).astype(np.float32),
            sines=np.sin(angles).astype(np.float32),
            sees=sees[:, None],
            **cache,
        )
        grown = {name: results[f"grown_{name}"] for name in cache}
        return _Pass(results["hidden"][places], results["attention"], grown)

    def _convert_output_layer(self) -> bytes:
        graph = Graph()
        matrix = self._base.matrix(self._base.output_layer, (self.units, self.words))
        return graph.finish({"logits": graph.product(graph.input("x", 2), matrix)})

    def _convert_layers(self) -> bytes:
        """Returns the graph that `read` runs. Only its attention sees the unneeded tokens."""
        sizes = self._sizes
        projections = sizes.projections(self.units)
        adapters = tf.nest.map_structure(np.asarray, self.llama)
        graph = Graph()
        x = graph.input("x", 2)
        needed = graph.input("needed", 2, np.int64)
        places = graph.input("places", 2, np.int64)
        rotation = graph.input("cosines", 3), graph.input("sines", 3)
        sees = graph.input("sees", 4, np.bool_)

        def normalized(x: Value, name: str) -> Value:
            scale = self._base.tensor(f"{LANGUAGE_MODEL}.{name}.weight", [self.units])
            return graph.op("RMSNormalization", x, scale, epsilon=sizes.norm_epsilon)

        def project(x: Value, layer: int, name: str) -> Value:
            published, *shape = projections[name]
            matrix = self._base.matrix(f"{LANGUAGE_MODEL}.layers.{layer}.{published}", shape)
            change = adapters[name]["lora_a"][layer] @ adapters[name]["lora_b"][layer]
            return graph.product(x, matrix + LORA_SCALE * change)

        results = {}
        weight_sums = []
        for layer in range(sizes.layers):
            normed = normalized(x, f"layers.{layer}.input_layernorm")
            queries, keys, values = (
                graph.op("Gather", project(normed, layer, name), places)
                for name in ("to_query", "to_key", "to_value")
            )
            attended, *grown, weights = graph.op_with_outputs(
                4,
                "Attention",
                graph.op("RotaryEmbedding", queries, *rotation, num_heads=sizes.heads),
                graph.op("RotaryEmbedding", keys, *rotation, num_heads=sizes.key_value_heads),
                values,
                sees,
                *(graph.input(name, 4) for name in _cache_names(layer)),
                q_num_heads=sizes.heads,
                kv_num_heads=sizes.key_value_heads,
                qk_matmul_output_mode=3,  # which gives the weights after their softmax
            )
            for name, value in zip(_cache_names(layer), grown, strict=True):
                results[f"grown_{name}"] = value
            weight_sums.append(graph.op("ReduceSum", weights, [1], keepdims=0))
            attended = graph.op("GatherND", attended, needed)
            x = graph.op("Add", x, project(attended, layer, "to_output"))

            normed = normalized(x, f"layers.{layer}.post_attention_layernorm")
            gate = project(normed, layer, "gate")
            gate = graph.op("Mul", gate, graph.op("Sigmoid", gate))
            inner = graph.op("Mul", gate, project(normed, layer, "expand"))
            x = graph.op("Add", x, project(inner, layer, "contract"))
        results["hidden"] = normalized(x, "norm")
        results["attention"] = graph.op("Sum", *weight_sums)
        return graph.finish(results)


def _cache_names(layer: int) -> tuple[str, str]:
    return f"keys_{layer}", f"values_{layer}"


class _SharingStepper(Stepper):
    """Holds the caches of the images that are not finished yet.

    A row's state, [max_length], says for each position so far which row read its token there.
    """

    decoder: Int8Decoder

    def start(self, rows: int, max_length: int) -> tf.Tensor:
        return tf.fill([len(self.image.state), rows, max_length], _NO_SLOT)

    def step(
        self, state: Nest, inputs: Nest, unfinished: tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Steps]:
        readers = np.array(state)
        unfinished = np.asarray(unfinished)
        images, rows, _ = readers.shape
        position = int((readers[0, 0] != _NO_SLOT).sum())
        readers[:, :, position] = np.arange(rows)
        if position == 0:
            self._cache: Cache = self.image.context
            self._images = np.arange(images)
        goes_on = unfinished[self._images].any(axis=1)
        if not goes_on.all():
            self._cache = {name: part[goes_on] for name, part in self._cache.items()}
            self._images = self._images[goes_on]

        active = self._images
        prefix_length = self.image.context["keys_0"].shape[2]
        sees_own = readers[active, :, : position + 1, None] == np.arange(rows)
        sees_own = sees_own.reshape(len(active), rows, -1)
        sees = np.pad(sees_own, [(0, 0), (0, 0), (prefix_length, 0)], constant_values=True)
        positions = np.full(rows, prefix_length + position)
        x = np.asarray(inputs)[active]
        result = self.decoder.read(x, unfinished[active], positions, sees, self._cache)
        self._cache = result.cache

        first = len(self.decoder.prompt.before_image)
        weights = result.attention[..., first : first + self.decoder.locations]
        attention = tf.math.divide_no_nan(weights, weights.sum(axis=-1, keepdims=True))
        hidden, attention = (
            tf.scatter_nd(active[:, None], values, [images, *values.shape[1:]])
            for values in (result.hidden, attention)
        )
        return tf.constant(readers), Steps(hidden, hidden, attention)

    def logits(self, output: Nest, dropout_mask: tf.Tensor | None, needed: tf.Tensor) -> tf.Tensor:
        needed = np.asarray(needed)
        logits = self.decoder.output_layer(x=np.asarray(output)[needed])["logits"]
        return tf.scatter_nd(np.argwhere(needed), logits, [*needed.shape, self.decoder.words])
