"""Corpus BLEU (Papineni et al. 2002) as pycocoevalcap computes it, from each image's counts."""

from collections.abc import Sequence

import numpy as np

from tfscst.text.metrics.ngrams import ORDERS, Overlap, ReferenceNgrams

# pycocoevalcap adds these to a ratio's two sides. They decide the scores of very short captions.
TINY, SMALL = 1e-15, 1e-9


def bleu_counts(
    references: ReferenceNgrams, overlaps: Sequence[Overlap], lengths: np.ndarray
) -> np.ndarray:
    """Returns the counts [images, 10] of captions with these overlaps and numbers of tokens.

    They are the caption's length, the closest reference's length, the caption's 1- to 4-grams, and
    those of them that the references have.
    """
    ngrams = np.maximum(lengths[:, None] - np.arange(ORDERS), 0)
    matches = [_matches(overlap, references.images) for overlap in overlaps]
    return np.column_stack([lengths, _closest_lengths(references, lengths), ngrams, *matches])


def corpus_bleus(counts: np.ndarray) -> np.ndarray:
    """Returns BLEU-1 to BLEU-4 [..., 4] of `bleu_counts` that were summed over images [..., 10]."""
    length, reference_length, ngrams, matches = np.split(counts, [1, 2, 2 + ORDERS], axis=-1)
    precisions = (matches + TINY) / (ngrams + SMALL)
    brevity = np.exp(np.minimum(0, 1 - (reference_length + SMALL) / (length + TINY)))
    return brevity * precisions.cumprod(axis=-1) ** (1 / np.arange(1, ORDERS + 1))


def _matches(overlap: Overlap, images: int) -> np.ndarray:
    """Counts each caption's n-grams, each at most as often as any one reference has it."""
    most = np.zeros_like(overlap.captions.frequency)
    np.maximum.at(most, overlap.caption_rows, overlap.clipped_counts)
    return np.bincount(overlap.captions.sentence, most, images)


def _closest_lengths(references: ReferenceNgrams, lengths: np.ndarray) -> np.ndarray:
    """Returns the length of the reference that is nearest each caption's; in a tie, the shorter."""
    distances = np.abs(references.lengths - lengths[references.image])
    nearest_first = np.lexsort((references.lengths, distances, references.image))
    firsts = np.searchsorted(references.image, np.arange(references.images))
    return references.lengths[nearest_first[firsts]]
