"""What a sample's reward is compared with. Tensors of words are [positions, images, rows]."""

from typing import NamedTuple

import keras
import tensorflow as tf

from tfscst.config.stages import BaselineName
from tfscst.decoding.beam import Beam, search_from
from tfscst.decoding.loop import FREE, decode
from tfscst.decoding.sampling import Rollout
from tfscst.models.decoder import Decoder, Nest
from tfscst.support.errors import suggest
from tfscst.text.vocabulary import EOS, PAD


class Episode(NamedTuple):
    """A rollout, before it is rewarded."""

    decoder: Decoder
    image: Nest
    state: Nest
    """From `decoder.begin`."""
    prefix: tf.Tensor | None
    """[positions, images, 1]: the words that the curriculum forced, and then `FREE`."""
    sampled: tf.Tensor
    greedy: tf.Tensor
    """One row if the baseline `needs_greedy`, else none."""
    hidden: tf.Tensor
    """[positions, images, samples, n]: the states from which the words were drawn."""


class Estimate(NamedTuple):
    """A_t = reward - baseline. Each broadcasts to [positions, images, samples]."""

    reward: tf.Tensor
    baseline: tf.Tensor


class Baseline:
    needs_greedy = False
    """Whether the rollout should decode a greedy caption beside the samples."""

    def __init__(self) -> None:
        self.weights: dict[str, keras.Variable] = {}
        """They are trained on A_t², by the decoder's optimizer."""

    def build(self, decoder: Decoder) -> None:
        """Makes `weights`."""

    def captions(self, episode: Episode) -> tf.Tensor:
        """Returns the further captions whose rewards `estimate` needs."""
        return episode.greedy

    def estimate(self, episode: Episode, reward: tf.Tensor, theirs: tf.Tensor) -> Estimate:
        """Takes the rewards of the samples and of `captions`, each [images, rows]."""
        return Estimate(reward, theirs)


class Greedy(Baseline):
    """SCST."""

    needs_greedy = True


class BeamSearch(Baseline):
    """SCST, with beam search as the test-time decoder."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def captions(self, episode: Episode) -> tf.Tensor:
        beam = Beam(self.width, episode.sampled.shape[0], forced=episode.prefix)
        best = search_from(episode.decoder, episode.image, episode.state, beam)
        return tf.transpose(best.ids, [2, 0, 1])


class NoBaseline(Baseline):
    """REINFORCE."""

    def estimate(self, episode: Episode, reward: tf.Tensor, theirs: tf.Tensor) -> Estimate:
        return Estimate(reward, tf.zeros_like(reward))


class LeaveOneOut(Baseline):
    """The mean reward of the image's other samples (Luo 2020)."""

    def estimate(self, episode: Episode, reward: tf.Tensor, theirs: tf.Tensor) -> Estimate:
        others = tf.reduce_sum(reward, axis=1, keepdims=True) - reward
        return Estimate(reward, others / (reward.shape[1] - 1))


class Learned(Baseline):
    """MIXER's: a linear regression of the reward on the state from which a word is drawn."""

    _GAIN = 10  # at the decoder's small rate, the regression would lag far behind the reward

    def build(self, decoder: Decoder) -> None:
        self.weights = {"kernel": _zeros(decoder.depth * decoder.units), "bias": _zeros()}

    def estimate(self, episode: Episode, reward: tf.Tensor, theirs: tf.Tensor) -> Estimate:
        linear = tf.reduce_sum(episode.hidden * self.weights["kernel"], axis=-1)
        return Estimate(reward, self._GAIN * (linear + self.weights["bias"]))


class ControlVariate(Baseline):
    """c · r(greedy caption). c starts at 1, and follows the least-squares fit to the rewards."""

    needs_greedy = True
    _GAIN = 30  # as in `Learned`

    def build(self, decoder: Decoder) -> None:
        self.weights = {"change": _zeros()}

    def estimate(self, episode: Episode, reward: tf.Tensor, theirs: tf.Tensor) -> Estimate:
        return Estimate(reward, (1 + self._GAIN * self.weights["change"]) * theirs)


class TimeDependent(Baseline):
    """TD-SCST: for word t, the sample's first t-1 words, completed greedily."""

    def captions(self, episode: Episode) -> tf.Tensor:
        """Completes every prefix of every sample, as rows of one rollout."""
        positions, _, samples = episode.sampled.shape
        sampled = tf.tile(episode.sampled, [1, 1, positions])
        kept = tf.repeat(tf.range(positions), samples)
        lengths = tf.reduce_sum(tf.cast(sampled != PAD, tf.int32), axis=0)
        forced = tf.where(tf.range(positions)[:, None, None] < kept, sampled, FREE)
        if episode.prefix is not None:
            forced = tf.where(episode.prefix == FREE, forced, episode.prefix)
        is_whole = kept >= lengths  # nothing is left to complete, so these rows end at once
        rollout = Rollout(positions * samples, positions, forced=tf.where(is_whole, EOS, forced))
        completed, _ = decode(episode.decoder, episode.image, episode.state, rollout)
        return tf.where(is_whole, sampled, completed.ids)

    def estimate(self, episode: Episode, reward: tf.Tensor, theirs: tf.Tensor) -> Estimate:
        positions, _, samples = episode.sampled.shape
        by_prefix = tf.transpose(tf.reshape(theirs, [-1, positions, samples]), [1, 0, 2])
        return Estimate(reward, by_prefix)


class TrueSCST(TimeDependent):
    """Word t earns the reward of the first t+n words, completed greedily. Biased by design."""

    def __init__(self, lookahead: int) -> None:
        super().__init__()
        self.lookahead = lookahead

    def estimate(self, episode: Episode, reward: tf.Tensor, theirs: tf.Tensor) -> Estimate:
        by_prefix = super().estimate(episode, reward, theirs).baseline
        positions = by_prefix.shape[0]
        kept = [min(t + self.lookahead, positions) for t in range(1, positions + 1)]
        return Estimate(tf.gather(tf.concat([by_prefix, reward[None]], axis=0), kept), by_prefix)


def named_baseline(name: BaselineName, beam: int, lookahead: int) -> Baseline:
    known = {
        "greedy": Greedy(),
        "beam": BeamSearch(beam),
        "none": NoBaseline(),
        "learned": Learned(),
        "time_dependent": TimeDependent(),
        "true_scst": TrueSCST(lookahead),
        "control_variate": ControlVariate(),
        "leave_one_out": LeaveOneOut(),
    }
    if name not in known:
        raise ValueError(f"There is no baseline '{name}'. {suggest(name, known)}")
    return known[name]


def _zeros(*shape: int) -> keras.Variable:
    return keras.Variable(tf.zeros(shape), name="baseline")
