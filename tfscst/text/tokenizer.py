"""What a tokenizer offers, whether its tokens are whole words or subwords."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    import tensorflow as tf

FULL_STOPS = ".!。．！।۔։።"


class CaptionStyle(NamedTuple):
    """How most training captions begin and end, which scores and rewards do not see."""

    capitalized: bool = False
    ending: str = ""
    """Their commonest full stop, of any script, or nothing."""

    @classmethod
    def of(cls, captions: Iterable[str]) -> "CaptionStyle":
        texts = [caption.strip() for caption in captions]
        num_capitalized = sum(text[:1].isupper() for text in texts)
        stops = Counter(text[-1] for text in texts if text.endswith(tuple(FULL_STOPS)))
        ending = max(FULL_STOPS, key=stops.__getitem__) if stops.total() > len(texts) / 2 else ""
        return cls(capitalized=num_capitalized > len(texts) / 2, ending=ending)


NO_STYLE = CaptionStyle()


@dataclass(frozen=True)
class SpecialTokens:
    """The ids that structure a caption. They need not differ, because masks mark its end."""

    pad: int
    """Fills the positions after a caption's end."""
    bos: int
    """Is read before a caption's first token."""
    eos: int
    """Ends a caption."""
    unknown: int
    """Stands for text that has no token."""
    banned: Sequence[int]
    """The ids that sampling and search never choose."""


class GraphText(Protocol):
    """Maps ids [..., positions] to strings [...] in TensorFlow ops, so that exports can hold it."""

    def as_scored(self, ids: "tf.Tensor") -> "tf.Tensor":
        """Returns what `Tokenizer.decode` does."""

    def for_people(self, ids: "tf.Tensor") -> "tf.Tensor":
        """Returns the captions as people would write them, with capitals."""


class Tokenizer(Protocol):
    """Turns captions into the ids that a decoder reads and writes, and back."""

    special_tokens: SpecialTokens
    tokens_are_words: bool
    """Whether the ids are those of the scorer's words, which rewards compare."""

    def __len__(self) -> int:
        """Returns the vocabulary size, which includes the special tokens."""

    @property
    def token_bytes(self) -> Sequence[bytes]:
        """The UTF-8 of each id, after a space if it starts a word. Special tokens have none."""

    def encode(self, caption: str) -> Sequence[int]:
        """Returns a caption's ids, without BOS and EOS."""

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the text of the ids before the first EOS or padding."""

    def scorer_words(self, ids: Iterable[int]) -> list[str]:
        """Returns that text as the lower-case words that scores and rewards count."""

    def graph_text(self, style: CaptionStyle = NO_STYLE) -> GraphText:
        """Returns a decoder of ids that runs inside a TensorFlow graph."""
