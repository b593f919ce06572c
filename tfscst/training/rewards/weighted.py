"""Rewards as the training step calls them, on token ids, and their weighted sum."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from tfscst.models.tensors import Batch

IdReward = Callable[[tf.Tensor, Batch], tf.Tensor]
"""Maps ids [images, rows, positions], padded after EOS, and their batch to [images, rows]."""


def runs_on_host(reward: IdReward) -> bool:
    """Whether the reward must be called eagerly, between the compiled parts of a step."""
    return getattr(reward, "runs_on_host", False)


def as_graph(reward: IdReward) -> IdReward:
    """Returns a reward of TensorFlow ops that is quick even when it is called eagerly."""
    return tf.function(lambda ids, batch: reward(ids, batch), autograph=False)


class WeightedSum:
    """A reward that adds up others. `SelfCritical` logs each, unweighted, as `reward/NAME`.

    Args:
        terms: each term's weight and reward, by its name.

    Example:
        >>> reward = tfscst.WeightedSum({"bleu": (2, tfscst.Bleu()), "rouge": (1, tfscst.RougeL())})
        >>> "reward/rouge" in tfscst.SelfCritical(reward).logged
        True
    """

    def __init__(self, terms: Mapping[str, tuple[float, IdReward]]) -> None:
        self.weights = {name: weight for name, (weight, _) in terms.items()}
        self._rewards = {
            name: reward if runs_on_host(reward) else as_graph(reward)
            for name, (_, reward) in terms.items()
        }
        self.runs_on_host = any(map(runs_on_host, self._rewards.values()))

    def __call__(self, ids: tf.Tensor, batch: Batch) -> tf.Tensor:
        return self.total_and_terms(ids, batch)[0]

    def total_and_terms(self, ids: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, Batch]:
        """Returns the sum, and each unweighted term by its name. All are [images, rows]."""
        terms = {name: reward(ids, batch) for name, reward in self._rewards.items()}
        return sum(self.weights[name] * term for name, term in terms.items()), terms
