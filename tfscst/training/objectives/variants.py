"""What MIXER, GRPO, PPO and the KL penalty add to the self-critical step."""

import keras
import tensorflow as tf

from tfscst.models.captions import sampling_logits, targets_of
from tfscst.models.decoder import Decoder, encode
from tfscst.models.decoding.loop import FREE
from tfscst.models.skipping import PackedTokens, SelectedRows
from tfscst.models.tensors import Nest
from tfscst.models.weights import named_weights
from tfscst.training.objectives.base import Episode, Mean, StepInput, Term

_LEAST_DEVIATION = 1e-4
_LARGEST_ADVANTAGE = 10.0


def reference_prefix(step: StepInput, max_length: int, sampled_words: tf.Variable) -> tf.Tensor:
    """Returns the tokens that MIXER's curriculum (Ranzato et al. 2016) gives every sample.

    They are the image's first reference, less its last `sampled_words`, and then `FREE`:
    [images, 1, max_length].
    """
    reference = targets_of(step.batch, step.decoder).cut(1, max_length)
    length = tf.reduce_sum(reference.word_mask(step.decoder.special_tokens.eos), -1, keepdims=True)
    ids = tf.pad(reference.ids, [[0, 0], [0, 0], [0, max_length - reference.ids.shape[2]]])
    return tf.where(tf.range(max_length, dtype=tf.float32) < length - sampled_words, ids, FREE)


def prefix_term(episode: Episode) -> Term:
    """Returns the cross-entropy of the tokens that MIXER's curriculum gave."""
    is_given = episode.samples.mask - episode.samples.sampled_mask
    return Term(-episode.scored.log_probs * is_given)


def inverse_deviation(episode: Episode) -> tf.Tensor:
    """Returns GRPO's factor (Shao et al. 2024): 1 over the deviation of each image's rewards.

    Samples that earn nearly the same may all lie far from a baseline such as the greedy one. So the
    factor makes no advantage larger than 10, and it is 0 if they earn the same: [images, 1, 1].
    """
    rewards = episode.rewards.of_samples
    squares = tf.square(rewards - tf.reduce_mean(rewards, axis=1, keepdims=True))
    deviation = tf.sqrt(tf.reduce_sum(squares, axis=1, keepdims=True) / (rewards.shape[1] - 1))
    sizes = tf.abs(episode.advantage) * episode.samples.sampled_mask
    least_divisor = tf.reduce_max(sizes, axis=[1, 2], keepdims=True) / _LARGEST_ADVANTAGE
    return tf.where(deviation > _LEAST_DEVIATION, 1 / tf.maximum(deviation, least_divisor), 0.0)


def clipped_ratio(episode: Episode, old_log_probs: tf.Tensor, clip: float) -> tf.Tensor:
    """Returns PPO's factor (Schulman et al. 2017) for each token's advantage A.

    It is ρ = p / p_old, or 0 where the objective min(ρ A, clip(ρ) A) is flat. Since
    ∇ρ = ρ ∇log p, this factor turns the plain policy gradient into PPO's.
    """
    ratio = tf.exp(episode.scored.log_probs - old_log_probs)
    is_clipped = tf.where(episode.advantage > 0, ratio > 1 + clip, ratio < 1 - clip)
    return tf.where(is_clipped, 0.0, ratio)


class KLPenalty:
    """A penalty for moving away from the starting model: β Σ_t KL(p_t ‖ p_start,t).

    The starting model is the decoder itself, run on a copy of its first trainable weights. So a
    pretrained captioner's base is shared, and only its adapters are copied.

    Attributes:
        start: that copy, by the weights' names.
    """

    def __init__(self, weight: float) -> None:
        self.weight = weight
        self.start: dict[str, keras.Variable] = {}

    def build(self, decoder: Decoder) -> None:
        """Takes the decoder's weights, as they are now, for the start."""
        self.start = {
            name: keras.Variable(weight.numpy(), trainable=False)
            for name, weight in named_weights(decoder).items()
            if weight.trainable
        }

    def term(self, episode: Episode) -> Term:
        """Returns the loss whose gradient is that of β E[Σ_t KL_t].

        KL_t depends on the weights directly, and through the tokens that were drawn before it. So
        each token is also charged, like a negative reward, for the divergences that follow it.
        """
        decoder, batch, rng, _ = episode.step
        samples = episode.samples
        is_sampled = samples.sampled_mask > 0
        rows = SelectedRows(is_sampled) if decoder.supports_xla else PackedTokens(is_sampled)

        def log_probabilities(output: Nest) -> tf.Tensor:
            """Returns those of the distribution that is sampled: [tokens, vocab_size]."""
            assert samples.policy is not None
            masks = samples.dropout.output_masks
            masks = tf.ones([decoder.units]) if masks is None else rows.take(masks)
            logits = decoder.logits_with_prior(rows.take(output), masks)
            temperature = samples.policy.temperature
            return tf.nn.log_softmax(sampling_logits(logits, decoder.special_tokens, temperature))

        log_p = log_probabilities(episode.scored.output)
        weights = named_weights(decoder)
        with keras.StatelessScope([(weights[name], self.start[name]) for name in self.start]):
            output = decoder.score(encode(decoder, batch, rng), samples._replace(trace=None)).output
            log_start = tf.stop_gradient(log_probabilities(output))
        divergences = rows.put_back(tf.reduce_sum(tf.exp(log_p) * (log_p - log_start), axis=-1))
        divergences *= samples.sampled_mask

        later = tf.stop_gradient(tf.cumsum(divergences, axis=-1, exclusive=True, reverse=True))
        charges = later * episode.scored.log_probs * samples.sampled_mask
        by_caption = tf.reduce_sum(divergences, axis=-1, keepdims=True)
        logs = {"kl": Mean.of(by_caption, episode.step.image_weights)}
        return Term(self.weight * (divergences + charges), logs)
