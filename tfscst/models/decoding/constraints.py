"""Rules that a caption must obey, as a logit processor for searching and sampling alike."""

import numpy as np
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.models.decoding.processors import LogitProcessor
from tfscst.models.decoding.spelling import Spelling
from tfscst.models.tensors import IMPOSSIBLE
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
        self._spelling = Spelling(tokenizer.token_bytes)
        texts = [piece.decode(errors="surrogateescape").lower() for piece in tokenizer.token_bytes]
        first_ids: dict[str, int] = {}
        self._caseless = np.array(
            [first_ids.setdefault(text, token) for token, text in enumerate(texts)], np.int32
        )
        self._is_eos = np.arange(len(texts)) == tokenizer.special_tokens.eos
        self._is_space = np.array([text.isspace() for text in texts])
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
        """Bans each token that would complete a sequence of n units that has occurred before.

        A unit is a token, with the others that spell its characters and any space before it.
        """
        after_space = tf.pad(tf.gather(self._is_space, ids[..., :-1]), [[0, 0], [0, 0], [1, 0]])
        starts_unit = ~(tf.gather(self._spelling.continues, ids) | after_space)
        ends_unit = ~tf.pad(~starts_unit[..., 1:], [[0, 0], [0, 0], [0, 1]])
        units = tf.cumsum(tf.cast(starts_unit, tf.int32), -1)
        ids, places = tf.gather(self._caseless, ids), tf.range(self._max_length)
        # The sequence that ends at place p is about to recur if each earlier place q in it has
        # the token that is as far before `position`. These tensors are [images, rows, p, q].
        last, earlier, n = places[:, None], places[None, :], self._options.no_repeat
        is_context = (earlier < last) & (units[..., None, :] > units[..., None] - n)
        aligned = tf.clip_by_value(position - last + earlier, 0, self._max_length - 1)
        differs = tf.not_equal(ids[..., None, :], tf.gather(ids, aligned, axis=2))
        follows = ends_unit & (units >= n) & (places < position)
        follows &= ~tf.reduce_any(is_context & differs, -1)
        size, (images, rows, _) = len(self._caseless), tf.unstack(tf.shape(ids))
        starts = tf.reshape(tf.range(images * rows) * size, [images, rows, 1])
        counts = tf.math.unsorted_segment_sum(
            tf.cast(follows, tf.float32), starts + ids, images * rows * size
        )
        return tf.gather(tf.reshape(counts, [images, rows, size]), self._caseless, axis=2) > 0

    def _too_short(self, ids: tf.Tensor) -> tf.Tensor:
        return (self._spelling.word_count(ids) < self._options.min_length) & self._ends

    def _mid_phrase(self, ids: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """Bans an ending after a dangling word, and such a word where the caption is cut off."""
        places = tf.where(self._spelling.letters_at(ids), tf.range(self._max_length), 0)
        last_word = tf.gather(ids, tf.reduce_max(places, -1, keepdims=True), batch_dims=2)
        dangles = tf.gather(self._dangles, last_word)
        is_last = tf.equal(position, self._max_length - 1)
        adds_letters = self._spelling.has_letters | self._spelling.continues
        return (dangles & self._ends) | (is_last & (self._dangles | (dangles & ~adds_letters)))
