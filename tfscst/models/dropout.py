"""Dropout whose masks follow from a `StatelessRng`.

Policy gradient must differentiate the distribution that it sampled from. So a token gets the same
masks when it is generated, one position at a time, and when it is scored, perhaps in parallel.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf

from tfscst.models.rng import Purpose, StatelessRng

if TYPE_CHECKING:
    from tfscst.models.decoder import Decoder

_NO_DROPOUT_KEY = 0
_COUNTERS_A_CALL = 2**24 + 1  # fixed, so that padding an image's regions changes no later mask
_GOLDEN_RATIO = 0x9E3779B9  # of 2^32, which spreads consecutive counters evenly


class Dropout:
    """What a decoder's `prepare` or `step` gets if it has a parameter named `dropout`.

    Each call drops other units, so a method must make its calls in a fixed order.

    Args:
        keys: random uint32 values, one for each image or token. None turns dropout off.
    """

    def __init__(self, keys: tf.Tensor | None = None) -> None:
        self._keys, self._calls = keys, 0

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
        counters += self._calls * _COUNTERS_A_CALL % 2**32
        self._calls += 1
        keys = self._keys[(..., *[None] * len(units))]
        is_kept = _hash(keys + counters * _GOLDEN_RATIO) >= int(rate * 2**32)
        mask = tf.cast(is_kept, values.dtype) / (1 - rate)
        return values * tf.where(tf.equal(keys, _NO_DROPOUT_KEY), tf.ones_like(mask), mask)


class TokenDropout(NamedTuple):
    """The dropout of each token of a batch of captions. By default there is none.

    Attributes:
        output_masks: what `Decoder.logits` takes, [images, rows, positions, units].
        keys: what decides the dropout inside `Decoder.step`, [images, rows, positions].
    """

    output_masks: tf.Tensor | None = None
    keys: tf.Tensor | None = None

    @classmethod
    def draw(
        cls, decoder: "Decoder", rng: StatelessRng, rows: int, positions: int
    ) -> "TokenDropout":
        if not rng.training:
            return cls()
        masks = keys = None
        if decoder.dropout:
            draws = rng.uniform(Purpose.OUTPUT_DROPOUT, rows, positions, decoder.units)
            masks = tf.cast(draws >= decoder.dropout, tf.float32) / (1 - decoder.dropout)
        if takes_dropout(decoder.step):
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


def _hash(values: tf.Tensor) -> tf.Tensor:
    """Scrambles uint32 values, with MurmurHash3's constants. XLA fuses this, unlike a draw."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        values = tf.bitwise.bitwise_xor(values, tf.bitwise.right_shift(values, shift)) * factor
    return values
