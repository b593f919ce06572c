"""CIDEr-D (Vedantam et al. 2015) on word ids, as pycocoevalcap's `Cider` computes it."""

import numpy as np
import tensorflow as tf

from tfscst.text.metrics.ngrams import CIDER_SIGMA, ORDERS
from tfscst.text.references import References
from tfscst.text.vocabulary import EOS, PAD
from tfscst.training.rewards.base import RewardContext
from tfscst.training.rewards.word_ids import WordReward, count_true, occurrences, shift_left

_SCALE = 10.0
_LONGEST_AT_ONCE = 256  # a reference is compared with itself, in memory of its length squared
_WORD_RANGE = 2**31
_SENTINEL = np.iinfo(np.int64).max  # ends each table, so that none is empty


class CiderD(WordReward):
    """The CIDEr-D reward, which the SCST paper trains on.

    Args:
        references: the whole training split, for the document frequencies. With None, `setup`
            takes the run's.
        eos: whether EOS counts as a word. Without it, captions can learn to end in "with a".

    Example:
        >>> vocabulary = tfscst.Vocabulary(["a", "red", "wall", "door"])
        >>> references = tfscst.References([["A red wall."], ["A door."]], vocabulary)
        >>> ids = references.padded([0])
        >>> round(float(tfscst.CiderD(references)(ids, {"references": ids})[0, 0]), 2)
        10.0
    """

    def __init__(self, references: References | None, eos: bool = True) -> None:
        self.eos = eos
        if references is not None:
            self._idf = InverseDocumentFrequencies(references)

    def setup(self, context: RewardContext) -> None:
        self._idf = context.shared(_idf_of_training_split)

    def compare(self, captions: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        similarity = 0.0
        for idf, count, reference_count, squared_reference_norm in zip(
            self._idf(captions),
            occurrences(captions, captions),
            occurrences(captions, references),
            self._squared_norms(references),
            strict=True,
        ):
            # An n-gram that occurs c times is met at c positions, so each adds 1/c of its term.
            clipped = tf.math.divide_no_nan(tf.minimum(count, reference_count), count)
            product = tf.reduce_sum(clipped * reference_count * idf**2, axis=-1)
            squared_norm = tf.reduce_sum(count * idf**2, axis=-1)
            norms = tf.sqrt(squared_norm * squared_reference_norm)
            similarity += tf.math.divide_no_nan(product, norms)

        length = count_true(captions != PAD)
        reference_length = count_true(references != PAD)
        penalty = tf.exp(-tf.square(length - reference_length) / (2 * CIDER_SIGMA**2))
        total = tf.reduce_sum(similarity * penalty, axis=-1)
        return _SCALE / ORDERS * tf.math.divide_no_nan(total, count_true(reference_length > 0))

    def _squared_norms(self, ids: tf.Tensor) -> list[tf.Tensor]:
        """For n from 1 to 4, maps `ids` [..., length] to their tf-idf vectors' squared norms."""

        def of_captions(ids: tf.Tensor) -> list[tf.Tensor]:
            terms = zip(occurrences(ids, ids), self._idf(ids), strict=True)
            return [tf.reduce_sum(count * idf**2, axis=-1) for count, idf in terms]

        length = ids.shape[-1]
        if length is None or length <= _LONGEST_AT_ONCE:
            return of_captions(ids)
        types = [tf.float32] * ORDERS
        rows = tf.reshape(ids, [-1, length])
        norms = tf.map_fn(of_captions, rows, fn_output_signature=types, parallel_iterations=1)
        return [tf.reshape(norm, tf.shape(ids)[:-1]) for norm in norms]


class InverseDocumentFrequencies:
    """The weight of each n-gram: log(images) - log(max(1, images whose references hold it)).

    EOS counts as a word. Each n has a sorted table of keys. Four word ids do not fit one 64-bit key
    once a vocabulary passes 2^16 words. So an n-gram's key is made of its last word and its
    `prefix`: the place of its first n-1 words in the table before, which is always exact.
    """

    def __init__(self, references: References) -> None:
        self._unseen_weight = float(np.log(len(references)))
        self._keys: list[tf.Variable] = []
        self._values: list[tf.Variable] = []
        tokens = references.tokens
        tokens_per_image = np.diff(references.caption_starts[references.image_starts])
        image_of = np.repeat(np.arange(len(references), dtype=np.int32), tokens_per_image)
        # Each occurrence of an n-gram has a prefix, and the place in `tokens` of its last word.
        prefix = np.zeros(len(tokens), np.int64)
        last = np.arange(len(tokens), dtype=np.int32)
        for _ in range(ORDERS):
            # `prefix` is sorted already, so this order leaves it as it is.
            last = last[np.argsort(prefix * _WORD_RANGE + tokens[last], kind="stable")]
            words = tokens[last]
            is_new = _changes(prefix) | _changes(words)
            ngram = np.cumsum(is_new) - 1
            num_images = np.bincount(ngram[is_new | _changes(image_of[last])])
            kept = num_images > 1  # one image's n-gram weighs what an unseen one does
            keys = (prefix[is_new] * _WORD_RANGE + words[is_new])[kept]
            values = self._unseen_weight - np.log(num_images[kept])
            # Variables, because a constant of this size would be compiled into the step.
            self._keys.append(tf.Variable(np.append(keys, _SENTINEL), trainable=False))
            self._values.append(tf.Variable(np.append(values, 0).astype("f4"), trainable=False))
            goes_on = (words != EOS) & kept[ngram]
            prefix = (np.cumsum(kept) - 1)[ngram[goes_on]]
            last = last[goes_on] + 1

    def __call__(self, ids: tf.Tensor) -> list[tf.Tensor]:
        """For n from 1 to 4, returns the weight of the n-gram at each of `ids` [..., length]."""
        words = tf.cast(ids, tf.int64)
        prefix = tf.zeros_like(words)
        weights = []
        for keys, values in zip(self._keys, self._values, strict=True):
            key = prefix * _WORD_RANGE + words
            place = _binary_search(keys, key)
            seen = tf.equal(tf.gather(keys, place), key)
            weights.append(tf.where(seen, tf.gather(values, place), self._unseen_weight))
            prefix = tf.cast(tf.where(seen, place, -1), tf.int64)
            words = shift_left(words)
        return weights


def _idf_of_training_split(context: RewardContext) -> InverseDocumentFrequencies:
    return InverseDocumentFrequencies(context.references[0])


def _changes(values: np.ndarray) -> np.ndarray:
    """Returns whether each value differs from the one before it. The first one does."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _binary_search(table: tf.Variable, wanted: tf.Tensor) -> tf.Tensor:
    """Returns the last place whose key is at most `wanted`, or 0.

    Under XLA, `tf.searchsorted` compares each value with the whole table.
    """
    size = table.shape[0]

    def halve(stride: tf.Tensor, place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        further = tf.minimum(place + stride, size - 1)
        return stride // 2, tf.where(tf.gather(table, further) <= wanted, further, place)

    start = (tf.constant(1 << (size.bit_length() - 1)), tf.zeros_like(wanted, tf.int32))
    return tf.while_loop(lambda stride, _: stride > 0, halve, start)[1]
