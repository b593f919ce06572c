"""How the training captions usually write each word, which the tokenizer lower-cases."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

from tfscst.data.characters import split_words
from tfscst.data.tokenizer import tokenize


def usual_spellings(captions: Iterable[str], words: Sequence[str]) -> dict[str, str]:
    """Returns the commonest spelling of each of `words` that is not simply lower case.

    A caption's first word counts only if it occurs nowhere else, and not for its first capital.
    """
    starts: list[str] = []

    def after_the_first(caption: str) -> list[str]:
        chunks = split_words(caption)
        starts.extend(chunks[:1])
        return chunks[1:]

    later = Counter(chain.from_iterable(map(after_the_first, captions)))
    first = Counter(starts)
    at_starts = {
        word: spelling for word, spelling in _commonest(first).items() if spelling[1:] != word[1:]
    }
    found = at_starts | _commonest(later)
    return {word: found[word] for word in words if found.get(word, word) != word}


def _commonest(chunks: Counter[str]) -> dict[str, str]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for chunk, count in chunks.items():
        for word in tokenize(chunk):
            start = chunk.lower().find(word)
            written = chunk[start : start + len(word)]
            counts[word][written if written.lower() == word else word] += count
    # A tie goes to the spelling with the later capitals, or none.
    return {word: max(seen, key=lambda it: (seen[it], it)) for word, seen in counts.items()}
