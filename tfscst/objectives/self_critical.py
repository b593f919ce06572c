"""The policy-gradient loss, for any baseline. Tensors of words are [positions, images, rows]."""

from typing import NamedTuple

import keras
import tensorflow as tf

from tfscst.config.stages import BaselineName
from tfscst.decoding.loop import FREE, Trace, decode
from tfscst.decoding.replay import replay
from tfscst.decoding.sampling import GREEDY, Rollout
from tfscst.models.decoder import Batch, Decoder
from tfscst.models.rng import Purpose, StatelessRng
from tfscst.objectives.baselines import Episode, named_baseline
from tfscst.objectives.cross_entropy import Mean, Objective, as_targets, count_words, is_token
from tfscst.objectives.hsg import Guidance, StateLosses
from tfscst.objectives.likelihood import weighted_log_likelihood
from tfscst.rewards.tokens import Reward
from tfscst.rewards.weighted import runs_on_host
from tfscst.text.vocabulary import PAD

_LOGGED = ("loss", "reward", "baseline_reward", "advantage", "zero_advantage", "entropy", "length")
_NO_ADVANTAGE = 1e-6


class _Sampling(NamedTuple):
    """What the gradient needs of a rollout."""

    start: tf.Tensor
    keep: tf.Tensor
    rollout: Rollout
    logits: tf.Tensor
    trace: Trace


class SelfCritical(Objective):
    """The mean over samples of -Σ_t A_t log p(w_t). In SCST, A_t = r(sample) - r(greedy caption).

    Dividing by the number of sampled words instead would bias the gradient.

    Args:
        reward: such as `CiderD`.
        max_length: a caption that is cut off here has no EOS.
        samples: captions sampled for each image.
        temperature: divides the logits that are sampled from and differentiated.
        guidance: minimise -E[r] + λ E[Σ_t L_t], with the teacher reading the samples.
        baseline, baseline_beam, lookahead: as in a config.
        curriculum: start every caption with the image's first reference, and train that part by XE.

    Attributes:
        sampled_words: a variable, how many of that reference's last words are left to sample. It
            starts at 1.
    """

    def __init__(
        self,
        reward: Reward,
        max_length: int = 20,
        samples: int = 5,
        temperature: float = 1.0,
        guidance: Guidance | None = None,
        *,
        baseline: BaselineName = "greedy",
        baseline_beam: int = 2,
        lookahead: int = 1,
        curriculum: bool = False,
    ) -> None:
        if baseline == "leave_one_out" and samples < 2:
            raise ValueError("leave_one_out needs two samples or more.")
        self.reward, self.max_length, self.needs_host = reward, max_length, runs_on_host(reward)
        self.samples, self.temperature, self.guidance = samples, temperature, guidance
        self.baseline = named_baseline(baseline, baseline_beam, lookahead)
        self.curriculum, self.sampled_words = curriculum, tf.Variable(1.0, trainable=False)
        self.logged = _LOGGED + (("state_loss", "state_penalty", "state_share") if guidance else ())

    @property
    def weights(self) -> dict[str, keras.Variable]:
        return {f"baseline.{name}": it for name, it in self.baseline.weights.items()}

    def build(self, decoder: Decoder) -> None:
        self.baseline.build(decoder)

    def for_host(self, decoder: Decoder, batch: Batch, noise: StatelessRng) -> tf.Tensor:
        return self._to_reward(self._sample(decoder, batch, noise)[0])

    def host_work(self, found: tf.Tensor, batch: Batch) -> Batch:
        return {**batch, "rewarded": found[:, : self.samples], "rewards": self.reward(found, batch)}

    def __call__(self, decoder: Decoder, batch: Batch, noise: StatelessRng) -> dict[str, Mean]:
        """`batch["forced"]`, [positions, images, samples], replaces samples where not `FREE`."""
        episode, (start, keep, rollout, logits, trace) = self._sample(decoder, batch, noise)
        words, weight = episode.sampled, batch["weight"][:, None]
        drawn = words if episode.prefix is None else tf.where(episode.prefix == FREE, words, PAD)
        tokens = is_token(drawn) * weight

        rewards = tf.stop_gradient(
            batch["rewards"] if self.needs_host else self.reward(self._to_reward(episode), batch)
        )
        reward = rewards[:, : self.samples]
        estimate = self.baseline.estimate(episode, reward, rewards[:, self.samples :])
        advantage = estimate.reward - estimate.baseline
        total = tf.reduce_sum(advantage**2 * tokens) if self.baseline.weights else 0.0
        of_log_p = -tf.stop_gradient(advantage)

        def by_caption(values: tf.Tensor) -> Mean:
            return Mean.of(values, tf.math.divide_no_nan(tokens, tf.reduce_sum(is_token(drawn), 0)))

        everywhere = tf.zeros_like(tokens)
        means = {
            "reward": Mean.of(reward, weight),
            "baseline_reward": by_caption(everywhere + estimate.baseline),
            "advantage": by_caption(everywhere + advantage),
            "zero_advantage": by_caption(tf.where(abs(advantage) < _NO_ADVANTAGE, 1.0, everywhere)),
            "length": Mean.of(count_words(words), weight),
        }
        outputs, hidden = replay(decoder, episode.image, episode.state, words, trace)
        if self.guidance:
            states = self.guidance.state_losses(batch, start, hidden, words)
            # L_t depends on the weights through the words that were drawn, and directly.
            penalty = self.guidance.weight * tf.stop_gradient(states.from_each_word_on())
            of_log_p += penalty
            total += self.guidance.weight * tf.reduce_sum(states.values * weight)
            means |= _guidance_means(states, penalty, advantage, tokens, weight)
        if episode.prefix is not None:
            given = tf.where(episode.prefix == FREE, PAD, words)
            total += weighted_log_likelihood(decoder, outputs, keep, given, -weight).total
        likelihood = weighted_log_likelihood(
            decoder, outputs, keep, drawn, of_log_p * weight, rollout.adjust, logits
        )
        loss = Mean(total + likelihood.total, means["reward"].count)
        return {"loss": loss, **means, "entropy": Mean.of(likelihood.entropy, tokens)}

    def _sample(
        self, decoder: Decoder, batch: Batch, noise: StatelessRng
    ) -> tuple[Episode, _Sampling]:
        positions, samples, greedy = self.max_length, self.samples, self.baseline.needs_greedy

        # The greedy caption is one more row of the same rollout, without dropout.
        def with_greedy_row(tensor: tf.Tensor, value: float) -> tf.Tensor:
            row = tf.zeros_like(tensor[:, :, :1]) + value
            return tf.concat([tensor, row], axis=2) if greedy else tensor

        keep = noise.dropout(decoder.dropout, positions, samples, decoder.units)
        forced = batch.get("forced")
        if "rewarded" in batch:  # so that the gradient is of the words that the host rewarded
            forced = tf.transpose(batch["rewarded"], [2, 0, 1])
        forced = None if forced is None else with_greedy_row(forced, FREE)
        if (prefix := self._prefix(decoder, batch)) is not None:
            forced = prefix if forced is None else tf.where(prefix == FREE, forced, prefix)
        rollout = Rollout(
            samples + greedy,
            positions,
            self.temperature,
            draws=with_greedy_row(noise.uniform(Purpose.WORD, positions, samples, 2), GREEDY),
            keep=with_greedy_row(keep, 1.0),
            forced=forced,
            kept_rows=samples,
        )
        start = decoder.initial_hidden(batch)
        image, state = decoder.begin(batch, start)
        words, trace = decode(decoder, image, state, rollout, traced_rows=samples)
        rows = words.ids[:, :, :samples], words.ids[:, :, samples:]
        episode = Episode(decoder, image, state, prefix, *rows, trace.frames.hidden)
        return episode, _Sampling(start, keep, rollout, words.logits, trace)

    def _prefix(self, decoder: Decoder, batch: Batch) -> tf.Tensor | None:
        if not self.curriculum:
            return None
        reference = as_targets(decoder, batch, 1, self.max_length)
        reference = tf.pad(reference, [[0, self.max_length - reference.shape[0]], [0, 0], [0, 0]])
        position = tf.range(self.max_length, dtype=tf.float32)[:, None, None]
        return tf.where(position < count_words(reference) - self.sampled_words, reference, FREE)

    def _to_reward(self, episode: Episode) -> tf.Tensor:
        """Returns the samples and then the baseline's captions: [images, rows, positions]."""
        captions = tf.concat([episode.sampled, self.baseline.captions(episode)], axis=2)
        return tf.transpose(captions, [1, 2, 0])


def _guidance_means(
    states: StateLosses,
    penalty: tf.Tensor,
    advantage: tf.Tensor,
    tokens: tf.Tensor,
    weight: tf.Tensor,
) -> dict[str, Mean]:
    charged, earned = Mean.of(penalty, tokens), tf.reduce_sum(tf.abs(advantage) * tokens)
    return {
        "state_loss": Mean.of(states.values, states.present * weight),
        "state_penalty": charged,
        "state_share": Mean(charged.total, charged.total + earned),
    }
