"""ROUGE-L (Lin 2004) on token ids, as pycocoevalcap's `Rouge` computes it."""

from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from tfscst.text.metrics.rouge import BETA
from tfscst.text.vocabulary import PAD
from tfscst.training.rewards.tokens import count_true, paired


@dataclass(frozen=True)
class RougeL:
    """The ROUGE-L reward. `eos` says whether EOS counts as a word."""

    eos: bool = True

    def __call__(self, captions: tf.Tensor, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Scores `captions` [images, rows, positions] against `batch["references"]`."""
        captions, references = paired(captions, batch, self.eos)
        common = _longest_common_subsequence(captions, references)
        precision, recall = (
            tf.reduce_max(tf.math.divide_no_nan(common, count_true(ids != PAD)), axis=-1)
            for ids in (captions, references)
        )
        return tf.math.divide_no_nan(
            (1 + BETA**2) * precision * recall, recall + BETA**2 * precision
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
