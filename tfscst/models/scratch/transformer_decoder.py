"""The Transformer (Vaswani et al. 2017): an encoder over the regions, and a causal decoder."""

import math
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfscst.models.captions import Captions, Scored, Steps
from tfscst.models.decoder import Decoder, Features, Step
from tfscst.models.layers import KeysAndValues
from tfscst.models.output_layer import score_steps
from tfscst.models.randomness import Dropout
from tfscst.models.scratch.transformer_layers import (
    DecoderLayer,
    EncoderLayer,
    dense,
    layer_norm,
    position_encoding,
)
from tfscst.models.stepper import EncodedImage, Stepper
from tfscst.models.tensors import Nest, repeat_rows, shape_of, time_major

_DEFAULT_CAPACITY = 64  # tokens, for callers of `start` other than the decoding loop


class Memory(NamedTuple):
    """The encoded image, as the decoder's layers read it."""

    by_layer: tuple[KeysAndValues, ...]
    """Each layer's keys and values of the regions: [images, heads, regions, size]."""
    is_region: tf.Tensor
    """[images, regions], false for padding."""
    global_term: tf.Tensor
    """The projected mean feature [images, 1, 1, units] that each token's embedding gets, or 0."""


class Cache(NamedTuple):
    """The state between two steps of decoding."""

    position: tf.Tensor
    """The number of tokens read so far: [images, rows]."""
    by_layer: tuple[KeysAndValues, ...]
    """Each layer's keys and values of those tokens: [images, rows, heads, capacity, size]."""


class Transformer(Decoder):
    """Scores captions in one parallel pass, and generates them with a cache of keys and values.

    Args:
        words, feature_size, locations, units: as for `Decoder`.
        dropout: the rate for the inputs, for each sublayer's result, and before the output layer.
        layers: the number of decoder layers.
        encoder_layers: the number of layers of self-attention among the regions. It may be 0.
        heads: the number of attention heads, which must divide `units`.
        feedforward_units: the feed-forward networks' inner size. The default is 4 × `units`.
        global_feature: add a projection of the mean feature to every token's embedding.
        **kwargs: the other arguments of `Decoder`.

    Example:
        >>> decoder = tfscst.Transformer(words=100, feature_size=16, units=8, layers=1, heads=2)
        >>> decoder.supports_hsg
        False
    """

    attends = True
    supports_hsg = False

    def __init__(
        self,
        words: int,
        feature_size: int,
        locations: int | None = None,
        units: int = 512,
        dropout: float = 0.1,
        *,
        layers: int = 3,
        encoder_layers: int = 1,
        heads: int = 8,
        feedforward_units: int | None = None,
        global_feature: bool = False,
        **kwargs: Any,
    ) -> None:
        if units % heads:
            raise ValueError(f"units ({units}) must be a multiple of heads ({heads}).")
        super().__init__(words, feature_size, locations, units, dropout, **kwargs)
        self.heads = heads
        sizes = (units, heads, feedforward_units or 4 * units, dropout)
        self.from_regions = dense(feature_size, units, "from_regions", activation="relu")
        self.encoder = [EncoderLayer(*sizes, f"encoder_{index}") for index in range(encoder_layers)]
        self.encoder_norm = layer_norm(units, "encoder_norm")
        initializer = keras.initializers.RandomNormal(stddev=units**-0.5)
        self.embedding = keras.layers.Embedding(
            words, units, initializer, dtype="float32", name="embedding"
        )
        self.embedding.build((None,))
        self.decoder = [DecoderLayer(*sizes, f"decoder_{index}") for index in range(layers)]
        self.decoder_norm = layer_norm(units, "decoder_norm")
        self.to_logits = dense(units, words, "to_logits")
        self.from_mean = dense(feature_size, units, "from_mean") if global_feature else None

    def prepare(self, features: Features, dropout: Dropout | None = None) -> Memory:
        dropout = dropout or Dropout()
        x = dropout(self.from_regions(features.regions), self.dropout)
        for layer in self.encoder:
            x = layer(x, features.mask, dropout=dropout)
        x = self.encoder_norm(x)
        by_layer = tuple(layer.cross_attention.keys_and_values(x) for layer in self.decoder)
        mean = features.mean[:, None, None]
        if self.from_mean is None:
            return Memory(by_layer, features.mask, global_term=tf.zeros_like(mean[..., :1]))
        return Memory(by_layer, features.mask, global_term=self.from_mean(mean))

    def embed(self, token_ids: tf.Tensor) -> tf.Tensor:
        return self.embedding(token_ids) * math.sqrt(self.units)

    def start(self, image: Memory, hidden: Nest) -> Cache:
        """Returns an empty cache. `hidden` is not used."""
        images = shape_of(image.is_region)[0]
        empty = tf.zeros([images, 1, self.heads, _DEFAULT_CAPACITY, self.units // self.heads])
        by_layer = tuple(KeysAndValues(empty, empty) for _ in self.decoder)
        return Cache(tf.zeros([images, 1], tf.int32), by_layer)

    def step(
        self, image: Memory, state: Cache, embedded: tf.Tensor, dropout: Dropout | None = None
    ) -> Step:
        x, caches, attention = self._decode(
            image,
            embedded[:, :, None],
            state.position[:, :, None],
            state.by_layer,
            dropout or Dropout(),
        )
        hidden = x[:, :, 0]
        cache = Cache(state.position + 1, caches)
        return Step(cache, output=hidden, hidden=hidden, attention=attention[:, :, 0])

    def logits(self, output: tf.Tensor, dropout_mask: tf.Tensor) -> tf.Tensor:
        return self.to_logits(output * dropout_mask)

    def score(
        self, image: EncodedImage, captions: Captions, targets: tf.Tensor | None = None
    ) -> Scored:
        """Scores all positions in one pass, under a causal mask."""
        if self._has_own_steps():
            return super().score(image, captions, targets)
        x = self.embed(captions.inputs(self.special_tokens.bos))
        positions = tf.range(captions.ids.shape[2])[None, None]
        no_caches = [None] * len(self.decoder)
        x, _, _ = self._decode(
            image.context, x, positions, no_caches, Dropout(captions.dropout.keys)
        )
        hidden = time_major(x)
        return score_steps(self, Steps(hidden, hidden), captions, targets)

    def make_stepper(self, image: EncodedImage) -> Stepper:
        return _SizedCacheStepper(self, image, keeps_activations=self._has_own_steps())

    def _has_own_steps(self) -> bool:
        """Returns whether a subclass overrides `start` or `step`, which the parallel pass skips."""
        return (type(self).start, type(self).step) != (Transformer.start, Transformer.step)

    def _decode(
        self, image: Memory, x: tf.Tensor, positions: tf.Tensor, caches: Nest, dropout: Dropout
    ) -> tuple[tf.Tensor, Nest, tf.Tensor]:
        """Runs the decoder's layers on embedded tokens [images, rows, tokens, units].

        Returns their hidden states, each layer's cache, and the last layer's attention to regions.
        """
        x = dropout(x + position_encoding(positions, self.units) + image.global_term, self.dropout)
        new_caches = []
        for layer, cache, regions in zip(self.decoder, caches, image.by_layer, strict=True):
            x, cache, attention = layer(
                x, positions, cache, regions, image.is_region, dropout=dropout
            )
            new_caches.append(cache)
        return self.decoder_norm(x), tuple(new_caches), attention


class _SizedCacheStepper(Stepper):
    """Starts from a cache that is just as long as the captions may get."""

    def start(self, rows: int, max_length: int) -> Nest:
        def resized(part: Nest) -> KeysAndValues | None:
            if not isinstance(part, KeysAndValues):
                return None
            *leading, _, size = shape_of(part.keys)
            empty = tf.zeros([*leading, max_length, size])
            return KeysAndValues(empty, empty)

        return repeat_rows(keras.tree.traverse(resized, self.image.state), rows)
