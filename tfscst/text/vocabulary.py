"""The words that a model can read and write, and their ids."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, takewhile

from tfscst.support.errors import InputError
from tfscst.support.terminal import log
from tfscst.text.characters import join_characters
from tfscst.text.style import NO_STYLE, CaptionStyle
from tfscst.text.tokenizer import GraphText, SpecialTokens
from tfscst.text.treebank import tokenize

PAD, BOS, EOS, UNKNOWN = range(4)
FIRST_WORD = 4
WORD_TOKENS = SpecialTokens(PAD, BOS, EOS, UNKNOWN, banned=(PAD, BOS, UNKNOWN))
_SPECIAL_NAMES = ("<pad>", "<bos>", "<eos>", "<unk>")
_LEAST_COVERAGE = 0.8


class Vocabulary:
    """A `Tokenizer` whose tokens are the scorer's lower-case words.

    Args:
        words: they get the ids from 4 up, after padding, BOS, EOS and the unknown token. The
            vocabulary's length includes those four.
        spellings: how to write the words that are not simply lower case, such as `iPhone`.
    """

    special_tokens = WORD_TOKENS

    def __init__(self, words: Sequence[str], spellings: Mapping[str, str] | None = None) -> None:
        self.words, self._spellings = tuple(words), dict(spellings or {})
        self._ids_of_chunks: dict[str, list[int]] = {}
        self.ids = {word: index for index, word in enumerate(words, start=FIRST_WORD)}
        self._tokens = (*_SPECIAL_NAMES, *words)

    @classmethod
    def from_counts(cls, counts: Counter[str], min_count: int = 5) -> "Vocabulary":
        """Returns a vocabulary of the words seen at least `min_count` times.

        The threshold is lowered if those words cover under 80% of the text, as in small datasets.
        """
        # Captions from other tools may hold `<unk>`, which a decoder must not learn to write.
        counts = Counter({word: counts[word] for word in counts.keys() - set(_SPECIAL_NAMES)})
        if not counts:
            raise InputError("The training captions hold no words. Check the annotation file.")
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        needed = _LEAST_COVERAGE * counts.total()
        covered = list(accumulate(counts[word] for word in ranked))
        rarest_needed = ranked[bisect_left(covered, needed)]
        if counts[rarest_needed] < min_count:
            log.warning(
                f"Words seen {min_count} times cover under {_LEAST_COVERAGE:.0%} of the captions, "
                f"so the threshold is lowered to {counts[rarest_needed]}."
            )
            min_count = counts[rarest_needed]
        return cls([word for word in ranked if counts[word] >= min_count])

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def token_bytes(self) -> list[bytes]:
        words = (f" {word}".encode(errors="replace") for word in self.words)
        return [b""] * FIRST_WORD + [*words]

    def encode(self, caption: str) -> list[int]:
        """Returns the ids of a caption's words, with the unknown token for those it lacks."""
        ids = []
        for chunk in caption.split():
            # A corpus has few distinct chunks, so each is tokenized only once.
            if chunk not in self._ids_of_chunks:
                self._ids_of_chunks[chunk] = [
                    self.ids.get(word, UNKNOWN) for word in tokenize(chunk)
                ]
            ids += self._ids_of_chunks[chunk]
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the caption up to its first EOS or padding."""
        return join_characters(" ".join(self.scorer_words(ids)))

    def scorer_words(self, ids: Iterable[int]) -> list[str]:
        """Returns the caption's words, which are its tokens."""
        before_end = takewhile(lambda token: token not in (EOS, PAD), ids)
        return [self._tokens[token] for token in before_end]

    def graph_text(self, style: CaptionStyle = NO_STYLE) -> GraphText:
        """Returns a decoder of ids that runs inside a TensorFlow graph."""
        from tfscst.text.graph_text import WordGraphText  # the rest needs no TensorFlow

        return WordGraphText([""] * FIRST_WORD + [*self.words], self._spellings, style)
