"""Rules that a caption must obey, as a logit processor for searching and sampling alike."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.models.decoding.loop import LogitProcessor
from tfscst.models.tensors import IMPOSSIBLE
from tfscst.text.characters import Kind, character_kinds
from tfscst.text.metrics.scorer import NEVER_LAST
from tfscst.text.tokenizer import Tokenizer

# In UTF-8, a token has a head that continues an earlier character, a body of whole characters, and
# a tail that begins a character and lacks its end. Any of the three may be empty.
_HEAD = re.compile(rb"[\x80-\xbf]{0,3}")
_TAIL = re.compile(rb"([\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")
_BITS = 6  # of a code point, in each byte after its first


def constraints_for(settings: DecodingSettings, tokenizer: Tokenizer) -> tuple[LogitProcessor, ...]:
    """Returns the processors for `no_repeat`, `min_length` and `finish_phrases`, if any is set."""
    is_constrained = settings.options.changed("no_repeat", "min_length", "finish_phrases")
    return (_Constraints(settings, tokenizer),) if is_constrained else ()


class _Constraints:
    """Each rule maps the ids so far, [images, rows, max_length], to a flag for each next token."""

    def __init__(self, settings: DecodingSettings, tokenizer: Tokenizer) -> None:
        self._options = settings.options
        self._max_length = settings.max_length
        self._spelling = _Spelling(tokenizer.token_bytes)
        texts = [piece.decode(errors="surrogateescape").lower() for piece in tokenizer.token_bytes]
        # Tokens that differ only in case count as one token, which has the first of their ids.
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
        ends_unit = ~_following(~starts_unit)
        units = tf.cumsum(tf.cast(starts_unit, tf.int32), -1)
        ids = tf.gather(self._caseless, ids)
        places = tf.range(self._max_length)
        n = self._options.no_repeat
        # The sequence that ends at place p is about to recur if each earlier place q in it has
        # the token that is as far before `position`. These tensors are [images, rows, p, q].
        last = places[:, None]
        earlier = places[None, :]
        is_context = (earlier < last) & (units[..., None, :] > units[..., None] - n)
        aligned = tf.clip_by_value(position - last + earlier, 0, self._max_length - 1)
        differs = tf.not_equal(ids[..., None, :], tf.gather(ids, aligned, axis=2))
        follows = ends_unit & (units >= n) & (places < position)
        follows &= ~tf.reduce_any(is_context & differs, -1)
        # Count, for each row and each token of the vocabulary, the sequences that it completes.
        size = len(self._caseless)
        images, rows, _ = tf.unstack(tf.shape(ids))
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


class _Spelling:
    """Finds the words in ids [images, rows, max_length], where a character may span several tokens.

    An unfinished character does not count yet.

    Attributes:
        continues: whether each token begins inside a character.
        has_letters: whether each token has a whole letter or digit.
    """

    def __init__(self, token_bytes: Sequence[bytes]) -> None:
        kinds = character_kinds()
        self._kinds = np.trim_zeros(np.array(kinds, np.int32), "b")  # an export holds this table
        heads = np.array([_head(token) for token in token_bytes], np.int32)
        tails = np.array([_tail(token) for token in token_bytes], np.int32)
        bodies = np.array([_body(token, kinds) for token in token_bytes], np.int32)
        self._head_bits, self._head_length = heads.T
        self._tail_bits, self._tail_lacks = tails.T
        self._body_words, self._body_first, self._body_last = bodies.T
        self.continues = self._head_length > 0
        self.has_letters = self._body_words > 0

    def letters_at(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns whether each position has a letter or digit, or begins one."""
        return tf.gather(self.has_letters, ids) | (self._tail_kinds(ids) >= Kind.LETTER)

    def word_count(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns the number of words, [images, rows, 1]."""
        tails = self._tail_kinds(ids)
        alone = tf.gather(self._body_words, ids) + tf.cast(tails >= Kind.LETTER, tf.int32)
        # The text is now a sequence of parts, each token's body and then its tail. A part that
        # starts with a letter adds to a word, if the last part that matters ended in one.
        first = _interleaved(tf.gather(self._body_first, ids), tails)
        last = _interleaved(tf.gather(self._body_last, ids), tails)
        places = tf.range(2 * tf.shape(ids)[-1])
        matters = (places < places[:, None]) & (last[..., None, :] > Kind.OTHER)
        previous = tf.reduce_max(tf.where(matters, places, -1), -1)
        ended_in = tf.gather(last, tf.maximum(previous, 0), batch_dims=2)
        joins = (previous >= 0) & tf.equal(ended_in, Kind.LETTER) & tf.equal(first, Kind.LETTER)
        joined = tf.reduce_sum(tf.cast(joins, tf.int32), -1, keepdims=True)
        return tf.reduce_sum(alone, -1, keepdims=True) - joined

    def _tail_kinds(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns the kind of the character that each token's tail and the next heads spell."""
        code = tf.gather(self._tail_bits, ids)
        lacks = tf.gather(self._tail_lacks, ids)
        is_open = lacks > 0
        is_spelt = tf.zeros_like(is_open)
        bits = tf.gather(self._head_bits, ids)
        length = tf.gather(self._head_length, ids)
        for _ in range(3):  # a character has at most three more bytes
            bits = _following(bits)
            length = _following(length)
            is_open &= length > 0
            code = tf.where(is_open, tf.bitwise.left_shift(code, _BITS * length) + bits, code)
            lacks -= length
            is_spelt |= is_open & tf.equal(lacks, 0)
            is_open &= lacks > 0
        return tf.gather(self._kinds, tf.where(is_spelt & (code < len(self._kinds)), code, 0))


def _head(token: bytes) -> tuple[int, int]:
    """Returns the bits of a code point that a token's head holds, and the head's length."""
    head = _HEAD.findall(token)[0]
    return _appended(0, head), len(head)


def _tail(token: bytes) -> tuple[int, int]:
    """Returns the bits of a code point that a token's tail holds, and how many bytes it lacks."""
    match = _TAIL.search(token)
    if not match:
        return 0, 0
    tail = match[0]
    length = 2 if tail[0] < 0xE0 else 3 if tail[0] < 0xF0 else 4
    return _appended(tail[0] & (0x7F >> length), tail[1:]), length - len(tail)


def _appended(bits: int, continuation: bytes) -> int:
    for byte in continuation:
        bits = (bits << _BITS) | (byte & 0x3F)
    return bits


def _body(token: bytes, kinds: bytearray) -> tuple[int, int, int]:
    """Returns the words in a token's body, and the first and last kinds there that matter."""
    found = [kinds[ord(character)] for character in token.decode(errors="ignore")]
    found = [kind for kind in found if kind != Kind.OTHER] or [Kind.OTHER]
    letters = sum(kind >= Kind.LETTER for kind in found)
    joins = sum(before == kind == Kind.LETTER for before, kind in pairwise(found))
    return letters - joins, found[0], found[-1]


def _following(values: tf.Tensor) -> tf.Tensor:
    """Returns the next position's value at each position, and 0 at the last."""
    return tf.pad(values[..., 1:], [[0, 0], [0, 0], [0, 1]])


def _interleaved(even: tf.Tensor, odd: tf.Tensor) -> tf.Tensor:
    images, rows, _ = tf.unstack(tf.shape(even))
    return tf.reshape(tf.stack([even, odd], -1), [images, rows, -1])
