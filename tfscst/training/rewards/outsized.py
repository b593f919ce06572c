"""Rewards the few images whose references are far more, or far longer, than the others'.

Padding every batch to their size would slow every step. So a batch holds references of the usual
shape, which cuts theirs, and the reward is computed again for each such image that it has.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.text.references import References
from tfscst.training.rewards.tokens import Reward

_ABSENT = -1


class _Table(NamedTuple):
    """The whole references of some images of similar size."""

    references: tf.Variable
    """[those images, captions, length]"""
    places: tf.Variable
    """The index in `references` for each `example_id`, or -1."""


class OutsizedReferences:
    """Holds the references that batches cut. Make it in the strategy's scope.

    Args:
        splits: in the order in which a batch's `example_id` counts their images.
    """

    def __init__(self, splits: Sequence[References]) -> None:
        self._tables: list[_Table] = []
        first, total = 0, sum(map(len, splits))
        for split in splits:
            for images, shape in split.groups[1:]:
                places = np.full(total, _ABSENT, np.int32)
                places[first + images] = np.arange(len(images))
                whole = split.with_mask(images.tolist(), shape=shape)[0]
                # A GPU keeps int32 variables on the host, where a compiled step cannot read them.
                variables = (tf.Variable(each, False, dtype=tf.int64) for each in (whole, places))
                self._tables.append(_Table(*variables))
            first += len(split)

    def completing(self, reward: Reward) -> Reward:
        """Returns a reward that compares every caption with all of its image's references."""
        if not self._tables:
            return reward

        def complete(captions: tf.Tensor, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
            rewards = reward(captions, batch)
            for table in self._tables:
                rewards = _corrected(rewards, reward, captions, batch["example_id"], table)
            return rewards

        return complete


def _corrected(
    rewards: tf.Tensor, reward: Reward, captions: tf.Tensor, example_ids: tf.Tensor, table: _Table
) -> tf.Tensor:
    """Returns `rewards` [images, rows], computed anew for each image that is in the table."""
    places = tf.cast(tf.gather(table.places, example_ids), tf.int32)

    def correct_one(pending: tf.Tensor, rewards: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = tf.reshape(tf.argmax(pending, output_type=tf.int32), [1])
        references = tf.cast(tf.gather(table.references, tf.gather(places, image)), tf.int32)
        whole = reward(tf.gather(captions, image), {"references": references})
        is_this = tf.equal(tf.range(tf.size(pending)), image)
        return tf.where(is_this, _ABSENT, pending), tf.where(is_this[:, None], whole, rewards)

    def any_left(pending: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(pending) > _ABSENT

    return tf.while_loop(any_left, correct_one, (places, rewards))[1]
