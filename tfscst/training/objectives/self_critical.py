"""Self-critical Sequence Training (Rennie et al. 2017), with its own baseline or another."""

import math
from collections.abc import Callable

import keras
import tensorflow as tf

from tfscst.config.stages import BaselineName
from tfscst.models.captions import Captions, Policy, Steps
from tfscst.models.decoder import Decoder, EncodedImage, encode
from tfscst.models.decoding.rollout import Rollout
from tfscst.models.decoding.samplers import forcing, random_sampler
from tfscst.models.dropout import TokenDropout
from tfscst.models.rng import StatelessRng
from tfscst.models.tensors import Batch, Nest, time_major
from tfscst.training.objectives import mixer, ppo
from tfscst.training.objectives.base import Means, Objective, Term, sum_terms
from tfscst.training.objectives.baseline_registry import named_baseline
from tfscst.training.objectives.episode import Episode, Rewards
from tfscst.training.objectives.hsg import Guidance
from tfscst.training.objectives.kl import KLPenalty
from tfscst.training.objectives.policy_logs import POLICY_LOGS, policy_logs
from tfscst.training.rewards.tokens import Reward
from tfscst.training.rewards.weighted import runs_on_host


class SelfCritical(Objective):
    """The mean over samples of -Σ_t A_t log p(w_t). In SCST, A_t = r(sample) - r(greedy caption).

    Dividing by the number of sampled tokens instead would bias the gradient.

    Args:
        reward: such as `CiderD`.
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
        kl: float = 0.0,
        scale_advantage: bool = False,
        updates: int = 1,
        ratio_clip: float = 0.2,
    ) -> None:
        is_centred = guidance is not None and guidance.centre_penalty
        if (baseline == "leave_one_out" or scale_advantage or is_centred) and samples < 2:
            raise ValueError(
                "leave_one_out, scale_advantage and centre_penalty need two samples or more."
            )
        if kl < 0 or updates < 1 or ratio_clip <= 0:
            raise ValueError("Give kl of 0 or more, updates of 1 or more, and ratio_clip above 0.")
        self.reward, self.max_length, self.updates = reward, max_length, updates
        self.needs_host = runs_on_host(reward) or updates > 1
        self.samples, self.temperature, self.guidance = samples, temperature, guidance
        self.baseline = named_baseline(baseline, baseline_beam, lookahead)
        self.curriculum, self.sampled_words = curriculum, tf.Variable(1.0, trainable=False)
        self.logged = ("loss", *POLICY_LOGS, *(guidance.POLICY_LOGS if guidance else ()))
        self._terms: list[Callable[[Episode], Term]] = [*self.baseline.terms]
        if curriculum:
            self._terms.append(mixer.prefix_term)
        if guidance:
            self._terms.append(guidance.policy_term)
        self._kl = KLPenalty(kl) if kl else None
        if self._kl:
            self._terms.append(self._kl)
            self.logged += ("kl",)
        self._factors: list[Callable[[Episode], tf.Tensor]] = []
        if scale_advantage:
            self._factors.append(ppo.inverse_deviation)
        if updates > 1:
            self._factors.append(ppo.ClippedRatio(ratio_clip))

    def __call__(self, decoder: Decoder, batch: Batch, rng: StatelessRng) -> Means:
        """One self-critical step. The numbers are those of the paper's equations."""
        image = encode(decoder, batch, rng)
        samples, baseline_ids = self._generate(decoder, image, batch, rng)  # w^s ~ p (3), ŵ (10)
        rewards = self._reward(samples, baseline_ids, batch)  # r(w^s), r(ŵ)
        advantage = self.baseline.advantage(rewards, samples)  # r(w^s) - r(ŵ) (9)
        scored = decoder.score(image, samples)  # log p(w^s_t), with a gradient
        episode = Episode(decoder, batch, rng, samples, rewards, advantage, scored)
        advantage *= math.prod(factor(episode) for factor in self._factors)  # GRPO's, PPO's
        losses = -tf.stop_gradient(advantage) * scored.log_probs * samples.sampled_mask  # (7)

        terms = [Term(losses), *(term(episode) for term in self._terms)]  # HSG's, MIXER's, KL
        sample_count = self.samples * tf.reduce_sum(batch["weight"])
        return sum_terms(terms, batch, sample_count) | policy_logs(episode, self.baseline)

    @property
    def weights(self) -> dict[str, keras.Variable]:
        return {f"baseline.{name}": weight for name, weight in self.baseline.weights.items()}

    @property
    def frozen_weights(self) -> dict[str, keras.Variable]:
        start = self._kl.start if self._kl else {}
        return {f"{name}.start": weight for name, weight in start.items()}

    def build(self, decoder: Decoder) -> None:
        self.baseline.build(decoder)
        if self._kl:
            self._kl.build(decoder)

    def rollout(self, decoder: Decoder, batch: Batch, rng: StatelessRng) -> Rollout:
        """Returns the strategy that draws a batch's samples.

        To replay given samples, put their ids [positions, images, samples] in `batch["forced"]`.
        """
        shape, prefix = (self.samples, self.max_length), None
        if self.curriculum:
            prefix = mixer.reference_prefix(decoder, batch, self.max_length, self.sampled_words)
        sampler, dropout = random_sampler(rng, *shape), TokenDropout.draw(decoder, rng, *shape)
        if "forced" in batch:
            sampler = forcing(batch["forced"], sampler)
        return Rollout(*shape, sampler, self.temperature, dropout, prefix, traced_rows=self.samples)

    # A reward that reads text, or PPO's reuse of samples, splits the step: the next two methods
    # generate and reward, and `__call__` then finds their results in the batch.

    def for_host(self, decoder: Decoder, batch: Batch, rng: StatelessRng) -> Nest:
        image = encode(decoder, batch, rng)
        samples, baseline_ids = self._generate(decoder, image, batch, rng)
        drawn = samples.ids, samples.mask, samples.sampled_mask, samples.hidden
        prepared = {"generated": (drawn, baseline_ids)}
        if self.updates > 1:
            prepared["old_log_probs"] = decoder.score(image, samples).log_probs
        return prepared

    def host_work(self, prepared: Nest, batch: Batch) -> Batch:
        (sample_ids, *_), baseline_ids = prepared["generated"]
        rewards = self.reward(tf.concat([sample_ids, baseline_ids], axis=1), batch)
        return {**batch, **prepared, "rewards": rewards}

    def _generate(
        self, decoder: Decoder, image: EncodedImage, batch: Batch, rng: StatelessRng
    ) -> tuple[Captions, tf.Tensor]:
        """Returns the samples, and the ids [images, rows, positions] of the baseline's captions."""
        rollout = self.rollout(decoder, batch, rng)
        if "generated" not in batch:
            return self.baseline.generate(decoder, image, batch, rollout)
        (ids, mask, sampled_mask, hidden), baseline_ids = batch["generated"]
        policy, trace = Policy(sampled_mask, self.temperature), Steps((), time_major(hidden))
        return Captions(ids, mask, None, rollout.dropout, policy, trace), baseline_ids

    def _reward(self, samples: Captions, baseline_ids: tf.Tensor, batch: Batch) -> Rewards:
        if (rewards := batch.get("rewards") if self.needs_host else None) is None:
            rewards = self.reward(tf.concat([samples.ids, baseline_ids], axis=1), batch)
        rewards = tf.stop_gradient(rewards)[..., None]
        return Rewards(rewards[:, : self.samples], rewards[:, self.samples :])
