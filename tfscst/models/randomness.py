"""Stateless random draws, and the dropout masks that follow from them.

A draw depends only on the seed, the step and the image, so resuming and the number of replicas
change nothing. Policy gradient must also differentiate the distribution that it sampled from. So a
token gets the same dropout masks when it is generated as when it is scored.
"""

import enum
import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

_FLOAT_BITS = 23  # the number of random bits that a float32 holds exactly
_NO_DROPOUT_KEY = 0
_COUNTERS_PER_CALL = 2**24 + 1  # fixed, so that padding an image's regions changes no later mask
_GOLDEN_RATIO = 0x9E3779B9  # 2^32 over the golden ratio, which spreads consecutive counters evenly


class Purpose(enum.IntEnum):
    """What a draw decides. Each purpose has a stream of its own."""

    OUTPUT_DROPOUT = 0
    TOKEN = 1
    FEEDBACK = 2
    STEP_DROPOUT = 3
    IMAGE_DROPOUT = 4


class StatelessRng(NamedTuple):
    """Makes draws that depend only on the seed, the training step and the image that they are for.

    Attributes:
        step: the number of updates so far.
        example_ids: an integer for each image of the batch, [images].
        training: whether dropout and scheduled sampling apply.
    """

    seed: int
    step: tf.Tensor
    example_ids: tf.Tensor
    training: bool = True

    def bits(self, purpose: Purpose, rows: int, positions: int, *rest: int) -> tf.Tensor:
        """Returns random uint32 values [images, rows, positions, *rest]."""
        stream = tf.constant(self.seed * 2**4 + purpose, tf.int64)
        keys = tf.cast(self.step, tf.int64) * 2**32 + tf.cast(self.example_ids, tf.int64)
        # Positions come first in the stream, so that padding a batch's captions changes no draw.
        bits = _philox_bits(stream, keys, (positions, rows, *rest))
        return tf.transpose(bits, [0, 2, 1, *range(3, bits.shape.rank)])

    def uniform(self, purpose: Purpose, rows: int, positions: int, *rest: int) -> tf.Tensor:
        """Returns floats in [0, 1): [images, rows, positions, *rest]."""
        # TensorFlow's own random floats differ with and without XLA, but its integers do not.
        bits = tf.bitwise.right_shift(self.bits(purpose, rows, positions, *rest), 32 - _FLOAT_BITS)
        return tf.cast(bits, tf.float32) / 2**_FLOAT_BITS


@tf.function(autograph=False)  # so that an eager caller runs no Python loop over the images
def _philox_bits(stream: tf.Tensor, keys: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """Returns uint32 values [keys, *shape], drawn from a generator of its own for each key."""

    def draw(key: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform(
            shape, seed=[stream, key], minval=None, maxval=None, dtype=tf.uint32, alg="philox"
        )

    return tf.map_fn(draw, keys, fn_output_signature=tf.uint32)


class Dropout:
    """What a decoder's `prepare` or `step` gets if it has a parameter named `dropout`.

    Each call drops other units, so a method must make its calls in a fixed order.

    Args:
        keys: random uint32 values, one for each image or token. None turns dropout off.
    """

    def __init__(self, keys: tf.Tensor | None = None) -> None:
        self._keys = keys
        self._calls = 0

    @property
    def training(self) -> bool:
        """Whether anything is dropped."""
        return self._keys is not None

    def __call__(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        """Zeroes a share `rate` of `values`, and scales the rest up to keep their mean.

        `values` is [images, ...] in `prepare`, and [images, rows, ...] in `step`.
        """
        if self._keys is None or not rate:
            return values
        units = values.shape[self._keys.shape.rank :]
        counters = tf.cast(tf.reshape(tf.range(math.prod(units)), units), tf.uint32)
        counters += self._calls * _COUNTERS_PER_CALL % 2**32
        self._calls += 1
        keys = self._keys[(..., *[tf.newaxis] * len(units))]
        is_kept = _hash(keys + counters * _GOLDEN_RATIO) >= int(rate * 2**32)
        mask = tf.cast(is_kept, values.dtype) / (1 - rate)
        return values * tf.where(tf.equal(keys, _NO_DROPOUT_KEY), tf.ones_like(mask), mask)


def _hash(values: tf.Tensor) -> tf.Tensor:
    """Scrambles uint32 values, with MurmurHash3's constants. XLA fuses this, unlike a draw."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        values = tf.bitwise.bitwise_xor(values, tf.bitwise.right_shift(values, shift)) * factor
    return values


class TokenDropout(NamedTuple):
    """The dropout of each token of a batch of captions. By default there is none.

    Attributes:
        output_masks: what `Decoder.logits` takes, [images, rows, positions, units].
        keys: what decides the dropout inside `Decoder.step`, [images, rows, positions].
    """

    output_masks: tf.Tensor | None = None
    keys: tf.Tensor | None = None

    @classmethod
    def draw(cls, decoder: keras.Model, rng: StatelessRng, rows: int, positions: int) -> Self:
        """Returns the dropout that a `Decoder` trains with, or none unless `rng.training`."""
        masks = keys = None
        if rng.training and decoder.dropout:
            draws = rng.uniform(Purpose.OUTPUT_DROPOUT, rows, positions, decoder.units)
            masks = tf.cast(draws >= decoder.dropout, tf.float32) / (1 - decoder.dropout)
        if rng.training and takes_dropout(decoder.step):
            keys = rng.bits(Purpose.STEP_DROPOUT, rows, positions)
        return cls(masks, keys)

    def output_mask_at(self, position: tf.Tensor | int) -> tf.Tensor | None:
        """Returns the mask [images, rows, units] for `Decoder.logits` at one position."""
        return None if self.output_masks is None else tf.gather(self.output_masks, position, axis=2)

    def at(self, position: tf.Tensor | int) -> Dropout:
        """Returns the dropout for `Decoder.step` at one position."""
        return Dropout(None if self.keys is None else tf.gather(self.keys, position, axis=2))

    def with_plain_row(self) -> "TokenDropout":
        """Appends a row without dropout to each image."""

        def append(tensor: tf.Tensor | None, value: int) -> tf.Tensor | None:
            if tensor is None:
                return None
            return tf.concat([tensor, tf.zeros_like(tensor[:, :1]) + value], axis=1)

        return TokenDropout(append(self.output_masks, 1), append(self.keys, _NO_DROPOUT_KEY))


def takes_dropout(method: Callable[..., Any]) -> bool:
    """Returns whether a decoder's method has a parameter named `dropout`."""
    return "dropout" in inspect.signature(method).parameters


def with_dropout(method: Callable[..., Any], dropout: Dropout) -> Callable[..., Any]:
    """Binds `dropout` to a decoder's method, if the method takes it."""
    return partial(method, dropout=dropout) if takes_dropout(method) else method
