"""A penalty for moving away from the starting model: β Σ_t KL(p_t ‖ p_start,t)."""

import keras
import tensorflow as tf

from tfscst.models.captions import sampling_logits
from tfscst.models.decoder import Decoder, encode
from tfscst.models.live_rows import CompactedRows
from tfscst.models.tensors import Nest
from tfscst.models.token_packing import PackedTokens
from tfscst.models.weights import named_weights
from tfscst.training.objectives.base import Mean, Term, image_weights
from tfscst.training.objectives.episode import Episode


class KLPenalty:
    """Adds β times the KL divergence of whole captions to what policy gradient minimises.

    The starting model is the decoder itself, run on a copy of its first trainable weights. So a
    pretrained captioner's base is shared, and only its adapters are copied.

    Attributes:
        start: that copy, by the weights' names.
    """

    def __init__(self, weight: float) -> None:
        self.weight = weight
        self.start: dict[str, keras.Variable] = {}
        self._replacements: list[tuple[keras.Variable, keras.Variable]] = []

    def build(self, decoder: Decoder) -> None:
        """Takes the decoder's weights, as they are now, for the start."""
        trained = {name: each for name, each in named_weights(decoder).items() if each.trainable}
        self.start = {
            name: keras.Variable(weight.numpy(), trainable=False)
            for name, weight in trained.items()
        }
        self._replacements = list(zip(trained.values(), self.start.values(), strict=True))

    def __call__(self, episode: Episode) -> Term:
        """Returns the loss whose gradient is that of β E[Σ_t KL_t].

        KL_t depends on the weights directly, and through the tokens that were drawn before it. So
        each token is also charged, like a negative reward, for the divergences that follow it.
        """
        decoder, samples = episode.decoder, episode.samples
        is_sampled = samples.sampled_mask > 0
        rows = CompactedRows(is_sampled) if decoder.supports_xla else PackedTokens(is_sampled)

        def log_probabilities(output: Nest) -> tf.Tensor:
            """Returns those of the distribution that is sampled: [tokens, vocab_size]."""
            assert samples.policy is not None
            masks = samples.dropout.output_masks
            masks = tf.ones([decoder.units]) if masks is None else rows.take(masks)
            logits = decoder.logits_with_prior(rows.take(output), masks)
            temperature = samples.policy.temperature
            return tf.nn.log_softmax(sampling_logits(logits, decoder.special_tokens, temperature))

        log_p = log_probabilities(episode.scored.output)
        with keras.StatelessScope(self._replacements):
            image = encode(decoder, episode.batch, episode.rng)
            output = decoder.score(image, samples._replace(trace=None)).output
            log_start = tf.stop_gradient(log_probabilities(output))
        divergences = rows.put_back(tf.reduce_sum(tf.exp(log_p) * (log_p - log_start), axis=-1))
        divergences *= samples.sampled_mask

        later = tf.stop_gradient(tf.cumsum(divergences, axis=-1, exclusive=True, reverse=True))
        charges = later * episode.scored.log_probs * samples.sampled_mask
        by_caption = tf.reduce_sum(divergences, axis=-1, keepdims=True)
        logs = {"kl": Mean.of(by_caption, image_weights(episode.batch))}
        return Term(self.weight * (divergences + charges), logs)
