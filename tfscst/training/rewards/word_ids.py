"""What the rewards on word ids share: counting n-grams, and fitting any run's batches.

They compare with `References`, so their ids are a `Vocabulary`'s, and they are TensorFlow ops that
compile into the step. Axes are [images, rows, references, positions].
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.models.tensors import Batch
from tfscst.text.metrics.ngrams import ORDERS
from tfscst.text.references import References
from tfscst.text.tokenizer import Tokenizer
from tfscst.text.vocabulary import EOS, PAD
from tfscst.training.rewards.base import RewardContext
from tfscst.training.rewards.weighted import IdReward, as_graph

_ABSENT = -1
_LENGTH_STEP = 32  # captions are padded to a multiple, so that few shapes are traced


class WordReward(ABC):
    """A reward on word ids. Like a `Reward`, it takes its options as keywords and has a `setup`."""

    eos: bool
    """Whether EOS counts as a word."""

    def setup(self, context: RewardContext) -> None:  # noqa: B027
        """Is called before a stage that names the reward in its config."""

    def __call__(self, captions: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Maps ids [images, rows, positions] to rewards [images, rows], against `references`."""
        captions = captions[:, :, None]
        references = batch["references"][:, None]
        if not self.eos:
            captions = tf.where(tf.equal(captions, EOS), PAD, captions)
            references = tf.where(tf.equal(references, EOS), PAD, references)
        return self.compare(captions, references)

    @abstractmethod
    def compare(self, captions: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        """Scores captions [images, rows, 1, n] against references [images, 1, references, m]."""


def occurrences(ids: tf.Tensor, within: tf.Tensor) -> Iterator[tf.Tensor]:
    """For n from 1 to 4, counts how often the n-gram at each position of `ids` is `within`."""
    same_word = tf.equal(ids[..., :, None], within[..., None, :]) & (ids[..., :, None] != PAD)
    same_ngram = same_word
    for _ in range(ORDERS):
        yield count_true(same_ngram)
        same_ngram = same_word & shift_left(same_ngram, num_axes=2)


def count_true(flags: tf.Tensor) -> tf.Tensor:
    """Returns the number of true values along the last axis, as floats."""
    return tf.reduce_sum(tf.cast(flags, tf.float32), axis=-1)


def shift_left(tensor: tf.Tensor, num_axes: int = 1) -> tf.Tensor:
    """Moves each element one place towards the start of the last axes, filling with zeros."""
    shifts = [0] * (tensor.shape.rank - num_axes) + [1] * num_axes
    rest = tensor[tuple(slice(shift, None) for shift in shifts)]
    zero = tf.zeros([], tensor.dtype)
    return tf.pad(rest, [[0, shift] for shift in shifts], constant_values=zero)


class OnScorerWords:
    """Gives a reward on word ids the captions of a decoder that writes subwords.

    Args:
        references: those that give each word its id.
    """

    runs_on_host = True

    def __init__(self, reward: IdReward, tokenizer: Tokenizer, references: References) -> None:
        self._reward = as_graph(reward)
        self._tokenizer = tokenizer
        self._references = references

    def __call__(self, captions: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Maps the tokenizer's ids [images, rows, positions] to rewards [images, rows]."""
        images, rows, positions = captions.shape
        as_words = [self._word_ids(ids) for ids in np.reshape(captions, (-1, positions)).tolist()]
        length = (max(map(len, as_words)) // _LENGTH_STEP + 1) * _LENGTH_STEP
        padded = [ids + [PAD] * (length - len(ids)) for ids in as_words]
        needed = {key: batch[key] for key in ("references", "example_id") if key in batch}
        return self._reward(tf.constant(padded, tf.int32, (images, rows, length)), needed)

    def _word_ids(self, ids: list[int]) -> list[int]:
        words = self._references.ids_of(self._tokenizer.scorer_words(ids))
        return [*words, EOS] if self._tokenizer.special_tokens.eos in ids else words


class _WholeReferences(NamedTuple):
    """The uncut references of some images of similar size."""

    ids: tf.Variable
    """[those images, captions, length]"""
    places: tf.Variable
    """The index in `ids` for each `example_id`, or -1."""

    def correct(
        self, rewards: tf.Tensor, reward: IdReward, captions: tf.Tensor, batch: Batch
    ) -> tf.Tensor:
        """Returns `rewards` [images, rows], computed anew for each of these images in the batch."""
        places = tf.cast(tf.gather(self.places, batch["example_id"]), tf.int32)

        def any_left(pending: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
            return tf.reduce_max(pending) > _ABSENT

        def correct_one(pending: tf.Tensor, rewards: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            image = tf.reshape(tf.argmax(pending, output_type=tf.int32), [1])
            references = tf.cast(tf.gather(self.ids, tf.gather(places, image)), tf.int32)
            whole = reward(tf.gather(captions, image), {"references": references})
            is_this = tf.equal(tf.range(tf.size(pending)), image)
            return tf.where(is_this, _ABSENT, pending), tf.where(is_this[:, None], whole, rewards)

        return tf.while_loop(any_left, correct_one, (places, rewards))[1]


class OutsizedReferences:
    """Holds the references of the few images that have far more, or far longer, ones than others.

    Padding every batch to their size would slow every step. So a batch holds references of the
    usual shape, which cuts theirs, and the reward is computed again for each such image in it.
    Make it in the strategy's scope.

    Args:
        splits: in the order in which a batch's `example_id` counts their images.
    """

    def __init__(self, splits: Sequence[References]) -> None:
        self._groups: list[_WholeReferences] = []
        first_id = 0
        for split in splits:
            for images, shape in split.groups[1:]:
                places = np.full(sum(map(len, splits)), _ABSENT, np.int32)
                places[first_id + images] = np.arange(len(images))
                ids, _ = split.with_mask(images.tolist(), shape=shape)
                self._groups.append(_WholeReferences(_variable(ids), _variable(places)))
            first_id += len(split)

    def completing(self, reward: IdReward) -> IdReward:
        """Returns a reward that compares every caption with all of its image's references."""

        def complete(captions: tf.Tensor, batch: Batch) -> tf.Tensor:
            rewards = reward(captions, batch)
            for group in self._groups:
                rewards = group.correct(rewards, reward, captions, batch)
            return rewards

        return complete


def _variable(ids: np.ndarray) -> tf.Variable:
    # A GPU keeps int32 variables on the host, where a compiled step cannot read them.
    return tf.Variable(ids, trainable=False, dtype=tf.int64)
