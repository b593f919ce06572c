"""The words that a model can read and write, and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile

from tfscst.support.errors import InputError
from tfscst.support.terminal import log
from tfscst.text.characters import join_characters

PAD, BOS, EOS, UNKNOWN = range(4)
FIRST_WORD = 4
NEVER_GENERATED = (PAD, BOS, UNKNOWN)
_SPECIAL_TOKENS = ("<pad>", "<bos>", "<eos>", "<unk>")
_LEAST_COVERAGE = 0.8


class Vocabulary:
    """Maps words to ids from `FIRST_WORD` up. Its length includes the four special tokens."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = tuple(words)
        self.ids = {word: index for index, word in enumerate(words, start=FIRST_WORD)}
        self._tokens = (*_SPECIAL_TOKENS, *words)

    @classmethod
    def from_counts(cls, counts: Counter[str], min_count: int = 5) -> "Vocabulary":
        """Keeps the words seen `min_count` times, or fewer times if the data is too small."""
        if not counts:
            raise InputError("The training captions hold no words. Check the annotation file.")
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        uncovered = _LEAST_COVERAGE * counts.total()
        for word in ranked:
            if (uncovered := uncovered - counts[word]) <= 0:
                break
        if counts[word] < min_count:
            log.warning(
                f"Words seen {min_count} times cover under {_LEAST_COVERAGE:.0%} of the captions, "
                f"so the threshold is lowered to {counts[word]}."
            )
            min_count = counts[word]
        return cls([word for word in ranked if counts[word] >= min_count])

    def __len__(self) -> int:
        return len(self._tokens)

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the caption up to its first EOS or padding."""
        words = takewhile(lambda token: token not in (EOS, PAD), ids)
        return join_characters(" ".join(self._tokens[token] for token in words))
