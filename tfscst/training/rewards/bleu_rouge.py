"""Sentence BLEU-4 and ROUGE-L on word ids, as pycocoevalcap's `Bleu` and `Rouge` compute them."""

from dataclasses import dataclass

import tensorflow as tf

from tfscst.text.metrics.ngrams import ORDERS, SMALL, TINY
from tfscst.text.metrics.scorer import ROUGE_BETA
from tfscst.text.vocabulary import PAD
from tfscst.training.rewards.word_ids import WordReward, count_true, occurrences

_ENDLESS = 1e9  # longer than any reference


@dataclass(frozen=True)
class Bleu(WordReward):
    """The sentence BLEU-4 reward (Papineni et al. 2002).

    Args:
        smoothing: add one to the counts of n-grams from n = 2 (Lin and Och 2004). Otherwise a
            caption that matches no 4-gram earns nearly nothing.
        eos: whether EOS counts as a word.

    Example:
        >>> vocabulary = tfscst.Vocabulary(["a", "red", "wall"])
        >>> ids = tfscst.References([["A red wall."]], vocabulary).padded([0])
        >>> float(tfscst.Bleu()(ids, {"references": ids})[0, 0])
        1.0
    """

    smoothing: bool = False
    eos: bool = True

    def compare(self, captions: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        length = count_true(captions != PAD)
        counts = zip(
            occurrences(captions, captions), occurrences(captions, references), strict=True
        )
        log_precision = 0.0
        for order, (count, reference_count) in enumerate(counts):
            clipped = tf.minimum(count, tf.reduce_max(reference_count, axis=2, keepdims=True))
            # An n-gram that occurs c times is met at c positions, so each adds 1/c of its matches.
            matches = tf.reduce_sum(tf.math.divide_no_nan(clipped, count), axis=-1)
            ngrams = tf.maximum(length - order, 0.0)
            if self.smoothing and order > 0:
                matches += 1
                ngrams += 1
            log_precision += tf.math.log(tf.maximum(matches, TINY) / tf.maximum(ngrams, SMALL))

        # The brevity penalty compares with the closest reference, or of two with the shorter.
        lengths = count_true(references != PAD)
        distance = tf.where(lengths > 0, tf.abs(lengths - length), _ENDLESS)
        is_closest = distance <= tf.reduce_min(distance, axis=2, keepdims=True)
        closest = tf.reduce_min(tf.where(is_closest, lengths, _ENDLESS), axis=2, keepdims=True)
        log_brevity = tf.minimum(0.0, 1 - closest / tf.maximum(length, TINY))
        return tf.exp(log_precision / ORDERS + log_brevity)[:, :, 0]


@dataclass(frozen=True)
class RougeL(WordReward):
    """The ROUGE-L reward (Lin 2004). `eos` says whether EOS counts as a word.

    Example:
        >>> vocabulary = tfscst.Vocabulary(["a", "red", "wall", "door"])
        >>> ids = tfscst.References([["A red wall."], ["A red door."]], vocabulary).padded([0, 1])
        >>> round(float(tfscst.RougeL()(ids[:1], {"references": ids[1:]})[0, 0]), 2)
        0.75
    """

    eos: bool = True

    def compare(self, captions: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        common = _longest_common_subsequence(captions, references)
        precision = tf.reduce_max(tf.math.divide_no_nan(common, count_true(captions != PAD)), -1)
        recall = tf.reduce_max(tf.math.divide_no_nan(common, count_true(references != PAD)), -1)
        return tf.math.divide_no_nan(
            (1 + ROUGE_BETA**2) * precision * recall, recall + ROUGE_BETA**2 * precision
        )


def _longest_common_subsequence(captions: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
    """Returns its length for each pair, [images, rows, references], by dynamic programming."""

    def next_row(position: tf.Tensor, row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        word = captions[..., position, None]
        matches = tf.equal(word, references) & (word != PAD)
        best = tf.where(matches, _shift_right(row, 1) + 1, row)
        for power in range((references.shape[-1] - 1).bit_length()):  # a running maximum
            best = tf.maximum(best, _shift_right(best, 2**power))
        return position + 1, tf.ensure_shape(best, row.shape)

    start = (0, tf.zeros_like(captions[..., :1] + references, tf.float32))
    _, row = tf.while_loop(lambda position, _: position < captions.shape[-1], next_row, start)
    return row[..., -1]


def _shift_right(row: tf.Tensor, places: int) -> tf.Tensor:
    return tf.pad(row[..., :-places], [[0, 0], [0, 0], [0, 0], [places, 0]])
