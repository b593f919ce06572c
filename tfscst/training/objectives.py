"""The two losses. Each rolls captions out, then weights the log probabilities of their words.

Tensors of words are [positions, images, rows].
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import tensorflow as tf

from tfscst.data.vocabulary import EOS, PAD, UNKNOWN
from tfscst.decoding.loop import decode, without_banned
from tfscst.decoding.replay import replay
from tfscst.decoding.sampling import FREE, GREEDY, Rollout
from tfscst.models.decoder import Decoder
from tfscst.training.noise import Noise, Purpose

Batch = Mapping[str, tf.Tensor]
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

    Attributes:
        feedback: a variable, the chance of feeding back the model's own word. It starts at 0.
    """

    logged = ("loss", "length")

    def __init__(
        self,
        max_length: int = 20,
        captions_per_image: int = 5,
        feed: Literal["sample", "greedy"] = "sample",
    ) -> None:
        self.max_length, self.captions_per_image, self.feed = max_length, captions_per_image, feed
        self.feedback = tf.Variable(0.0, trainable=False)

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
            embedded=decoder.embed(targets),
            lengths=lengths,
        )
        image, state = decoder.begin(batch)
        fed, trace = decode(decoder, image, state, rollout, traced_rows=rows)

        outputs, _ = replay(decoder, image, state, fed.ids, trace)
        log_p = _log_probability(decoder.logits(outputs, keep), targets)
        weight = batch["weight"][:, None]
        return {
            "loss": Mean.of(-log_p, present * weight),
            "length": Mean.of(_count_words(targets), present[0] * weight),
        }


class SelfCritical(Objective):
    """The mean over samples of -(r(sample) - r(greedy caption)) Σ_t log p(w_t).

    Dividing by the number of sampled words instead would bias the gradient.

    Args:
        reward: such as `CiderD`.
        max_length: a caption that is cut off here has no EOS.
        samples: captions sampled for each image.
        temperature: divides the logits that are sampled from and differentiated.
    """

    logged = ("loss", "reward", "baseline_reward", "advantage", "length")

    def __init__(
        self, reward: Reward, max_length: int = 20, samples: int = 5, temperature: float = 1.0
    ) -> None:
        self.reward, self.max_length = reward, max_length
        self.samples, self.temperature = samples, temperature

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
        )
        image, state = decoder.begin(batch)
        words, trace = decode(decoder, image, state, rollout, traced_rows=samples)
        sampled = words.ids[:, :, :samples]

        rewards = tf.stop_gradient(self.reward(tf.transpose(words.ids, [1, 2, 0]), batch))
        reward, baseline = rewards[:, :samples], rewards[:, samples:]
        advantage = reward - baseline

        outputs, _ = replay(decoder, image, state, sampled, trace)
        logits = without_banned(decoder.logits(outputs, keep) / self.temperature)
        log_p = tf.reduce_sum(_log_probability(logits, sampled) * _is_token(sampled), axis=0)
        weight = batch["weight"][:, None]
        return {
            "loss": Mean.of(-advantage * log_p, weight),
            "reward": Mean.of(reward, weight),
            "baseline_reward": Mean.of(baseline, weight),
            "advantage": Mean.of(advantage, weight),
            "length": Mean.of(_count_words(sampled), weight),
        }


def _log_probability(logits: tf.Tensor, words: tf.Tensor) -> tf.Tensor:
    chosen = tf.equal(tf.range(logits.shape[-1]), words[..., None])
    return tf.reduce_sum(tf.where(chosen, logits, 0.0), axis=-1) - tf.reduce_logsumexp(logits, -1)


def _is_token(words: tf.Tensor) -> tf.Tensor:
    """Returns 1 up to and including a row's EOS, and 0 after it."""
    return tf.cast(words != PAD, tf.float32)


def _count_words(words: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast((words != PAD) & (words != EOS), tf.float32), axis=0)


def _add_row(tensor: tf.Tensor, value: float) -> tf.Tensor:
    return tf.concat([tensor, tf.zeros_like(tensor[:, :, :1]) + value], axis=2)
