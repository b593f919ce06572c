"""Cross-entropy (XE): the likelihood of the captions that people wrote."""

from typing import Literal

import tensorflow as tf

from tfscst.models.captions import Captions, targets_of
from tfscst.models.decoder import encode
from tfscst.models.decoding.rollout import most_probable, random_sampler
from tfscst.models.decoding.scheduled_sampling import feed_back
from tfscst.models.randomness import Purpose, TokenDropout
from tfscst.models.stepper import EncodedImage
from tfscst.training.objectives.base import Mean, Means, Objective, StepInput, Term, sum_terms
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

    Example:
        >>> import keras
        >>> captioner = tfscst.Captioner(tfscst.FC(words=8, feature_size=3, units=4))
        >>> captioner.compile(keras.optimizers.Adam(5e-4), tfscst.CrossEntropy(label_smoothing=0.1))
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
        self.max_length = max_length
        self.captions_per_image = captions_per_image
        self.feed = feed
        self.guidance = guidance
        self.label_smoothing = label_smoothing
        self.feedback = tf.Variable(0.0, trainable=False)
        self.logged = ("loss", "length")
        if guidance:
            self.logged += ("word_loss", "state_loss")

    def __call__(self, step: StepInput) -> Means:
        decoder, batch, rng, _ = step
        image = encode(decoder, batch, rng)
        targets = targets_of(batch, decoder).cut(self.captions_per_image, self.max_length)
        inputs = self._tokens_to_read(step, image, targets)
        scored = decoder.score(image, inputs, targets.ids)
        losses = -scored.log_probs  # equation 2
        if self.label_smoothing:
            losses *= 1 - self.label_smoothing
            losses -= self.label_smoothing * scored.mean_log_probs

        token_weights = targets.mask * step.image_weights
        lengths = tf.reduce_sum(targets.word_mask(decoder.special_tokens.eos), axis=-1)
        logs = {"length": Mean.of(lengths, token_weights[..., 0])}
        terms = []
        if self.guidance:
            logs["word_loss"] = Mean.of(losses, token_weights)
            terms.append(self.guidance.state_term(step, inputs, scored.hidden))
        return sum_terms([Term(losses, logs), *terms], batch, tf.reduce_sum(token_weights))

    def _tokens_to_read(self, step: StepInput, image: EncodedImage, targets: Captions) -> Captions:
        """Returns the targets with training's dropout, and with its scheduled sampling."""
        decoder, _, rng, _ = step
        _, rows, positions = targets.ids.shape
        targets = targets._replace(dropout=TokenDropout.draw(decoder, rng, rows, positions))
        if self.feed is None or not rng.training:
            return targets
        is_fed_back = rng.uniform(Purpose.FEEDBACK, rows, positions) < self.feedback
        sampler = random_sampler(rng, rows, positions) if self.feed == "sample" else most_probable
        return feed_back(decoder, image, targets, is_fed_back, sampler)
