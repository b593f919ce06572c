"""SmolVLM's tokenizer: byte-level subwords, which keep case and punctuation."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import tokenizers

from tfscst.text.tokenizer import NO_STYLE, CaptionStyle, GraphText, SpecialTokens
from tfscst.text.treebank import tokenize

# What becomes one space in a written caption. Python and TensorFlow read this pattern alike.
_SPACES = r"[ \t\n\r\f\v]+"
# SmolVLM's chat template, for one photo that is not split into tiles.
_BEFORE_IMAGE = "<|im_start|>User:<fake_token_around_image><global-img>"
_AFTER_IMAGE = "<fake_token_around_image>"
_END = "<end_of_utterance>"
_BEFORE_ANSWER = "\nAssistant:"
_PAD = "<|im_end|>"
_UNKNOWN = "<|endoftext|>"
# Datasets such as Flickr8k write "a dog ." for "a dog.", which the model would have to learn.
_SPACE_BEFORE_STOP = re.compile(r" (?=[,.]( |$))")


class Prompt(NamedTuple):
    """The ids that the model reads around an image's vectors, up to the tokenizer's `bos`."""

    before_image: list[int]
    after_image: list[int]


class SubwordTokenizer:
    """A `Tokenizer` that reads a `tokenizer.json`. Its `bos` is the template's last token.

    Args:
        vocab_size: the model's number of ids, of which the last few may have no token.

    Attributes:
        vocabulary: the id of each token that stands for text.
    """

    tokens_are_words = False

    def __init__(self, path: Path, vocab_size: int) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(path).compile()
        self._vocab_size = vocab_size
        added = {token.content: index for index, token in self._tokenizer.added_tokens.items()}
        tokens = self._tokenizer.get_vocab().items()
        self.vocabulary = {token: index for token, index in tokens if token not in added}
        banned = set(range(vocab_size)) - {*self.vocabulary.values(), added[_END]}
        self.special_tokens = SpecialTokens(
            pad=added[_PAD],
            bos=self._ids(_BEFORE_ANSWER)[-1],
            eos=added[_END],
            unknown=added[_UNKNOWN],
            banned=tuple(sorted(banned)),
        )

    def __len__(self) -> int:
        return self._vocab_size

    def prompt(self, instruction: str) -> Prompt:
        """Returns the chat that asks for a caption with this instruction."""
        ending = self._ids(_END + _BEFORE_ANSWER)[:-1]
        after_image = self._ids(_AFTER_IMAGE) + self._ids(instruction, is_plain_text=True) + ending
        return Prompt(self._ids(_BEFORE_IMAGE), after_image)

    def encode(self, caption: str) -> list[int]:
        """Returns the ids of a caption as the chat's answer, which begins with a space."""
        text = " ".join(unicodedata.normalize("NFC", caption).split())
        return self._ids(" " + _SPACE_BEFORE_STOP.sub("", text), is_plain_text=True)

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the caption as one line. Bytes that form no whole character are left out."""
        ends = (self.special_tokens.eos, self.special_tokens.pad)
        before_end = takewhile(lambda token: token not in ends, ids)
        pieces = (self.token_bytes[token] for token in before_end)
        return re.sub(_SPACES, " ", b"".join(pieces).decode(errors="ignore")).strip(" ")

    def scorer_words(self, ids: Iterable[int]) -> list[str]:
        return tokenize(self.decode(ids))

    def graph_text(self, style: CaptionStyle = NO_STYLE) -> GraphText:
        from tfscst.text.graph_text import ByteGraphText  # the rest needs no TensorFlow

        return ByteGraphText(self.token_bytes, _SPACES, style)

    def _ids(self, text: str, is_plain_text: bool = False) -> list[int]:
        """Encodes text. With `is_plain_text`, a name such as `<image>` is not a special token."""
        return self._tokenizer.encode(
            text, add_special_tokens=False, encode_special_tokens=is_plain_text
        ).ids

    @cached_property
    def token_bytes(self) -> list[bytes]:
        """The bytes that each id stands for. Special tokens have none."""
        byte_of = {character: byte for byte, character in byte_alphabet().items()}
        table = [b""] * self._vocab_size
        for token, index in self.vocabulary.items():
            if index < self._vocab_size:
                table[index] = bytes(byte_of[character] for character in token)
        return table


def byte_alphabet() -> dict[int, str]:
    """Returns the character that stands for each byte in a token, as in GPT-2.

    A byte that is a visible Latin-1 character stands for itself. The others count up from U+0100.
    """
    hidden = [byte for byte in range(256) if chr(byte) == " " or not chr(byte).isprintable()]
    shifted = {byte: chr(256 + place) for place, byte in enumerate(hidden)}
    return {byte: shifted.get(byte, chr(byte)) for byte in range(256)}
