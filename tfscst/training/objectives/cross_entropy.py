"""Cross-entropy (XE): the likelihood of the captions that people wrote."""

from typing import Literal

import tensorflow as tf

from tfscst.models.captions import Captions, targets_of
from tfscst.models.decoder import Decoder, EncodedImage, encode
from tfscst.models.decoding.samplers import most_probable, random_sampler
from tfscst.models.decoding.scheduled_sampling import feed_back
from tfscst.models.dropout import TokenDropout
from tfscst.models.rng import Purpose, StatelessRng
from tfscst.models.tensors import Batch
from tfscst.training.objectives.base import Mean, Means, Objective, Term, image_weights, sum_terms
from tfscst.training.objectives.hsg import Guidance


class CrossEntropy(Objective):
    """The mean of -log p(w*_t) over the references' tokens, including EOS.

    Args:
        max_length: longer references are cut here, and get no EOS.
        captions_per_image: train on each image's first so many references.
        feed: what scheduled sampling feeds back. None leaves it out, which compiles faster.
        guidance: adds each caption's λ Σ_t L_t to the sum that is divided by the tokens.
        label_smoothing: the share of each target that is spread evenly over the vocabulary, as in
            Keras's `CategoricalCrossentropy`.

    Attributes:
        feedback: a variable, the chance of feeding back the model's own token. It starts at 0.
    """

    def __init__(
        self,
        max_length: int = 20,
        captions_per_image: int = 5,
        feed: Literal["sample", "greedy"] | None = "sample",
        guidance: Guidance | None = None,
        *,
        label_smoothing: float = 0.0,
    ) -> None:
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"label_smoothing is {label_smoothing}. Choose from 0 to under 1.")
        self.max_length, self.captions_per_image, self.feed = max_length, captions_per_image, feed
        self.guidance, self.label_smoothing = guidance, label_smoothing
        self.feedback = tf.Variable(0.0, trainable=False)
        self.logged = ("loss", "length", *(("word_loss", "state_loss") if guidance else ()))

    def __call__(self, decoder: Decoder, batch: Batch, rng: StatelessRng) -> Means:
        image = encode(decoder, batch, rng)
        targets = targets_of(batch, decoder).cut(self.captions_per_image, self.max_length)
        read = self._tokens_to_read(decoder, image, targets, rng)
        scored = decoder.score(image, read, targets.ids)
        losses = -scored.log_probs  # equation 2
        if smoothing := self.label_smoothing:
            losses = (1 - smoothing) * losses - smoothing * scored.mean_log_probs

        token_weights = targets.mask * image_weights(batch)
        lengths = tf.reduce_sum(targets.word_mask(decoder.special_tokens.eos), axis=-1)
        logs = {"length": Mean.of(lengths, token_weights[..., 0])}
        terms = []
        if self.guidance:
            logs["word_loss"] = Mean.of(losses, token_weights)
            terms.append(self.guidance.state_term(decoder, batch, read, scored.hidden))
        return sum_terms([Term(losses, logs), *terms], batch, tf.reduce_sum(token_weights))

    def _tokens_to_read(
        self, decoder: Decoder, image: EncodedImage, targets: Captions, rng: StatelessRng
    ) -> Captions:
        """Returns the targets with training's dropout, and with its scheduled sampling."""
        shape = targets.ids.shape[1:]
        targets = targets._replace(dropout=TokenDropout.draw(decoder, rng, *shape))
        if self.feed is None or not rng.training:
            return targets
        is_own = rng.uniform(Purpose.FEEDBACK, *shape) < self.feedback
        sampler = random_sampler(rng, *shape) if self.feed == "sample" else most_probable
        return feed_back(decoder, image, targets, is_own, sampler)
