"""Sentence BLEU-4 (Papineni et al. 2002) on token ids, as pycocoevalcap's `Bleu` computes it."""

from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from tfscst.text.metrics.bleu import SMALL, TINY
from tfscst.text.vocabulary import PAD
from tfscst.training.rewards.tokens import ORDERS, count_true, occurrences, paired

_ABSENT = 1e9


@dataclass(frozen=True)
class Bleu:
    """The sentence BLEU-4 reward.

    Args:
        smoothing: add one to the counts of n-grams from n = 2 (Lin and Och 2004). Otherwise a
            caption that matches no 4-gram earns nearly nothing.
        eos: whether EOS counts as a word.
    """

    smoothing: bool = False
    eos: bool = True

    def __call__(self, captions: tf.Tensor, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Scores `captions` [images, rows, positions] against `batch["references"]`."""
        captions, references = paired(captions, batch, self.eos)
        length, log_precision = count_true(captions != PAD), 0.0
        counts = zip(
            occurrences(captions, captions), occurrences(captions, references), strict=True
        )
        for order, (count, shared_count) in enumerate(counts):
            most = tf.reduce_max(shared_count, axis=2, keepdims=True)
            # An n-gram that occurs c times is met at c positions, so each adds 1/c of its matches.
            matches = tf.reduce_sum(tf.math.divide_no_nan(tf.minimum(count, most), count), axis=-1)
            added = float(self.smoothing and order > 0)
            tried = tf.maximum(length - order, 0.0)
            log_precision += tf.math.log(
                tf.maximum(matches + added, TINY) / tf.maximum(tried + added, SMALL)
            )

        lengths = count_true(references != PAD)
        distance = tf.where(lengths > 0, tf.abs(lengths - length), _ABSENT)
        is_closest = distance <= tf.reduce_min(distance, axis=2, keepdims=True)
        closest = tf.reduce_min(tf.where(is_closest, lengths, _ABSENT), axis=2, keepdims=True)
        log_brevity = tf.minimum(0.0, 1 - closest / tf.maximum(length, TINY))
        return tf.exp(log_precision / ORDERS + log_brevity)[:, :, 0]
