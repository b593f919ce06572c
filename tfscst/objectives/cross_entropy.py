"""What a step minimises. This file has the interface and the supervised losses.

Tensors of words are [positions, images, rows].
"""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import keras
import tensorflow as tf

from tfscst.decoding.distinct_words import embed_distinct
from tfscst.decoding.loop import FREE, decode
from tfscst.decoding.replay import replay
from tfscst.decoding.sampling import Rollout
from tfscst.models.decoder import Batch, Decoder
from tfscst.models.recurrent.teacher import check_teacher
from tfscst.models.rng import Purpose, StatelessRng
from tfscst.objectives.hsg import Guidance, squared_distance, teacher_state
from tfscst.objectives.likelihood import weighted_log_likelihood
from tfscst.text.vocabulary import EOS, PAD, UNKNOWN


class Mean(NamedTuple):
    """A mean that is kept as two sums, so that replicas can be added before dividing."""

    total: tf.Tensor
    count: tf.Tensor

    @classmethod
    def of(cls, values: tf.Tensor, weights: tf.Tensor) -> "Mean":
        weights = tf.ones_like(values) * weights
        return cls(tf.reduce_sum(values * weights), tf.reduce_sum(weights))


class Objective(ABC):
    logged: tuple[str, ...]
    """The names of what `__call__` returns. `loss` is the one that is minimised."""
    needs_host = False
    """Whether `host_work` must run between two compiled parts of each step."""

    @property
    def weights(self) -> dict[str, keras.Variable]:
        """Its own, which are trained with the decoder's."""
        return {}

    def build(self, decoder: Decoder) -> None:  # noqa: B027
        """Makes `weights`."""

    def for_host(self, decoder: Decoder, batch: Batch, noise: StatelessRng) -> tf.Tensor:
        """Computes what `host_work` takes. This part is compiled."""
        raise NotImplementedError

    def host_work(self, found: tf.Tensor, batch: Batch) -> Batch:
        """Runs eagerly, and returns the batch for `__call__`."""
        raise NotImplementedError

    @abstractmethod
    def __call__(self, decoder: Decoder, batch: Batch, noise: StatelessRng) -> dict[str, Mean]: ...


class CrossEntropy(Objective):
    """The mean of -log p(w*_t) over the references' words and EOS, with scheduled sampling.

    Args:
        max_length: longer references are cut here, and get no EOS.
        captions_per_image: train on each image's first so many references.
        feed: what scheduled sampling feeds back.
        guidance: adds each caption's λ Σ_t L_t to the sum that is divided by the tokens.

    Attributes:
        feedback: a variable, the chance of feeding back the model's own word. It starts at 0.
    """

    def __init__(
        self,
        max_length: int = 20,
        captions_per_image: int = 5,
        feed: Literal["sample", "greedy"] = "sample",
        guidance: Guidance | None = None,
    ) -> None:
        self.max_length, self.captions_per_image, self.feed = max_length, captions_per_image, feed
        self.guidance = guidance
        self.feedback = tf.Variable(0.0, trainable=False)
        self.logged = ("loss", "length", *(("word_loss", "state_loss") if guidance else ()))

    def __call__(self, decoder: Decoder, batch: Batch, noise: StatelessRng) -> dict[str, Mean]:
        targets = as_targets(decoder, batch, self.captions_per_image, self.max_length)
        positions, _, rows = targets.shape
        present = is_token(targets)
        lengths = tf.reduce_sum(tf.cast(present, tf.int32), axis=0)

        fed_back = noise.uniform(Purpose.FEEDBACK, positions, rows) < self.feedback
        is_read = tf.range(positions)[:, None, None] + 1 < lengths  # a last word never is
        sampled = self.feed == "sample"
        keep = noise.dropout(decoder.dropout, positions, rows, decoder.units)
        rollout = Rollout(
            rows,
            positions,
            draws=noise.uniform(Purpose.WORD, positions, rows, 2) if sampled else None,
            keep=keep,
            forced=tf.where(fed_back & is_read, FREE, targets),
            embedded=embed_distinct(decoder, targets),
            lengths=lengths,
        )
        start = decoder.initial_hidden(batch)
        image, state = decoder.begin(batch, start)
        fed, trace = decode(decoder, image, state, rollout, traced_rows=rows)

        outputs, hidden = replay(decoder, image, state, fed.ids, trace)
        weight = batch["weight"][:, None]
        total = weighted_log_likelihood(decoder, outputs, keep, targets, -weight).total
        loss = Mean(total, tf.reduce_sum(present * weight))
        means = {"length": Mean.of(count_words(targets), present[0] * weight)}
        if self.guidance:
            states = self.guidance.state_losses(batch, start, hidden, fed.ids)
            state_loss = Mean.of(states.values, states.present * weight)
            means |= {"word_loss": loss, "state_loss": state_loss}
            loss = Mean(loss.total + self.guidance.weight * state_loss.total, loss.count)
        return {"loss": loss, **means}


class Transformation(Objective):
    """The mean over images of L_0. Only a student's state transformation network affects it."""

    logged = ("loss",)

    def __init__(self, teacher: Decoder) -> None:
        check_teacher(teacher)
        self.teacher = teacher

    def __call__(self, decoder: Decoder, batch: Batch, noise: StatelessRng) -> dict[str, Mean]:
        losses = squared_distance(decoder.initial_hidden(batch), teacher_state(self.teacher, batch))
        return {"loss": Mean.of(losses[:, 0], batch["weight"])}


def as_targets(decoder: Decoder, batch: Batch, rows: int, max_length: int) -> tf.Tensor:
    """Returns the first references, with the unknown token for words outside the vocabulary."""
    targets = tf.transpose(batch["references"][:, :rows, :max_length], [2, 0, 1])
    return tf.where(targets < decoder.words, targets, UNKNOWN)


def is_token(words: tf.Tensor) -> tf.Tensor:
    """Returns 1 up to and including a row's EOS, and 0 after it."""
    return tf.cast(words != PAD, tf.float32)


def count_words(words: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast((words != PAD) & (words != EOS), tf.float32), axis=0)
