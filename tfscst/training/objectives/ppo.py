"""GRPO's scaling of the advantage (Shao et al. 2024), and PPO's ratio (Schulman et al. 2017).

Each is a factor of a token's advantage, which has no gradient of its own.
"""

from dataclasses import dataclass

import tensorflow as tf

from tfscst.training.objectives.episode import Episode

_LEAST_DEVIATION, _LARGEST_ADVANTAGE = 1e-4, 10.0


def inverse_deviation(episode: Episode) -> tf.Tensor:
    """Returns 1 over the standard deviation of each image's rewards: [images, 1, 1].

    Samples that earn nearly the same may all lie far from a baseline such as the greedy one. So the
    factor makes no advantage larger than 10, and it is 0 if they earn the same.
    """
    rewards = episode.rewards.of_samples
    squares = tf.square(rewards - tf.reduce_mean(rewards, axis=1, keepdims=True))
    deviation = tf.sqrt(tf.reduce_sum(squares, axis=1, keepdims=True) / (rewards.shape[1] - 1))
    sizes = tf.abs(episode.advantage) * episode.samples.sampled_mask
    least = tf.reduce_max(sizes, axis=[1, 2], keepdims=True) / _LARGEST_ADVANTAGE
    return tf.where(deviation > _LEAST_DEVIATION, 1 / tf.maximum(deviation, least), 0.0)


@dataclass(frozen=True)
class ClippedRatio:
    """Each token's ρ = p / p_old, or 0 where the objective min(ρ A, clip(ρ) A) is flat.

    Since ∇ρ = ρ ∇log p, this factor turns the plain policy gradient into PPO's.
    """

    clip: float

    def __call__(self, episode: Episode) -> tf.Tensor:
        log_probs = episode.scored.log_probs
        ratio = tf.exp(log_probs - episode.batch.get("old_log_probs", log_probs))
        is_clipped = tf.where(episode.advantage > 0, ratio > 1 + self.clip, ratio < 1 - self.clip)
        return tf.where(is_clipped, 0.0, ratio)
