"""One image's ROUGE-L (Lin 2004), as pycocoevalcap computes it."""

from collections.abc import Iterator, Sequence

from tfscst.text.metrics.ngrams import Sentence

BETA = 1.2
_EMPTY = ("",)  # pycocoevalcap takes an empty sentence for one empty word


def rouge_l(caption: Sentence, references: Sequence[Sentence]) -> float:
    """Returns the F-measure of the best precision and the best recall over the references."""
    caption, references = caption or _EMPTY, [reference or _EMPTY for reference in references]
    common = list(_longest_common_subsequences(caption, references))
    precision = max(common) / len(caption)
    recall = max(size / len(reference) for size, reference in zip(common, references, strict=True))
    if not precision:
        return 0.0
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _longest_common_subsequences(
    caption: Sentence, references: Sequence[Sentence]
) -> Iterator[int]:
    """Yields that subsequence's length for each reference, by bit-parallel dynamic programming.

    An integer holds a whole row of the usual table. Its bit i is 0 where the row rises by one at
    the caption's word i.
    """
    places: dict[str, int] = {}
    for place, word in enumerate(caption):
        places[word] = places.get(word, 0) | 1 << place
    all_places = (1 << len(caption)) - 1
    for reference in references:
        row = all_places
        for word_places in filter(None, map(places.get, reference)):
            matches = row & word_places
            row = (row + matches) | (row - matches)
        yield len(caption) - (row & all_places).bit_count()
