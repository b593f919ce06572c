"""The figures that a policy-gradient step logs. None of them affects the loss."""

import tensorflow as tf

from tfscst.training.objectives.base import Mean, Means, image_weights
from tfscst.training.objectives.baselines import Baseline
from tfscst.training.objectives.episode import Episode

POLICY_LOGS = (
    "reward",
    "reward_spread",
    "baseline_reward",
    "advantage",
    "zero_advantage",
    "entropy",
    "length",
)
_NO_ADVANTAGE = 1e-6


def policy_logs(episode: Episode, baseline: Baseline) -> Means:
    """Returns a mean for each of `POLICY_LOGS`. docs/methods.md defines them."""
    samples, weights = episode.samples, image_weights(episode.batch)
    token_weights = samples.sampled_mask * weights
    # A value that varies along a caption is first averaged over it, so that captions count alike.
    sampled_tokens = tf.reduce_sum(samples.sampled_mask, axis=-1, keepdims=True)
    shares = tf.math.divide_no_nan(token_weights, sampled_tokens)
    is_word = samples.word_mask(episode.decoder.special_tokens.eos)
    is_zero = tf.cast(tf.abs(episode.advantage) < _NO_ADVANTAGE, tf.float32)
    spread = tf.math.reduce_std(episode.rewards.of_samples, axis=1, keepdims=True)
    return {
        "reward": Mean.of(episode.rewards.of_samples, weights),
        "reward_spread": Mean.of(spread, weights),
        "baseline_reward": Mean.of(baseline.value(episode.rewards, samples), shares),
        "advantage": Mean.of(episode.advantage, shares),
        "zero_advantage": Mean.of(is_zero, shares),
        "entropy": Mean.of(episode.scored.entropy, token_weights),
        "length": Mean.of(tf.reduce_sum(is_word, axis=-1, keepdims=True), weights),
    }
