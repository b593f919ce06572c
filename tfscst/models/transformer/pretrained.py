"""The pretrained captioner's decoder: SmolVLM's language model, trained through LoRA.

It reads a chat in which the image's vectors stand for tokens. All of that prefix but its last token
is read once for each image, in `prepare`. The last token is the tokenizer's `bos`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from tfscst.config.decoders import PretrainedSettings
from tfscst.distributed.private_api import all_layers
from tfscst.models.captions import Captions, Scored, Steps
from tfscst.models.decoder import Decoder, EncodedImage, Features, Step
from tfscst.models.dropout import Dropout, TokenDropout
from tfscst.models.output_layer import score_steps
from tfscst.models.packing import PackedTokens
from tfscst.models.precision import mixed
from tfscst.models.stepper import Stepper
from tfscst.models.tensors import Nest, shape_of
from tfscst.models.transformer.layers import KeysAndValues
from tfscst.models.transformer.llama import LlamaLayer, RMSNorm, Rotation, attend, causal_bias
from tfscst.models.transformer.lora import LoraDense
from tfscst.models.weights import BASE_WEIGHT
from tfscst.pretrained.base_model import BaseModel

_DEFAULT_CAPACITY = 64  # tokens, for callers of `start` other than the decoding loop
_LANGUAGE_MODEL = "model.text_model"

Prefix = tuple[KeysAndValues, ...]
"""Each layer's keys and values of an image's prefix: [images, key heads, tokens, size]."""


class Cache(NamedTuple):
    """The state between two steps of decoding."""

    position: tf.Tensor
    """The number of tokens read since the prefix: [images, rows]."""
    by_layer: tuple[KeysAndValues, ...]
    """Each layer's keys and values of those tokens: [images, rows, capacity, key heads, size]."""


class PretrainedDecoder(Decoder):
    """A Llama that is frozen but for its adapters. `from_base_model` gives it its weights.

    Args:
        words, locations, units, dropout: as for `Decoder`.
        feature_size: must equal `units`, since the image's vectors are read like embedded tokens.
        layers, heads, key_value_heads, head_units, feedforward_units: the language model's sizes.
        norm_epsilon, rope_base: the constants of its RMS norms and its rotary positions.
        before_image, after_image: the prefix's token ids, on either side of the image's vectors.
        lora_rank, image_layer: as in a config.
        **kwargs: the other arguments of `Decoder`.
    """

    attends = True
    supports_hsg = False
    supports_xla = False  # fixed shapes would have it compute all padding, at 30 layers a token

    def __init__(
        self,
        words: int,
        feature_size: int,
        locations: int,
        units: int,
        dropout: float = 0.0,
        *,
        layers: int,
        heads: int,
        key_value_heads: int,
        head_units: int,
        feedforward_units: int,
        norm_epsilon: float,
        rope_base: float,
        before_image: Sequence[int],
        after_image: Sequence[int],
        lora_rank: int = 8,
        image_layer: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(words, feature_size, locations, units, dropout, **kwargs)
        self.key_value_heads, self.head_units, self.rope_base = (
            key_value_heads,
            head_units,
            rope_base,
        )
        self.group_size = heads // key_value_heads
        self.before_image, self.after_image = tuple(before_image), tuple(after_image)
        self.image_layer = None
        if image_layer:
            self.image_layer = keras.layers.Dense(units, kernel_initializer="zeros")
            self.image_layer.build((None, units))
        frozen = partial(self.add_weight, initializer="zeros", trainable=False, name=BASE_WEIGHT)
        self.embeddings, self.output_kernel = frozen((words, units)), frozen((units, words))
        sizes = units, heads, key_value_heads, head_units, feedforward_units, norm_epsilon
        self.decoder = [
            LlamaLayer(*sizes, lora_rank, f"decoder_{index}") for index in range(layers)
        ]
        self.decoder_norm = RMSNorm(units, norm_epsilon, "decoder_norm")

    @classmethod
    def from_base_model(cls, model: BaseModel, settings: PretrainedSettings) -> Self:
        """Returns a decoder that captions as the published model does, until it is trained."""
        sizes, tokenizer = model.architecture.text_config, model.tokenizer
        decoder = cls(
            len(tokenizer),
            sizes.hidden_size,
            model.architecture.grid**2,
            sizes.hidden_size,
            settings.dropout,
            **sizes.for_decoder(),
            **tokenizer.prompt(settings.prompt)._asdict(),
            lora_rank=settings.lora_rank,
            image_layer=settings.image_layer,
            special_tokens=tokenizer.special_tokens,
            standardize=False,
            word_prior=False,
        )
        decoder._load(model)
        return decoder

    def prepare(self, features: Features) -> Prefix:
        """Reads the prefix. Every image has all of its regions, so the mask is not used."""
        vectors, images = features.regions, shape_of(features.mean)[0]
        if self.image_layer is not None:
            vectors += self.image_layer(vectors)
        before, after = (
            tf.tile(self.embed(tf.constant([ids], tf.int32)), [images, 1, 1])
            for ids in (self.before_image, self.after_image)
        )
        x = tf.concat([before, vectors, after], axis=1)[:, None]
        _, by_layer, _ = self._decode(x, tf.ones(shape_of(x)[:3], tf.bool))
        return tf.nest.map_structure(lambda own: tf.transpose(own[:, 0], [0, 2, 1, 3]), by_layer)

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.embeddings, words)

    def start(self, image: Prefix, hidden: Nest) -> Cache:
        """Returns an empty cache. `hidden` is not used."""
        return self.empty_cache(image, 1, _DEFAULT_CAPACITY)

    def empty_cache(self, image: Prefix, rows: int, capacity: int) -> Cache:
        images = shape_of(image[0].keys)[0]
        empty = tf.zeros([images, rows, capacity, self.key_value_heads, self.head_units])
        by_layer = tuple(KeysAndValues(empty, empty) for _ in self.decoder)
        return Cache(tf.zeros([images, rows], tf.int32), by_layer)

    def step(
        self, image: Prefix, state: Cache, word: tf.Tensor, live: tf.Tensor | None = None
    ) -> Step:
        """Reads one token in each row, or only in those that are `live` [images, rows]."""
        live = tf.ones_like(state.position, tf.bool) if live is None else live
        x, by_layer, weights = self._decode(word[:, :, None], live[:, :, None], image, state)
        first = len(self.before_image)
        of_regions = tf.add_n(weights)[..., first : first + self.locations]
        attention = tf.reduce_sum(of_regions, axis=[1, 3])  # over all layers and heads
        attention = tf.math.divide_no_nan(attention, tf.reduce_sum(attention, -1, keepdims=True))
        attention.set_shape([*live.shape, self.locations])
        return Step(Cache(state.position + 1, by_layer), x[:, :, 0], x[:, :, 0], attention)

    def logits(self, output: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
        return mixed(tf.matmul, output * keep, self.output_kernel)

    def score(
        self, image: EncodedImage, captions: Captions, targets: tf.Tensor | None = None
    ) -> Scored:
        """Scores all positions in one pass, and computes nothing for padding."""
        is_token = captions.mask > 0
        longest = tf.math.count_nonzero(tf.reduce_any(is_token, axis=[0, 1]), dtype=tf.int32)
        read = captions.inputs(self.special_tokens.bos)[:, :, :longest]
        hidden = self._decode(self.embed(read), is_token[:, :, :longest], image.context)[0]

        tokens = PackedTokens(is_token)

        def packed(tensor: tf.Tensor | None) -> tf.Tensor | None:
            """Makes each token a caption of its own: [tokens, 1, 1, ...]."""
            return None if tensor is None else tokens.take(tensor)[:, None, None]

        policy = captions.policy and captions.policy._replace(mask=packed(captions.policy.mask))
        dropout = TokenDropout(packed(captions.dropout.output_masks))
        alone = Captions(packed(captions.ids), packed(captions.mask), None, dropout, policy)
        hidden = tokens.take(hidden)[None, :, None]
        scored = score_steps(self, Steps(hidden, hidden), alone, packed(targets))
        return Scored(*(tokens.put_back(values[:, 0, 0]) for values in scored))

    def make_stepper(self, image: EncodedImage) -> Stepper:
        return _LiveStepper(self, image, keeps_activations=False)

    def merge_adapters(self) -> None:
        for layer in all_layers(self):
            if isinstance(layer, LoraDense):
                layer.merge()

    def _decode(
        self, x: tf.Tensor, live: tf.Tensor, image: Prefix | None = None, cache: Cache | None = None
    ) -> tuple[tf.Tensor, tuple[KeysAndValues, ...], list[tf.Tensor]]:
        """Runs the layers on embedded tokens [images, rows, tokens, units], where they are `live`.

        Returns their hidden states, and each layer's keys and values and attention weights.

        Args:
            image: the prefix that the tokens follow, unless they are the prefix.
            cache: the rows' earlier tokens. With it, there is one token in each row.
        """
        tokens, positions = PackedTokens(live), tf.range(shape_of(live)[2])[None, None]
        if cache is not None:
            positions += cache.position[:, :, None]
        length = shape_of(live)[2] if cache is None else tf.reduce_max(positions) + 1
        bias = causal_bias(positions, length, self.group_size)
        places = tokens.take(tf.broadcast_to(positions, shape_of(live)))
        slots = tf.concat([tokens.indices[:, :2], places[:, None]], axis=1)
        prefix_length = 0 if image is None else image[0].keys.shape[2]
        rotation = Rotation.at(prefix_length + places, self.head_units, self.rope_base)

        x, by_layer, all_weights = tokens.take(x), [], []
        for index, layer in enumerate(self.decoder):
            queries, new = layer.before_attention(x, rotation)
            if cache is None:
                own = kept = KeysAndValues(*map(tokens.put_back, new))
            else:
                pairs = zip(cache.by_layer[index], new, strict=True)
                kept = KeysAndValues(*(tf.tensor_scatter_nd_update(a, slots, b) for a, b in pairs))
                own = KeysAndValues(*(part[:, :, :length] for part in kept))
            queries = tf.reshape(
                queries, [-1, self.key_value_heads, self.group_size * self.head_units]
            )
            prefix = None if image is None else image[index]
            attended, weights = attend(tokens.put_back(queries), own, bias, prefix)
            x = layer.after_attention(x, tokens.take(attended))
            by_layer.append(kept)
            all_weights.append(weights)
        return tokens.put_back(self.decoder_norm(x)), tuple(by_layer), all_weights

    def _load(self, model: BaseModel) -> None:
        """Assigns the publisher's tensors, in which matrices are [outputs, inputs]."""
        embeddings = f"{_LANGUAGE_MODEL}.embed_tokens"
        is_tied = "lm_head.weight" not in model.shapes
        as_stored = {
            embeddings: self.embeddings,
            f"{_LANGUAGE_MODEL}.norm": self.decoder_norm.scale,
        }
        transposed = {embeddings if is_tied else "lm_head": self.output_kernel}
        for index, layer in enumerate(self.decoder):
            path = f"{_LANGUAGE_MODEL}.layers.{index}"
            as_stored |= {f"{path}.{name}": scale for name, scale in layer.norm_scales().items()}
            transposed |= {
                f"{path}.{name}": each.kernel for name, each in layer.projections().items()
            }
        for name, weight in as_stored.items():
            weight.assign(model.tensor(f"{name}.weight", weight.shape))
        for name, weight in transposed.items():
            weight.assign(tf.transpose(model.tensor(f"{name}.weight", weight.shape[::-1])))


class _LiveStepper(Stepper):
    """Skips finished rows, and has a cache that is just as long as the captions may get."""

    decoder: PretrainedDecoder
    keeps_logits = False

    def start(self, rows: int, max_length: int) -> Cache:
        return self.decoder.empty_cache(self.image.context, rows, max_length)

    def step(
        self, state: Nest, inputs: Nest, live: tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Steps]:
        step = self.decoder.step(self.image.context, state, inputs, live)
        return step.state, Steps(step.output, step.hidden, step.attention)

    def logits(self, output: Nest, dropout_mask: tf.Tensor | None, live: tf.Tensor) -> tf.Tensor:
        rows = PackedTokens(live)
        mask = 1.0 if dropout_mask is None else rows.take(dropout_mask)
        return rows.put_back(self.decoder.logits_with_prior(rows.take(output), mask))
