"""How often the training captions use each word, and how they usually write it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from tfscst.text.characters import split_words
from tfscst.text.treebank import tokenize


class WordCounts:
    """Counts the words of a corpus of captions, and the ways in which they are capitalized.

    It counts chunks, the pieces between spaces, so that each distinct chunk is tokenized once.
    """

    def __init__(self, captions: Iterable[Sequence[str]]) -> None:
        """Counts `captions`, which holds a sequence of captions for each image."""
        texts = list(chain.from_iterable(captions))
        self._chunks = Counter(chain.from_iterable(map(str.split, texts)))
        self._first_chunks = Counter(
            chunk for text in texts for chunk in text.split(maxsplit=1)[:1]
        )

    @property
    def words(self) -> Counter[str]:
        """The number of times that each token occurs."""
        return _count_parts(self._chunks, tokenize)

    def usual_spellings(self, words: Sequence[str]) -> dict[str, str]:
        """Returns the commonest spelling of each of `words`, unless that is plain lower case.

        A capital at the start of a caption says nothing about a word. So the first word of a
        caption counts only if it occurs nowhere else, and has a capital after its first letter.
        """
        first = _count_parts(self._first_chunks, lambda chunk: split_words(chunk)[:1])
        later = _count_parts(self._chunks, split_words) - first
        at_starts = {
            word: spelling
            for word, spelling in _commonest_spellings(first).items()
            if spelling[1:] != word[1:]
        }
        spellings = at_starts | _commonest_spellings(later)
        return {word: spellings[word] for word in words if spellings.get(word, word) != word}


def _count_parts(chunks: Counter[str], split: Callable[[str], list[str]]) -> Counter[str]:
    """Splits each chunk with `split`, and returns how often each part occurs."""
    parts = Counter[str]()
    for chunk, count in chunks.items():
        for part in split(chunk):
            parts[part] += count
    return parts


def _commonest_spellings(chunks: Counter[str]) -> dict[str, str]:
    """Returns the commonest spelling of each token in the chunks."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for chunk, count in chunks.items():
        for word in tokenize(chunk):
            start = chunk.lower().find(word)
            written = chunk[start : start + len(word)]
            counts[word][written if written.lower() == word else word] += count
    # A tie goes to the spelling with the later capitals, or none.
    return {
        word: max(seen, key=lambda spelling: (seen[spelling], spelling))
        for word, seen in counts.items()
    }
