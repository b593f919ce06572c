"""Turns token ids into text with TensorFlow ops, so that an export writes what `caption` does."""

from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf

from tfscst.text.characters import JOINS, has_characters
from tfscst.text.tokenizer import FULL_STOPS, CaptionStyle
from tfscst.text.treebank import BRACKETS

# These undo the tokenizer's splits. RE2's `\b` knows only ASCII, so spaces mark a word's end.
_JOIN_CLITIC = (r"(?i) ('s|'m|'d|'re|'ve|'ll|n't)( |$)", r"\1\2")
_REJOINED = (
    _JOIN_CLITIC,
    _JOIN_CLITIC,  # a second time, for "should n't 've"
    (r"(?i)(^| )(gon|wan) (na)( |$)", r"\1\2\3\4"),
    (r"(?i)(^| )(got) (ta)( |$)", r"\1\2\3\4"),
    (r"(?i)(^| )(lem|gim) (me)( |$)", r"\1\2\3\4"),
    (r"([(\[{$#]) ", r"\1"),
    (r" ([)\]}%])", r"\1"),
)


class WordGraphText:
    """The `GraphText` of a word vocabulary. Each method maps ids [..., positions] to strings [...].

    Args:
        tokens: the word of each id, which is empty for the special tokens.
        spellings: how to write the words that are not simply lower case.
        style: gives the full stop. Words have no case of their own, so they always get a capital.
    """

    def __init__(
        self, tokens: Sequence[str], spellings: Mapping[str, str], style: CaptionStyle
    ) -> None:
        written = {token: bracket for bracket, token in BRACKETS.items()} | dict(spellings)
        self._tokens = list(tokens)
        self._spelled = [written.get(word, word) for word in tokens]
        # A word with capitals of its own, such as iPhone, keeps them at a caption's start.
        self._leading = [
            word[0].title() + word[1:] if word.islower() else word for word in self._spelled
        ]
        self._joins = JOINS if any(map(has_characters, tokens)) else ()
        self._closing = _add_full_stop(style)

    def as_scored(self, ids: tf.Tensor) -> tf.Tensor:
        return _join(tf.gather(self._tokens, ids), self._joins)

    def for_people(self, ids: tf.Tensor) -> tf.Tensor:
        first = tf.gather(self._leading, ids[..., :1])
        rest = tf.gather(self._spelled, ids[..., 1:])
        return _join(tf.concat([first, rest], axis=-1), (*_REJOINED, *self._joins, *self._closing))


class ByteGraphText:
    """The `GraphText` of subwords, which hold their own spaces, capitals and punctuation.

    Args:
        pieces: the bytes of each id, which are empty for the special tokens.
        spaces: the pattern of what becomes one space.
    """

    def __init__(self, pieces: Sequence[bytes], spaces: str, style: CaptionStyle) -> None:
        self._pieces = tf.constant(pieces)
        self._spaces = spaces
        self._style = style

    def as_scored(self, ids: tf.Tensor) -> tf.Tensor:
        joined = tf.strings.reduce_join(tf.gather(self._pieces, ids), axis=-1)
        text = tf.strings.unicode_transcode(joined, "UTF-8", "UTF-8", errors="ignore")
        return tf.strings.strip(tf.strings.regex_replace(text, self._spaces, " "))

    def for_people(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns the text with the training captions' capital and full stop.

        Rewards ignore case and punctuation, so policy gradient lets the model's own drift.
        """
        text = self.as_scored(ids)
        if self._style.capitalized:
            first = tf.strings.substr(text, 0, 1, unit="UTF8_CHAR")
            rest = tf.strings.regex_replace(text, "^.", "", replace_global=False)
            is_plain = tf.strings.regex_full_match(text, r"\p{Ll}+([^\pL].*)?")  # unlike iPhone
            text = tf.where(is_plain, tf.strings.upper(first, "utf-8") + rest, text)
        return _replaced(text, _add_full_stop(self._style))


def _add_full_stop(style: CaptionStyle) -> list[tuple[str, str]]:
    """Returns the replacement that adds a full stop where there is none, as after `U.S.`."""
    return [(rf"([^?{FULL_STOPS}])$", rf"\1{style.ending}")] if style.ending else []


def _join(words: tf.Tensor, replacements: Iterable[tuple[str, str]]) -> tf.Tensor:
    text = tf.strings.strip(tf.strings.reduce_join(words, axis=-1, separator=" "))
    return _replaced(text, replacements)


def _replaced(text: tf.Tensor, replacements: Iterable[tuple[str, str]]) -> tf.Tensor:
    for pattern, replacement in replacements:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text
