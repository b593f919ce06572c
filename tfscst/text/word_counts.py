"""How often the training captions use each word, and how they usually write it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from tfscst.text.characters import split_words
from tfscst.text.treebank import tokenize


class WordCounts:
    """Counts what lies between spaces, so that each distinct chunk is tokenized only once."""

    def __init__(self, captions: Iterable[Sequence[str]]) -> None:
        """Takes each image's captions."""
        texts = list(chain.from_iterable(captions))
        self._chunks = Counter(chain.from_iterable(map(str.split, texts)))
        self._starts = Counter(chunk for text in texts for chunk in text.split(maxsplit=1)[:1])

    @property
    def words(self) -> Counter[str]:
        return _split(self._chunks, tokenize)

    def usual_spellings(self, words: Sequence[str]) -> dict[str, str]:
        """Returns the commonest spelling of each of `words` that is not simply lower case.

        A caption's first word counts only if it occurs nowhere else, and not for its first capital.
        """
        first = _split(self._starts, lambda chunk: split_words(chunk)[:1])
        later = _split(self._chunks, split_words) - first
        at_starts = {word: it for word, it in _commonest(first).items() if it[1:] != word[1:]}
        found = at_starts | _commonest(later)
        return {word: found[word] for word in words if found.get(word, word) != word}


def _split(chunks: Counter[str], split: Callable[[str], list[str]]) -> Counter[str]:
    parts = Counter[str]()
    for chunk, count in chunks.items():
        for part in split(chunk):
            parts[part] += count
    return parts


def _commonest(chunks: Counter[str]) -> dict[str, str]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for chunk, count in chunks.items():
        for word in tokenize(chunk):
            start = chunk.lower().find(word)
            written = chunk[start : start + len(word)]
            counts[word][written if written.lower() == word else word] += count
    # A tie goes to the spelling with the later capitals, or none.
    return {word: max(seen, key=lambda it: (seen[it], it)) for word, seen in counts.items()}
