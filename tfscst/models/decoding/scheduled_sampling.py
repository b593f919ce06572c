"""Scheduled sampling (Bengio et al. 2015): the decoder reads some of its own tokens in XE."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfscst.models.captions import Captions, sampling_logits
from tfscst.models.decoder import Decoder
from tfscst.models.decoding.loop import Choice, Strategy, decode, with_token
from tfscst.models.decoding.rollout import Sampler
from tfscst.models.stepper import EncodedImage, Stepper
from tfscst.models.tensors import Nest, at_position, shape_of, time_major
from tfscst.support.private_api import switch_case


def feed_back(
    decoder: Decoder, image: EncodedImage, targets: Captions, is_own: tf.Tensor, sampler: Sampler
) -> Captions:
    """Returns `targets`, with the decoder's own choice in place of some of their tokens.

    Args:
        is_own: where the decoder chooses, given all that it has read: [images, rows, positions].
    """
    stepper = decoder.make_stepper(image)
    # A caption's last token is never read, so there is no need to choose it.
    is_read = tf.pad(targets.mask[..., 1:], [[0, 0], [0, 0], [0, 1]]) > 0
    strategy = _Feedback(stepper, targets, is_own & is_read, sampler)
    search, steps = decode(stepper, strategy, strategy.rows if stepper.keeps_activations else 0)
    return targets._replace(ids=search.ids, trace=steps)


class _FeedbackState(NamedTuple):
    ids: tf.Tensor
    unfinished: tf.Tensor


class _Feedback(Strategy):
    """Reads the targets, and computes logits only at positions where some row chooses."""

    def __init__(
        self, stepper: Stepper, targets: Captions, is_own: tf.Tensor, sampler: Sampler
    ) -> None:
        _, self.rows, self.max_length = targets.ids.shape
        self.dropout = targets.dropout
        self._targets = targets.ids
        self._sampler = sampler
        self._is_own = time_major(is_own)
        self._reads_own = tf.pad(self._is_own[:-1], [[1, 0], [0, 0], [0, 0]])
        self._embedded = stepper.embed(time_major(targets.inputs(stepper.special_tokens.bos)))
        # If `score` cannot reuse this loop's steps, a row stops at its last choice.
        needed = targets.mask if stepper.keeps_activations else tf.cast(is_own, tf.float32)
        positions = tf.range(1, self.max_length + 1)
        self._lengths = tf.reduce_max(tf.where(needed > 0, positions, 0), axis=-1)

    def begin(self, stepper: Stepper, images: tf.Tensor | int) -> _FeedbackState:
        return _FeedbackState(self._targets, self._lengths > 0)

    def choose(
        self,
        stepper: Stepper,
        position: tf.Tensor,
        state: Nest,
        output: Nest,
        search: _FeedbackState,
    ) -> Choice:
        is_own = at_position(self._is_own, position)

        def own_tokens() -> tf.Tensor:
            logits = stepper.logits(output, self.dropout.output_mask_at(position), is_own)
            return self._sampler(sampling_logits(logits, stepper.special_tokens), position)

        padding = tf.fill(shape_of(is_own), stepper.special_tokens.pad)
        own = tf.where(is_own, _if_any(is_own, own_tokens, padding), padding)
        ids = tf.where(is_own[..., None], with_token(search.ids, position, own), search.ids)
        return Choice(own, state, _FeedbackState(ids, position + 1 < self._lengths))

    def embed(self, stepper: Stepper, position: tf.Tensor | int, token_ids: tf.Tensor) -> Nest:
        """Embeds only the decoder's own tokens. The targets were embedded before the loop."""
        is_own, targets = at_position((self._reads_own, self._embedded), position)
        return _if_any(
            is_own, lambda: tf.where(is_own[..., None], stepper.embed(token_ids), targets), targets
        )


def _if_any(flags: tf.Tensor, compute: Callable[[], tf.Tensor], otherwise: tf.Tensor) -> tf.Tensor:
    """Returns `compute()` if any flag is set. If none is, it computes nothing."""
    return switch_case(tf.cast(tf.reduce_any(flags), tf.int32), [lambda: otherwise, compute])
