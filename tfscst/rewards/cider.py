"""CIDEr-D (Vedantam et al. 2015) on token ids, as pycocoevalcap's `Cider` computes it."""

from collections.abc import Iterator, Mapping

import tensorflow as tf

from tfscst.data.references import References
from tfscst.data.vocabulary import PAD
from tfscst.rewards.frequencies import ORDERS, InverseDocumentFrequencies, shift_left

_SIGMA = 6.0
_SCALE = 10.0


class CiderD:
    """The reward. EOS counts as a word: without it, captions learn to end in "with a".

    Args:
        references: the whole training split, for the document frequencies.
    """

    def __init__(self, references: References) -> None:
        self._weights = InverseDocumentFrequencies(references)

    def __call__(self, captions: tf.Tensor, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Scores `captions` [images, rows, positions] against `batch["references"]`.

        Returns [images, rows]. Below, axes are [images, rows, references, positions].
        """
        captions, references = captions[:, :, None], batch["references"][:, None]
        similarity = 0.0
        for weight, reference_weight, count, reference_count, shared_count in zip(
            self._weights(captions),
            self._weights(references),
            _occurrences(captions, captions),
            _occurrences(references, references),
            _occurrences(captions, references),
            strict=True,
        ):
            # An n-gram that occurs c times is met at c positions, so each adds 1/c of its term.
            clipped = tf.math.divide_no_nan(tf.minimum(count, shared_count), count)
            product = tf.reduce_sum(clipped * shared_count * weight**2, axis=-1)
            squared_norm = tf.reduce_sum(count * weight**2, axis=-1)
            squared_reference_norm = tf.reduce_sum(reference_count * reference_weight**2, axis=-1)
            similarity += tf.math.divide_no_nan(
                product, tf.sqrt(squared_norm * squared_reference_norm)
            )

        length, reference_length = (_count(it != PAD) for it in (captions, references))
        penalty = tf.exp(-tf.square(length - reference_length) / (2 * _SIGMA**2))
        total = tf.reduce_sum(similarity * penalty, axis=-1)
        return _SCALE / ORDERS * tf.math.divide_no_nan(total, _count(reference_length > 0))


def _occurrences(these: tf.Tensor, those: tf.Tensor) -> Iterator[tf.Tensor]:
    """For n from 1 to 4, counts how often the n-gram at each position of `these` is in `those`."""
    same_word = tf.equal(these[..., :, None], those[..., None, :]) & (these[..., :, None] != PAD)
    same = same_word
    for _ in range(ORDERS):
        yield _count(same)
        same = same_word & shift_left(same, [-2, -1])


def _count(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.float32), axis=-1)
