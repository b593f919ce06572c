"""CIDEr-D (Vedantam et al. 2015) on token ids, as pycocoevalcap's `Cider` computes it."""

from collections.abc import Mapping

import tensorflow as tf

from tfscst.text.references import References
from tfscst.text.vocabulary import PAD
from tfscst.training.rewards.frequencies import InverseDocumentFrequencies
from tfscst.training.rewards.tokens import ORDERS, count_true, occurrences, paired

_SIGMA = 6.0
_SCALE = 10.0
_LONGEST_AT_ONCE = 256  # a reference is compared with itself, in memory of its length squared


class CiderD:
    """The CIDEr-D reward, which the SCST paper trains on.

    Args:
        references: the whole training split, for the document frequencies.
        eos: whether EOS counts as a word. Without it, captions can learn to end in "with a".
    """

    def __init__(self, references: References, eos: bool = True) -> None:
        self._weights, self.eos = InverseDocumentFrequencies(references), eos

    def __call__(self, captions: tf.Tensor, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Scores `captions` [images, rows, positions] against `batch["references"]`.

        Returns [images, rows]. Below, axes are [images, rows, references, positions].
        """
        captions, references = paired(captions, batch, self.eos)
        similarity = 0.0
        for weight, count, shared_count, squared_reference_norm in zip(
            self._weights(captions),
            occurrences(captions, captions),
            occurrences(captions, references),
            self._squared_norms(references),
            strict=True,
        ):
            # An n-gram that occurs c times is met at c positions, so each adds 1/c of its term.
            clipped = tf.math.divide_no_nan(tf.minimum(count, shared_count), count)
            product = tf.reduce_sum(clipped * shared_count * weight**2, axis=-1)
            squared_norm = tf.reduce_sum(count * weight**2, axis=-1)
            similarity += tf.math.divide_no_nan(
                product, tf.sqrt(squared_norm * squared_reference_norm)
            )

        length, reference_length = (count_true(ids != PAD) for ids in (captions, references))
        penalty = tf.exp(-tf.square(length - reference_length) / (2 * _SIGMA**2))
        total = tf.reduce_sum(similarity * penalty, axis=-1)
        return _SCALE / ORDERS * tf.math.divide_no_nan(total, count_true(reference_length > 0))

    def _squared_norms(self, ids: tf.Tensor) -> list[tf.Tensor]:
        """For n from 1 to 4, maps `ids` [..., length] to their tf-idf vectors' squared norms."""

        def of_captions(ids: tf.Tensor) -> list[tf.Tensor]:
            terms = zip(occurrences(ids, ids), self._weights(ids), strict=True)
            return [tf.reduce_sum(count * weight**2, axis=-1) for count, weight in terms]

        if (length := ids.shape[-1]) is None or length <= _LONGEST_AT_ONCE:
            return of_captions(ids)
        types = [tf.float32] * ORDERS
        rows = tf.reshape(ids, [-1, length])
        norms = tf.map_fn(of_captions, rows, fn_output_signature=types, parallel_iterations=1)
        return [tf.reshape(norm, tf.shape(ids)[:-1]) for norm in norms]
