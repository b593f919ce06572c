"""The losses. XE and SCST roll captions out, then weight the log probabilities of their words.

Tensors of words are [positions, images, rows].
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple

import tensorflow as tf

from tfscst.data.vocabulary import EOS, PAD, UNKNOWN
from tfscst.decoding.distinct_words import embed_distinct
from tfscst.decoding.loop import decode
from tfscst.decoding.replay import replay
from tfscst.decoding.sampling import FREE, GREEDY, Rollout
from tfscst.models.decoder import Batch, Decoder
from tfscst.models.teacher import check_teacher
from tfscst.training.guidance import Guidance, squared_distance, teacher_state
from tfscst.training.likelihood import weighted_log_likelihood
from tfscst.training.noise import Noise, Purpose

Reward = Callable[[tf.Tensor, Batch], tf.Tensor]
"""Maps ids [images, rows, positions], padded after EOS, and their batch to [images, rows]."""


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

    @abstractmethod
    def __call__(self, decoder: Decoder, batch: Batch, noise: Noise) -> dict[str, Mean]: ...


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

    def __call__(self, decoder: Decoder, batch: Batch, noise: Noise) -> dict[str, Mean]:
        references = batch["references"][:, : self.captions_per_image, : self.max_length]
        targets = tf.transpose(references, [2, 0, 1])
        targets = tf.where(targets < decoder.words, targets, UNKNOWN)
        positions, _, rows = targets.shape
        present = _is_token(targets)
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
        total = weighted_log_likelihood(decoder, outputs, keep, targets, -weight)
        loss = Mean(total, tf.reduce_sum(present * weight))
        means = {"length": Mean.of(_count_words(targets), present[0] * weight)}
        if self.guidance:
            states = self.guidance.state_losses(batch, start, hidden, fed.ids)
            state_loss = Mean.of(states.values, states.present * weight)
            means |= {"word_loss": loss, "state_loss": state_loss}
            loss = Mean(loss.total + self.guidance.weight * state_loss.total, loss.count)
        return {"loss": loss, **means}


class SelfCritical(Objective):
    """The mean over samples of -(r(sample) - r(greedy caption)) Σ_t log p(w_t).

    Dividing by the number of sampled words instead would bias the gradient.

    Args:
        reward: such as `CiderD`.
        max_length: a caption that is cut off here has no EOS.
        samples: captions sampled for each image.
        temperature: divides the logits that are sampled from and differentiated.
        guidance: minimise -E[r] + λ E[Σ_t L_t], with the teacher reading the samples.
    """

    def __init__(
        self,
        reward: Reward,
        max_length: int = 20,
        samples: int = 5,
        temperature: float = 1.0,
        guidance: Guidance | None = None,
    ) -> None:
        self.reward, self.max_length = reward, max_length
        self.samples, self.temperature, self.guidance = samples, temperature, guidance
        self.logged = ("loss", "reward", "baseline_reward", "advantage", "length")
        self.logged += ("state_loss", "state_penalty", "state_share") if guidance else ()

    def __call__(self, decoder: Decoder, batch: Batch, noise: Noise) -> dict[str, Mean]:
        """`batch["forced"]`, [positions, images, samples], replaces samples where not `FREE`."""
        positions, samples = self.max_length, self.samples
        keep = noise.dropout(decoder.dropout, positions, samples, decoder.units)
        # The greedy caption is one more row of the same rollout, without dropout.
        rollout = Rollout(
            samples + 1,
            positions,
            self.temperature,
            draws=_add_row(noise.uniform(Purpose.WORD, positions, samples, 2), GREEDY),
            keep=_add_row(keep, 1.0),
            forced=_add_row(batch["forced"], FREE) if "forced" in batch else None,
            kept_rows=samples,
        )
        start = decoder.initial_hidden(batch)
        image, state = decoder.begin(batch, start)
        words, trace = decode(decoder, image, state, rollout, traced_rows=samples)
        sampled = words.ids[:, :, :samples]

        rewards = tf.stop_gradient(self.reward(tf.transpose(words.ids, [1, 2, 0]), batch))
        reward, baseline = rewards[:, :samples], rewards[:, samples:]
        advantage = reward - baseline

        outputs, hidden = replay(decoder, image, state, sampled, trace)
        of_log_p, direct = -advantage, 0.0
        weight = batch["weight"][:, None]
        means = {
            "reward": Mean.of(reward, weight),
            "baseline_reward": Mean.of(baseline, weight),
            "advantage": Mean.of(advantage, weight),
            "length": Mean.of(_count_words(sampled), weight),
        }
        if self.guidance:
            states = self.guidance.state_losses(batch, start, hidden, sampled)
            # L_t depends on the weights through the words that were drawn, and directly.
            penalty = self.guidance.weight * tf.stop_gradient(states.from_each_word_on())
            of_log_p += penalty
            direct = self.guidance.weight * tf.reduce_sum(states.values * weight)
            tokens = _is_token(sampled) * weight
            charged, earned = Mean.of(penalty, tokens), tf.reduce_sum(tf.abs(advantage) * tokens)
            means |= {
                "state_loss": Mean.of(states.values, states.present * weight),
                "state_penalty": charged,
                "state_share": Mean(charged.total, charged.total + earned),
            }
        total = direct + weighted_log_likelihood(
            decoder, outputs, keep, sampled, of_log_p * weight, rollout.adjust, words.logits
        )
        return {"loss": Mean(total, means["reward"].count), **means}


class Transformation(Objective):
    """The mean over images of L_0. Only a student's state transformation network affects it."""

    logged = ("loss",)

    def __init__(self, teacher: Decoder) -> None:
        check_teacher(teacher)
        self.teacher = teacher

    def __call__(self, decoder: Decoder, batch: Batch, noise: Noise) -> dict[str, Mean]:
        losses = squared_distance(decoder.initial_hidden(batch), teacher_state(self.teacher, batch))
        return {"loss": Mean.of(losses[:, 0], batch["weight"])}


def _is_token(words: tf.Tensor) -> tf.Tensor:
    """Returns 1 up to and including a row's EOS, and 0 after it."""
    return tf.cast(words != PAD, tf.float32)


def _count_words(words: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast((words != PAD) & (words != EOS), tf.float32), axis=0)


def _add_row(tensor: tf.Tensor, value: float) -> tf.Tensor:
    return tf.concat([tensor, tf.zeros_like(tensor[:, :, :1]) + value], axis=2)
