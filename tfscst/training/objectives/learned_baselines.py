"""Baselines with weights, which the decoder's optimizer fits to the rewards by least squares."""

import keras
import tensorflow as tf

from tfscst.models.captions import Captions
from tfscst.models.decoder import Decoder
from tfscst.training.objectives.base import Term
from tfscst.training.objectives.baselines import Baseline, Greedy
from tfscst.training.objectives.episode import Episode, Rewards

WEIGHT_NAME = "learned_baseline"


def regression_term(episode: Episode) -> Term:
    """Returns each sampled token's squared advantage. It has no gradient for the decoder."""
    return Term(tf.square(episode.advantage) * episode.samples.sampled_mask)


class Learned(Baseline):
    """MIXER's baseline: a linear regression of the reward on the state that writes a token."""

    terms = (regression_term,)
    _GAIN = 10  # at the decoder's small rate, the regression would lag far behind the reward

    def build(self, decoder: Decoder) -> None:
        self.weights = {
            "kernel": _zeros(decoder.depth * decoder.units),
            "bias": _zeros(),
        }

    def value(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        linear = tf.reduce_sum(samples.hidden * self.weights["kernel"], axis=-1)
        return self._GAIN * (linear + self.weights["bias"])


class ControlVariate(Greedy):
    """The greedy caption's reward, times a learned factor that starts at 1."""

    terms = (regression_term,)
    _GAIN = 30  # as in `Learned`

    def build(self, decoder: Decoder) -> None:
        self.weights = {"change": _zeros()}

    def value(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        return (1 + self._GAIN * self.weights["change"]) * rewards.of_baseline


def _zeros(*shape: int) -> keras.Variable:
    return keras.Variable(tf.zeros(shape), name=WEIGHT_NAME)
