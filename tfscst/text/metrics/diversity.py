"""How varied a set of captions is."""

from collections.abc import Sequence
from itertools import chain, pairwise

from tfscst.text.treebank import tokenize


def diversity(captions: Sequence[str]) -> dict[str, float]:
    """Returns the shares of the words and word pairs that are distinct, and the count of words."""
    sentences = list(map(tokenize, captions))
    words, pairs = list(chain(*sentences)), list(chain(*map(pairwise, sentences)))
    return {
        "distinct_1": len(set(words)) / max(1, len(words)),
        "distinct_2": len(set(pairs)) / max(1, len(pairs)),
        "vocabulary_used": len(set(words)),
    }
