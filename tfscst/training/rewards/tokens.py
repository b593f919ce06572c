"""What the rewards on word ids share. Axes are [images, rows, references, positions].

They compare with `References`, so their ids are always a `Vocabulary`'s. `scorer_words.py` brings
them the captions of a decoder with another tokenizer.
"""

from collections.abc import Callable, Iterator, Mapping

import tensorflow as tf

from tfscst.text.vocabulary import EOS, PAD

Reward = Callable[[tf.Tensor, Mapping[str, tf.Tensor]], tf.Tensor]
"""Maps ids [images, rows, positions], padded after EOS, and their batch to [images, rows]."""

ORDERS = 4


def paired(
    captions: tf.Tensor, batch: Mapping[str, tf.Tensor], eos: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns captions [images, rows, 1, n] and references [images, 1, references, m] to compare.

    Without `eos`, their EOS becomes padding.
    """
    these, those = captions[:, :, None], batch["references"][:, None]
    if eos:
        return these, those
    return tf.where(tf.equal(these, EOS), PAD, these), tf.where(tf.equal(those, EOS), PAD, those)


def occurrences(these: tf.Tensor, those: tf.Tensor) -> Iterator[tf.Tensor]:
    """For n from 1 to 4, counts how often the n-gram at each position of `these` is in `those`."""
    same_word = tf.equal(these[..., :, None], those[..., None, :]) & (these[..., :, None] != PAD)
    same = same_word
    for _ in range(ORDERS):
        yield count_true(same)
        same = same_word & shift_left(same, [-2, -1])


def count_true(flags: tf.Tensor) -> tf.Tensor:
    """Returns the number of true values along the last axis, as floats."""
    return tf.reduce_sum(tf.cast(flags, tf.float32), axis=-1)


def shift_left(tensor: tf.Tensor, axes: list[int]) -> tf.Tensor:
    """Moves each element one place towards the start of each of `axes`, filling with zeros."""
    moved = [int(axis - tensor.shape.rank in axes) for axis in range(tensor.shape.rank)]
    rest = tensor[tuple(slice(step, None) for step in moved)]
    return tf.pad(rest, [[0, step] for step in moved], constant_values=tf.zeros([], tensor.dtype))
