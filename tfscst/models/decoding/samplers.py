# FORWARD
from tfscst.models.decoding.rollout import Sampler as Sampler  # noqa: I001
from tfscst.models.decoding.rollout import most_probable as most_probable
from tfscst.models.decoding.rollout import random_sampler as random_sampler
from tfscst.models.decoding.rollout import sample as sample
from tfscst.models.decoding.rollout import with_greedy_row as with_greedy_row


import tensorflow as tf

from tfscst.models.decoding.loop import FREE


def forcing(forced: tf.Tensor, sampler: Sampler) -> Sampler:
    """Returns a sampler that draws `forced` [positions, images, rows], where it is not `FREE`."""

    def choose(logits: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        given = tf.gather(forced, position)
        return tf.where(tf.equal(given, FREE), sampler(logits, position), given)

    return choose
