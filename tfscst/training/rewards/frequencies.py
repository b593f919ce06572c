"""The document frequencies of the training split's n-grams, and their lookup in tensor code.

Four word ids do not fit one 64-bit key once a vocabulary passes 2^16 words. So an n-gram's key is
made of its last word and the place of its first n-1 words in the table, which is always exact.
"""

import numpy as np
import tensorflow as tf

from tfscst.text.references import References
from tfscst.text.vocabulary import EOS
from tfscst.training.rewards.tokens import ORDERS, shift_left

_WORD_RANGE, _KEY_BITS = 2**31, 63
_SENTINEL = np.iinfo(np.int64).max  # ends each table, so that none is empty


class InverseDocumentFrequencies:
    """The weight of each n-gram: log(images) - log(max(1, images whose references hold it)).

    EOS counts as a word.
    """

    def __init__(self, references: References) -> None:
        self._unseen_weight = float(np.log(len(references)))
        self._keys: list[tf.Variable] = []
        self._values: list[tf.Variable] = []
        tokens, vocab_size = references.tokens, int(references.tokens.max()) + 1
        tokens_per_image = np.diff(references.caption_starts[references.image_starts])
        image = np.repeat(np.arange(len(references), dtype=np.int32), tokens_per_image)
        last, prefix = np.arange(len(tokens), dtype=np.int32), np.zeros(len(tokens), np.int64)
        for _ in range(ORDERS):
            last = last[_stable_order(prefix * vocab_size + tokens[last])]
            words = tokens[last]  # `prefix` was sorted already
            is_new = _changes(prefix) | _changes(words)
            keys, ngram = prefix[is_new] * _WORD_RANGE + words[is_new], np.cumsum(is_new) - 1
            images = np.bincount(ngram[is_new | _changes(image[last])])
            kept = images > 1  # one image's n-gram weighs what an unseen one does
            keys, values = keys[kept], self._unseen_weight - np.log(images[kept])
            # Variables, because a constant of this size would be compiled into the step.
            self._keys.append(tf.Variable(np.append(keys, _SENTINEL), trainable=False))
            self._values.append(tf.Variable(np.append(values, 0).astype("f4"), trainable=False))
            goes_on = (words != EOS) & kept[ngram]
            last, prefix = last[goes_on] + 1, (np.cumsum(kept) - 1)[ngram[goes_on]]

    def __call__(self, ids: tf.Tensor) -> list[tf.Tensor]:
        """For n from 1 to 4, returns the weight of the n-gram at each of `ids` [..., length]."""
        words = tf.cast(ids, tf.int64)
        prefix, weights = tf.zeros_like(words), []
        for keys, values in zip(self._keys, self._values, strict=True):
            key = prefix * _WORD_RANGE + words
            place = _binary_search(keys, key)
            seen = tf.equal(tf.gather(keys, place), key)
            weights.append(tf.where(seen, tf.gather(values, place), self._unseen_weight))
            prefix, words = tf.cast(tf.where(seen, place, -1), tf.int64), shift_left(words, [-1])
        return weights


def _changes(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """Returns the indices that sort `keys`, which it overwrites.

    With their indices in the low bits, the keys sort far faster than by `argsort`.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > _KEY_BITS:
        return np.argsort(keys, kind="stable")
    keys <<= bits
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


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
