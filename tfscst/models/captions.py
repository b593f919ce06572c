"""Batches of captions as tensors, and what a decoder makes of them.

Each image has several rows: its references, its samples or its beam's hypotheses.
"""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfscst.models.randomness import TokenDropout
from tfscst.models.tensors import IMPOSSIBLE, Batch, Nest, batch_major
from tfscst.text.tokenizer import SpecialTokens


class Steps(NamedTuple):
    """What `Decoder.step` gave at every position. Tensors are [positions, images, rows, ...].

    Values past the end of a row's caption are finite, and mean nothing.
    """

    output: Nest
    hidden: tf.Tensor
    attention: Nest = ()
    """Empty if the decoder has no attention."""
    activations: Nest = ()
    """The steps' `Activations`, if the decoder's `Stepper` keeps them for `Decoder.score`."""
    logits: Nest = ()
    """Empty unless the logits were computed while generating."""


class Policy(NamedTuple):
    """Marks the tokens that were sampled, and so come from `sampling_logits`."""

    mask: tf.Tensor
    """1 for each sampled token, and 0 for given ones and padding: [images, rows, positions]."""
    temperature: float


class Captions(NamedTuple):
    """References, samples or search results. Every way of decoding returns this type."""

    ids: tf.Tensor
    """[images, rows, positions], without BOS, and padded after each caption's end."""
    mask: tf.Tensor
    """1.0 for each token up to and including EOS, and 0.0 after it: [images, rows, positions]."""
    log_probability: tf.Tensor | None = None
    """Each caption's summed log probability, [images, rows], if a search found it."""
    dropout: TokenDropout = TokenDropout()
    """The dropout that the captions are generated and scored with."""
    policy: Policy | None = None
    """How the captions were sampled, if they were."""
    trace: Steps | None = None
    """What generating the captions computed, which `Decoder.score` may reuse."""

    @property
    def sampled_mask(self) -> tf.Tensor:
        """`mask`, without the tokens that were given and not sampled."""
        return tf.zeros_like(self.mask) if self.policy is None else self.policy.mask

    @property
    def hidden(self) -> tf.Tensor:
        """The traced states that the tokens were drawn from: [images, rows, positions, size]."""
        assert self.trace is not None
        return batch_major(self.trace.hidden)

    def longest(self) -> tf.Tensor:
        """Returns the number of tokens in the batch's longest caption."""
        return tf.reduce_sum(tf.cast(tf.reduce_any(self.mask > 0, axis=[0, 1]), tf.int32))

    def inputs(self, bos: int) -> tf.Tensor:
        """Returns the id that the decoder reads at each position: BOS, and then the one before."""
        return tf.pad(self.ids[..., :-1], [[0, 0], [0, 0], [1, 0]], constant_values=bos)

    def word_mask(self, eos: int) -> tf.Tensor:
        """Returns `mask` without EOS."""
        return tf.where(tf.equal(self.ids, eos), 0.0, self.mask)

    def cut(self, rows: int | None = None, positions: int | None = None) -> "Captions":
        """Returns the ids and masks of each image's first `rows`, up to so many `positions`."""
        return Captions(self.ids[:, :rows, :positions], self.mask[:, :rows, :positions])


class Scored(NamedTuple):
    """What `Decoder.score` returns. Tensors are [images, rows, positions, ...], with gradients.

    The first three are 0 for padding.
    """

    log_probs: tf.Tensor
    """The log probability of each token, given the image and the tokens before it."""
    entropy: tf.Tensor
    """The entropy, in nats, of each position's distribution."""
    mean_log_probs: tf.Tensor
    """The mean log probability over the vocabulary, which label smoothing needs."""
    hidden: tf.Tensor
    """The state from which each token is predicted."""
    output: Nest
    """What `Decoder.logits` takes at each position."""


def targets_of(batch: Batch, decoder: keras.Model) -> Captions:
    """Returns the captions that a batch gives a `Decoder` to learn, in the decoder's own ids.

    A batch without `targets` gives its `references`, whose rare words become the unknown token.
    """
    tokens = decoder.special_tokens
    ids = tf.cast(batch["targets" if "targets" in batch else "references"], tf.int32)
    mask = batch["target_mask"] if "target_mask" in batch else tf.not_equal(ids, tokens.pad)
    return Captions(tf.where(ids < decoder.words, ids, tokens.unknown), tf.cast(mask, tf.float32))


def mask_through_eos(ids: tf.Tensor, eos: int) -> tf.Tensor:
    """Returns 1.0 up to and including the first EOS of each caption in `ids` [..., positions]."""
    earlier_ends = tf.cumsum(tf.cast(tf.equal(ids, eos), tf.int32), axis=-1, exclusive=True)
    return tf.cast(tf.equal(earlier_ends, 0), tf.float32)


def sampling_logits(
    logits: tf.Tensor, special_tokens: SpecialTokens, temperature: float = 1.0
) -> tf.Tensor:
    """Maps a decoder's logits [..., vocab_size] to those that tokens are chosen by.

    They are divided by the temperature, and the banned tokens become impossible.
    """
    is_banned = np.isin(np.arange(logits.shape[-1]), special_tokens.banned)
    return tf.where(is_banned, IMPOSSIBLE, logits / temperature)
