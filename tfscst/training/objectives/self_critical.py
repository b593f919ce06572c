"""Self-critical Sequence Training (Rennie et al. 2017), with its own baseline or another."""

import keras
import tensorflow as tf

from tfscst.config.stages import BaselineName
from tfscst.models.captions import Captions, Policy, Steps
from tfscst.models.decoder import Decoder, encode
from tfscst.models.decoding.rollout import Rollout, random_sampler
from tfscst.models.randomness import TokenDropout
from tfscst.models.stepper import EncodedImage
from tfscst.models.tensors import Batch, time_major
from tfscst.training.objectives import variants
from tfscst.training.objectives.base import (
    DrawnCaptions,
    Episode,
    Mean,
    Means,
    Objective,
    Rewards,
    StepInput,
    Term,
    sum_terms,
)
from tfscst.training.objectives.baselines import named_baseline, regression_term
from tfscst.training.objectives.hsg import Guidance
from tfscst.training.rewards.weighted import IdReward, WeightedSum, runs_on_host

_LOGS = (
    "loss",
    "reward",
    "reward_spread",
    "baseline_reward",
    "advantage",
    "zero_advantage",
    "entropy",
    "length",
)
_NO_ADVANTAGE = 1e-6


class SelfCritical(Objective):
    """The mean over samples of -Σ_t A_t log p(w_t). In SCST, A_t = r(sample) - r(greedy caption).

    Dividing by the number of sampled tokens instead would bias the gradient.

    Args:
        reward: such as `CiderD`, a `WeightedSum`, or any function of TensorFlow ops that maps ids
            [images, rows, positions] and their batch to rewards [images, rows].
        max_length: a caption that is cut off here has no EOS.
        samples: the number of captions sampled for each image.
        temperature: divides the logits that are sampled from and differentiated.
        guidance: minimise -E[r] + λ E[Σ_t L_t], with the teacher reading the samples.
        baseline, baseline_beam, lookahead: as in a config.
        curriculum: start every caption with the image's first reference, and train that part by XE.
        kl: β, the weight of the KL divergence from the decoder as it is when `compile` is called.
        scale_advantage, updates, ratio_clip: GRPO and PPO, as in a config.

    Attributes:
        sampled_words: a variable, how many of that reference's last words are left to sample. It
            starts at 1.

    Example:
        >>> import keras
        >>> captioner = tfscst.Captioner(tfscst.FC(words=8, feature_size=3, units=4))
        >>> objective = tfscst.SelfCritical(tfscst.RougeL(), baseline="leave_one_out")
        >>> captioner.compile(keras.optimizers.Adam(5e-5), objective)
    """

    def __init__(
        self,
        reward: IdReward,
        max_length: int = 20,
        samples: int = 5,
        temperature: float = 1.0,
        guidance: Guidance | None = None,
        *,
        baseline: BaselineName = "greedy",
        baseline_beam: int = 2,
        lookahead: int = 1,
        curriculum: bool = False,
        kl: float = 0.0,
        scale_advantage: bool = False,
        updates: int = 1,
        ratio_clip: float = 0.2,
    ) -> None:
        if not callable(reward):
            raise ValueError("Give a function of ids. A `tfscst.Reward` is named in a config.")
        is_centred = guidance is not None and guidance.centre_penalty
        if (baseline == "leave_one_out" or scale_advantage or is_centred) and samples < 2:
            raise ValueError(
                "leave_one_out, scale_advantage and centre_penalty need two samples or more."
            )
        if kl < 0 or updates < 1 or ratio_clip <= 0:
            raise ValueError("Give kl of 0 or more, updates of 1 or more, and ratio_clip above 0.")
        self.reward = reward
        self.max_length = max_length
        self.samples = samples
        self.temperature = temperature
        self.guidance = guidance
        self.baseline = named_baseline(baseline, baseline_beam, lookahead)
        self.curriculum = curriculum
        self.sampled_words = tf.Variable(1.0, trainable=False)
        self.kl_penalty = variants.KLPenalty(kl) if kl else None
        self.scale_advantage = scale_advantage
        self.updates = updates
        self.ratio_clip = ratio_clip
        self.needs_host = runs_on_host(reward) or updates > 1

        self.logged = _LOGS
        if isinstance(reward, WeightedSum):
            self.logged += tuple(f"reward/{name}" for name in reward.weights)
        if guidance:
            self.logged += guidance.POLICY_LOGS
        if kl:
            self.logged += ("kl",)

    def __call__(self, step: StepInput) -> Means:
        """One self-critical step. The numbers are those of the paper's equations."""
        image = encode(step.decoder, step.batch, step.rng)
        samples, baseline_ids = self._generate(step, image)  # w^s ~ p (3), ŵ (10)
        rewards = self._rewards(step, samples, baseline_ids)  # r(w^s), r(ŵ)
        advantage = self.baseline.advantage(rewards, samples)  # r(w^s) - r(ŵ) (9)
        scored = step.decoder.score(image, samples)  # log p(w^s_t), with a gradient
        episode = Episode(step, samples, rewards, advantage, scored)
        advantage = self._rescaled_advantage(episode)  # by GRPO and PPO, if they are on
        losses = -tf.stop_gradient(advantage) * scored.log_probs * samples.sampled_mask  # (7)

        terms = [Term(losses, self._logs(episode)), *self._further_terms(episode)]
        sample_count = self.samples * tf.reduce_sum(step.batch["weight"])
        return sum_terms(terms, step.batch, sample_count)

    @property
    def weights(self) -> dict[str, keras.Variable]:
        return {f"baseline.{name}": weight for name, weight in self.baseline.weights.items()}

    @property
    def frozen_weights(self) -> dict[str, keras.Variable]:
        start = self.kl_penalty.start if self.kl_penalty else {}
        return {f"{name}.start": weight for name, weight in start.items()}

    def build(self, decoder: Decoder) -> None:
        self.baseline.build(decoder)
        if self.kl_penalty:
            self.kl_penalty.build(decoder)

    def rollout(self, step: StepInput) -> Rollout:
        """Returns the decoding strategy that draws a step's samples."""
        prefix = None
        if self.curriculum:
            prefix = variants.reference_prefix(step, self.max_length, self.sampled_words)
        return Rollout(
            rows=self.samples,
            max_length=self.max_length,
            sampler=random_sampler(step.rng, self.samples, self.max_length),
            temperature=self.temperature,
            dropout=TokenDropout.draw(step.decoder, step.rng, self.samples, self.max_length),
            prefix=prefix,
            traced_rows=self.samples,
        )

    def draw(self, step: StepInput) -> DrawnCaptions:
        image = encode(step.decoder, step.batch, step.rng)
        samples, baseline_ids = self._generate(step, image)
        return DrawnCaptions(
            ids=samples.ids,
            mask=samples.mask,
            sampled_mask=samples.sampled_mask,
            hidden=samples.hidden,
            baseline_ids=baseline_ids,
            rng_step=tf.fill(tf.shape(step.batch["weight"]), step.rng.step),
            log_probs=step.decoder.score(image, samples).log_probs if self.updates > 1 else None,
        )

    def with_rewards(self, drawn: DrawnCaptions, batch: Batch) -> DrawnCaptions:
        return drawn._replace(rewards=self._call_reward(drawn.ids, drawn.baseline_ids, batch))

    def _generate(self, step: StepInput, image: EncodedImage) -> tuple[Captions, tf.Tensor]:
        """Returns the samples, and the ids [images, rows, positions] of the baseline's captions."""
        rollout = self.rollout(step)
        if step.drawn is None:
            return self.baseline.generate(step.decoder, image, step.batch, rollout)
        samples = Captions(
            step.drawn.ids,
            step.drawn.mask,
            dropout=rollout.dropout,
            policy=Policy(step.drawn.sampled_mask, self.temperature),
            trace=Steps(output=(), hidden=time_major(step.drawn.hidden)),
        )
        return samples, step.drawn.baseline_ids

    def _rewards(self, step: StepInput, samples: Captions, baseline_ids: tf.Tensor) -> Rewards:
        if step.drawn and step.drawn.rewards:
            return step.drawn.rewards
        return self._call_reward(samples.ids, baseline_ids, step.batch)

    def _call_reward(self, sample_ids: tf.Tensor, baseline_ids: tf.Tensor, batch: Batch) -> Rewards:
        """Rewards the samples and the baseline's captions in one call."""
        ids = tf.concat([sample_ids, baseline_ids], axis=1)
        if isinstance(self.reward, WeightedSum):
            total, by_term = self.reward.total_and_terms(ids, batch)
        else:
            total = self.reward(ids, batch)
            by_term = {}
        total = tf.stop_gradient(total)
        return Rewards(
            of_samples=total[:, : self.samples, None],
            of_baseline=total[:, self.samples :, None],
            by_term={name: term[:, : self.samples, None] for name, term in by_term.items()},
        )

    def _rescaled_advantage(self, episode: Episode) -> tf.Tensor:
        advantage = episode.advantage
        if self.scale_advantage:
            advantage *= variants.inverse_deviation(episode)
        drawn = episode.step.drawn
        if drawn and drawn.log_probs is not None:
            advantage *= variants.clipped_ratio(episode, drawn.log_probs, self.ratio_clip)
        return advantage

    def _further_terms(self, episode: Episode) -> list[Term]:
        terms = []
        if self.baseline.weights:
            terms.append(regression_term(episode))
        if self.curriculum:
            terms.append(variants.prefix_term(episode))
        if self.guidance:
            terms.append(self.guidance.policy_term(episode))
        if self.kl_penalty:
            terms.append(self.kl_penalty.term(episode))
        return terms

    def _logs(self, episode: Episode) -> Means:
        """Returns the figures that docs/methods.md defines. None of them affects the loss."""
        step, samples, rewards, advantage, scored = episode
        weights = step.image_weights
        token_weights = samples.sampled_mask * weights
        # A value that varies along a caption is first averaged over it, so captions count alike.
        sampled_tokens = tf.reduce_sum(samples.sampled_mask, axis=-1, keepdims=True)
        token_shares = tf.math.divide_no_nan(token_weights, sampled_tokens)
        is_word = samples.word_mask(step.decoder.special_tokens.eos)
        is_zero = tf.cast(tf.abs(advantage) < _NO_ADVANTAGE, tf.float32)
        spread = tf.math.reduce_std(rewards.of_samples, axis=1, keepdims=True)
        return {
            "reward": Mean.of(rewards.of_samples, weights),
            **{f"reward/{name}": Mean.of(term, weights) for name, term in rewards.by_term.items()},
            "reward_spread": Mean.of(spread, weights),
            "baseline_reward": Mean.of(self.baseline.value(rewards, samples), token_shares),
            "advantage": Mean.of(advantage, token_shares),
            "zero_advantage": Mean.of(is_zero, token_shares),
            "entropy": Mean.of(scored.entropy, token_weights),
            "length": Mean.of(tf.reduce_sum(is_word, axis=-1, keepdims=True), weights),
        }
