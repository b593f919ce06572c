"""What a sample's reward is compared with: the b of the paper's equations 5 to 7."""

from collections.abc import Mapping
from dataclasses import dataclass

import keras
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.config.stages import BaselineName
from tfscst.models.captions import Captions
from tfscst.models.decoder import Decoder, encode
from tfscst.models.decoding.beam import force_prefix, search
from tfscst.models.decoding.loop import FREE
from tfscst.models.decoding.rollout import Rollout, generate, generate_with_greedy
from tfscst.models.randomness import takes_dropout
from tfscst.models.stepper import EncodedImage
from tfscst.models.tensors import Batch
from tfscst.support.errors import suggest
from tfscst.training.objectives.base import Episode, Rewards, Term

LEARNED_WEIGHT_NAME = "learned_baseline"


class Baseline:
    """By default there is no baseline, as in plain REINFORCE (equation 4).

    Attributes:
        weights: those of a learned baseline, which `regression_term` trains.
    """

    weights: Mapping[str, keras.Variable] = {}

    def build(self, decoder: Decoder) -> None:
        """Makes `weights`."""

    def generate(
        self, decoder: Decoder, image: EncodedImage, batch: Batch, rollout: Rollout
    ) -> tuple[Captions, tf.Tensor]:
        """Returns the rollout's samples, and the ids that `captions` returns for them."""
        samples = generate(decoder, image, rollout)
        if takes_dropout(decoder.prepare):
            image = encode(decoder, batch)  # as at test time, without dropout
        return samples, self.captions(decoder, image, samples, rollout.prefix)

    def captions(
        self, decoder: Decoder, image: EncodedImage, samples: Captions, prefix: tf.Tensor | None
    ) -> tf.Tensor:
        """Returns the further captions whose rewards `value` needs: [images, rows, positions].

        Args:
            prefix: the tokens that the curriculum gave every sample, and then `FREE`.
        """
        return samples.ids[:, :0]

    def value(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        """Returns b. It broadcasts to [images, samples, positions]."""
        return tf.zeros_like(rewards.of_samples)

    def advantage(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        """Returns r(sample) - b. It broadcasts to [images, samples, positions]."""
        return rewards.of_samples - self.value(rewards, samples)


class Greedy(Baseline):
    """SCST: the reward of the greedy caption (equations 9 and 10)."""

    def generate(
        self, decoder: Decoder, image: EncodedImage, batch: Batch, rollout: Rollout
    ) -> tuple[Captions, tf.Tensor]:
        # If the image has dropout, only the samples' has, so the two cannot share one loop.
        if takes_dropout(decoder.prepare):
            return super().generate(decoder, image, batch, rollout)
        samples, greedy = generate_with_greedy(decoder, image, rollout)
        return samples, greedy.ids

    def captions(
        self, decoder: Decoder, image: EncodedImage, samples: Captions, prefix: tf.Tensor | None
    ) -> tf.Tensor:
        return generate(decoder, image, Rollout(1, samples.ids.shape[2], prefix=prefix)).ids

    def value(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        return rewards.of_baseline


@dataclass(eq=False)
class BeamSearch(Baseline):
    """SCST with beam search as the test-time decoder: the reward of its best caption."""

    width: int

    def captions(
        self, decoder: Decoder, image: EncodedImage, samples: Captions, prefix: tf.Tensor | None
    ) -> tf.Tensor:
        settings = DecodingSettings(max_length=samples.ids.shape[2], beam=self.width)
        processors = [] if prefix is None else [force_prefix(prefix)]
        return search(decoder.make_stepper(image), settings, processors).ids

    def value(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        return rewards.of_baseline


class LeaveOneOut(Baseline):
    """The mean reward of the image's other samples (Luo 2020)."""

    def value(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        of_others = tf.reduce_sum(rewards.of_samples, axis=1, keepdims=True) - rewards.of_samples
        return of_others / (samples.ids.shape[1] - 1)


class TimeDependent(Baseline):
    """TD-SCST: for token t, the reward of the sample's first t-1 tokens, completed greedily."""

    def captions(
        self, decoder: Decoder, image: EncodedImage, samples: Captions, prefix: tf.Tensor | None
    ) -> tf.Tensor:
        """Completes every prefix of every sample, as the rows of one rollout."""
        _, num_samples, positions = samples.ids.shape
        ids = tf.repeat(samples.ids, positions, axis=1)
        mask = tf.repeat(samples.mask, positions, axis=1)
        kept_tokens = tf.tile(tf.range(positions), [num_samples])[:, None]
        given = tf.where(tf.range(positions) < kept_tokens, ids, FREE)
        if prefix is not None:
            given = tf.where(tf.equal(prefix, FREE), given, prefix)
        # Rows that keep a whole sample have nothing left to complete, so they end at once.
        is_whole = kept_tokens >= tf.cast(tf.reduce_sum(mask, axis=-1, keepdims=True), tf.int32)
        given = tf.where(is_whole, decoder.special_tokens.eos, given)
        rollout = Rollout(num_samples * positions, positions, prefix=given)
        return tf.where(is_whole, ids, generate(decoder, image, rollout).ids)

    def value(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        return tf.reshape(rewards.of_baseline, [-1, *samples.ids.shape[1:]])


@dataclass(eq=False)
class TrueSCST(TimeDependent):
    """Token t earns the reward of the first t+n tokens, completed greedily. This is biased."""

    lookahead: int

    def advantage(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        by_prefix = self.value(rewards, samples)
        positions = samples.ids.shape[2]
        kept_tokens = [min(t + self.lookahead, positions) for t in range(1, positions + 1)]
        with_whole_sample = tf.concat([by_prefix, rewards.of_samples], axis=-1)
        return tf.gather(with_whole_sample, kept_tokens, axis=-1) - by_prefix


class Learned(Baseline):
    """MIXER's baseline: a linear regression of the reward on the state that writes a token."""

    _GAIN = 10  # at the decoder's small rate, the regression would lag far behind the reward

    def build(self, decoder: Decoder) -> None:
        self.weights = {"kernel": _new_weight(decoder.depth * decoder.units), "bias": _new_weight()}

    def value(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        linear = tf.reduce_sum(samples.hidden * self.weights["kernel"], axis=-1)
        return self._GAIN * (linear + self.weights["bias"])


class ControlVariate(Greedy):
    """The greedy caption's reward, times a learned factor that starts at 1."""

    _GAIN = 30  # as in `Learned`

    def build(self, decoder: Decoder) -> None:
        self.weights = {"change": _new_weight()}

    def value(self, rewards: Rewards, samples: Captions) -> tf.Tensor:
        return (1 + self._GAIN * self.weights["change"]) * rewards.of_baseline


def _new_weight(*shape: int) -> keras.Variable:
    return keras.Variable(tf.zeros(shape), name=LEARNED_WEIGHT_NAME)


def regression_term(episode: Episode) -> Term:
    """Returns the squared advantages, which fit a learned baseline and leave the decoder alone."""
    return Term(tf.square(episode.advantage) * episode.samples.sampled_mask)


def named_baseline(name: BaselineName, beam: int, lookahead: int) -> Baseline:
    """Returns a new baseline. Only `beam` reads the width, and only `true_scst` the lookahead."""
    known = {
        "greedy": Greedy(),
        "beam": BeamSearch(beam),
        "none": Baseline(),
        "learned": Learned(),
        "time_dependent": TimeDependent(),
        "true_scst": TrueSCST(lookahead),
        "control_variate": ControlVariate(),
        "leave_one_out": LeaveOneOut(),
    }
    if name not in known:
        raise ValueError(f"There is no baseline '{name}'. {suggest(name, known)}")
    return known[name]
