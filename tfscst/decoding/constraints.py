"""Rules that a caption must obey, as a logit processor for searching and sampling alike."""

import numpy as np
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.decoding.processors import LogitProcessor
from tfscst.models.tensors import IMPOSSIBLE
from tfscst.text.characters import has_characters
from tfscst.text.style import NEVER_LAST
from tfscst.text.tokenizer import Tokenizer


def constraints_for(settings: DecodingSettings, tokenizer: Tokenizer) -> tuple[LogitProcessor, ...]:
    """Returns the processors for `no_repeat`, `min_length` and `finish_phrases`, if any is set."""
    is_constrained = settings.options.changed("no_repeat", "min_length", "finish_phrases")
    return (_Constraints(settings, tokenizer),) if is_constrained else ()


class _Constraints:
    """Each rule maps the ids so far, [images, rows, max_length], to a flag for each next token."""

    def __init__(self, settings: DecodingSettings, tokenizer: Tokenizer) -> None:
        self._options, self._max_length = settings.options, settings.max_length
        pieces = [piece.lower() for piece in tokenizer.token_bytes]
        texts = [piece.decode(errors="replace") for piece in pieces]
        first_ids: dict[bytes, int] = {}
        self._caseless = np.array(
            [first_ids.setdefault(piece, token) for token, piece in enumerate(pieces)], np.int32
        )
        self._is_eos = np.arange(len(pieces)) == tokenizer.special_tokens.eos
        self._is_wordy = np.array([any(map(str.isalnum, text)) for text in texts])
        self._starts_word = self._is_wordy & [
            text.startswith(" ") or has_characters(text) for text in texts
        ]
        self._dangles = np.array([text[:1] == " " and text[1:] in NEVER_LAST for text in texts])
        self._ends = self._is_eos | [text.strip() in (".", "!", "?") for text in texts]

    def __call__(self, logits: tf.Tensor, ids: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        banned = logits < IMPOSSIBLE / 2
        if 0 < self._options.no_repeat < self._max_length:
            banned |= self._repeating(ids, position)
        if self._options.min_length:
            banned |= self._too_short(ids)
        if self._options.finish_phrases:
            banned |= self._mid_phrase(ids, position)
        # Rules may leave no token at all, and then the caption ends.
        is_stuck = tf.reduce_all(banned, axis=-1, keepdims=True)
        return tf.where(banned & ~(is_stuck & self._is_eos), IMPOSSIBLE, logits)

    def _repeating(self, ids: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """Bans each token that has followed the last n - 1 tokens before."""
        ids, places = tf.gather(self._caseless, ids), tf.range(self._max_length)
        context = self._options.no_repeat - 1
        follows = tf.broadcast_to((context <= places) & (places < position), tf.shape(ids))
        for back in range(1, context + 1):
            earlier = tf.pad(ids[..., :-back], [[0, 0], [0, 0], [back, 0]])
            latest = tf.gather(ids, tf.maximum(position - back, 0), axis=2)
            follows &= tf.equal(earlier, latest[..., None])
        size, (images, rows, _) = len(self._caseless), tf.unstack(tf.shape(ids))
        starts = tf.reshape(tf.range(images * rows) * size, [images, rows, 1])
        counts = tf.math.unsorted_segment_sum(
            tf.cast(follows, tf.float32), starts + ids, images * rows * size
        )
        return tf.gather(tf.reshape(counts, [images, rows, size]), self._caseless, axis=2) > 0

    def _too_short(self, ids: tf.Tensor) -> tf.Tensor:
        words = tf.reduce_sum(tf.gather(self._starts_word.astype(np.int32), ids), -1, keepdims=True)
        return (words < self._options.min_length) & self._ends

    def _mid_phrase(self, ids: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """Bans an ending after a dangling word, and such a word where the caption is cut off."""
        places = tf.where(tf.gather(self._is_wordy, ids), tf.range(self._max_length), 0)
        last_word = tf.gather(ids, tf.reduce_max(places, -1, keepdims=True), batch_dims=2)
        dangles = tf.gather(self._dangles, last_word)
        is_last = tf.equal(position, self._max_length - 1)
        return (dangles & self._ends) | (is_last & (self._dangles | (dangles & ~self._is_wordy)))
