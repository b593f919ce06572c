"""Replaces the draws of a `SelfCritical` objective with given words."""

from dataclasses import replace

import tensorflow as tf


def force_samples(objective, words):
    """Returns the objective, which from now on samples `words` [positions, images, samples]."""
    random_rollout = objective.rollout

    def sampler(_logits, position):
        return tf.gather(tf.cast(words, tf.int32), position)

    objective.rollout = lambda *args: replace(random_rollout(*args), sampler=sampler)
    return objective
