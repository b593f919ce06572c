"""A weighted sum of rewards."""

from collections.abc import Iterable, Mapping

import tensorflow as tf

from tfscst.training.rewards.tokens import Reward


def runs_on_host(reward: Reward) -> bool:
    """Whether the reward must be called eagerly, between the compiled parts of a step."""
    return getattr(reward, "runs_on_host", False)


class WeightedSum:
    """A reward that adds up other rewards, given as pairs of a weight and a reward."""

    def __init__(self, terms: Iterable[tuple[float, Reward]]) -> None:
        self._terms = [
            (weight, reward if runs_on_host(reward) else as_graph(reward))
            for weight, reward in terms
        ]
        self.runs_on_host = any(runs_on_host(reward) for _, reward in self._terms)

    def __call__(self, captions: tf.Tensor, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return sum(weight * reward(captions, batch) for weight, reward in self._terms)


def as_graph(reward: Reward) -> Reward:
    """Returns a reward of tensor code that is quick when it is called eagerly."""
    return tf.function(lambda captions, batch: reward(captions, batch), autograph=False)
