"""Rewards captions that are written in subwords, on the words that the scorer would count."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfscst.text.references import References
from tfscst.text.tokenizer import Tokenizer
from tfscst.text.vocabulary import EOS, PAD
from tfscst.training.rewards.tokens import Reward
from tfscst.training.rewards.weighted import as_graph

_READ = ("references", "example_id")
_LENGTH_STEP = 32  # captions are padded to a multiple, so that few shapes are traced


class OnScorerWords:
    """Gives a reward on word ids, such as `CiderD`, the captions of another tokenizer.

    Args:
        references: those that give each word its id.
    """

    runs_on_host = True

    def __init__(self, reward: Reward, tokenizer: Tokenizer, references: References) -> None:
        self._reward, self._tokenizer, self._references = as_graph(reward), tokenizer, references

    def __call__(self, captions: tf.Tensor, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Maps the tokenizer's ids [images, rows, positions] to rewards [images, rows]."""
        images, rows, positions = captions.shape
        as_words = list(map(self._word_ids, np.reshape(captions, (-1, positions)).tolist()))
        length = (max(map(len, as_words)) // _LENGTH_STEP + 1) * _LENGTH_STEP
        padded = [ids + [PAD] * (length - len(ids)) for ids in as_words]
        ids = tf.constant(padded, tf.int32, (images, rows, length))
        return self._reward(ids, {key: batch[key] for key in _READ if key in batch})

    def _word_ids(self, ids: list[int]) -> list[int]:
        has_eos = self._tokenizer.special_tokens.eos in ids
        return self._references.ids_of(self._tokenizer.scorer_words(ids)) + [EOS] * has_eos
