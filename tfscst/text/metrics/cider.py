"""Each image's CIDEr-D (Vedantam et al. 2015), which pycocoevalcap reports as CIDEr."""

from collections.abc import Sequence

import numpy as np

from tfscst.text.metrics.ngrams import ORDERS, Counts, Overlap, ReferenceNgrams

_SIGMA = 6.0


class Cider:
    """Weights n-grams by their rarity among the images of `references`."""

    def __init__(self, references: ReferenceNgrams) -> None:
        self._references = references
        # The last entry is for every n-gram that no reference has, which counts as seen once.
        self._idfs = [
            np.log(references.images / np.append(references.document_frequencies(counts), 1))
            for counts in references.counts
        ]
        self._reference_norms = [
            _norms(counts, idf, len(references.image))
            for counts, idf in zip(references.counts, self._idfs, strict=True)
        ]

    def by_image(self, overlaps: Sequence[Overlap], lengths: np.ndarray) -> np.ndarray:
        """Returns the scores of captions with these overlaps and these numbers of tokens."""
        image = self._references.image
        similarity = sum(map(self._similarity, overlaps, self._idfs, self._reference_norms))
        # pycocoevalcap measures a sentence's length in bigrams.
        difference = np.maximum(lengths[image] - 1, 0) - np.maximum(self._references.lengths - 1, 0)
        by_reference = np.exp(-(difference**2) / (2 * _SIGMA**2)) * similarity / ORDERS
        return 10 * np.bincount(image, by_reference) / np.bincount(image)

    def _similarity(
        self, overlap: Overlap, idf: np.ndarray, reference_norms: np.ndarray
    ) -> np.ndarray:
        """Returns the clipped cosine between each reference's tf-idf vector and its caption's."""
        reference, ngram, count = (column[overlap.reference_rows] for column in overlap.references)
        terms = overlap.clipped_counts * count * idf[ngram] ** 2
        products = np.bincount(reference, terms, len(reference_norms))
        caption_norms = _norms(overlap.captions, idf, self._references.images)
        norms = caption_norms[self._references.image] * reference_norms
        return products / np.where(norms > 0, norms, 1)


def _norms(counts: Counts, idf: np.ndarray, sentences: int) -> np.ndarray:
    """Returns the length of each sentence's tf-idf vector."""
    weights = counts.frequency * idf.take(counts.ngram, mode="clip")
    return np.sqrt(np.bincount(counts.sentence, weights**2, sentences))
