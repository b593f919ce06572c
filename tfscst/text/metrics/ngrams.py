"""BLEU (Papineni et al. 2002) and CIDEr-D (Vedantam et al. 2015), as pycocoevalcap computes them.

The n-grams are counted in NumPy arrays, which is many times quicker than in dictionaries.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

# pycocoevalcap adds these to the two sides of BLEU's ratios. They decide very short captions.
TINY = 1e-15
SMALL = 1e-9

ORDERS = 4
CIDER_SIGMA = 6.0

Sentence = Sequence[str]


class _Counts(NamedTuple):
    """A sparse table for n-grams of one length, with a row for each n-gram of each sentence."""

    sentence: np.ndarray
    ngram: np.ndarray
    frequency: np.ndarray


class ReferenceNgrams:
    """The n-grams of every image's references, counted once for any number of scorings."""

    def __init__(self, references: Sequence[Sequence[Sentence]]) -> None:
        sentences = list(chain.from_iterable(references))
        self._num_images = len(references)
        self._image_of = np.repeat(np.arange(len(references)), _lengths(references))
        self._lengths = _lengths(sentences)
        self._word_ids = _numbering({})
        no_keys = [np.empty(0, np.int64)] * ORDERS
        tables, self._keys = _count_ngrams(sentences, self._word_ids, no_keys)
        self._orders = [_Order(table, self._image_of, self._num_images) for table in tables]

    def compare(self, captions: Sequence[Sentence]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the CIDEr-D [images] and BLEU's counts [images, 10] of a caption for each image.

        The counts are the caption's length, the closest reference's length, the caption's 1- to
        4-grams, and those of them that the references have.
        """
        if len(captions) != self._num_images:
            raise ValueError(f"Give a caption for each of the {self._num_images} images.")
        tables, _ = _count_ngrams(captions, _numbering(self._word_ids), self._keys)
        cosines, matches = zip(*map(_Order.compare, self._orders, tables), strict=True)
        lengths = _lengths(captions)
        # pycocoevalcap measures a sentence's length in bigrams.
        gaps = np.maximum(lengths[self._image_of] - 1, 0) - np.maximum(self._lengths - 1, 0)
        by_reference = np.exp(-(gaps**2) / (2 * CIDER_SIGMA**2)) * sum(cosines) / ORDERS
        ciders = 10 * np.bincount(self._image_of, by_reference) / np.bincount(self._image_of)
        num_ngrams = np.maximum(lengths[:, None] - np.arange(ORDERS), 0)
        counts = np.column_stack([lengths, self._closest_lengths(lengths), num_ngrams, *matches])
        return ciders, counts

    def _closest_lengths(self, lengths: np.ndarray) -> np.ndarray:
        """Returns the reference length that is nearest each caption's; in a tie, the shorter."""
        distances = np.abs(self._lengths - lengths[self._image_of])
        nearest_first = np.lexsort((self._lengths, distances, self._image_of))
        firsts = np.searchsorted(self._image_of, np.arange(self._num_images))
        return self._lengths[nearest_first[firsts]]


def corpus_bleus(counts: np.ndarray) -> np.ndarray:
    """Returns BLEU-1 to BLEU-4 [..., 4] of BLEU's counts, summed over the images [..., 10]."""
    length, reference_length, ngrams, matches = np.split(counts, [1, 2, 2 + ORDERS], axis=-1)
    precisions = (matches + TINY) / (ngrams + SMALL)
    brevity = np.exp(np.minimum(0, 1 - (reference_length + SMALL) / (length + TINY)))
    return brevity * precisions.cumprod(axis=-1) ** (1 / np.arange(1, ORDERS + 1))


class _Order:
    """The references' n-grams of one length. `image_of` holds each reference's image."""

    def __init__(self, references: _Counts, image_of: np.ndarray, num_images: int) -> None:
        self._references = references
        self._image_of = image_of
        self._num_images = num_images
        by_image = _count(image_of[references.sentence], references.ngram)
        document_frequencies = np.bincount(by_image.ngram)
        # The last entry is for every n-gram that no reference has, which counts as seen once.
        self._idf = np.log(num_images / np.append(document_frequencies, 1))
        self._reference_norms = self._norms(references, len(image_of))

    def compare(self, captions: _Counts) -> tuple[np.ndarray, np.ndarray]:
        """Returns CIDEr-D's clipped cosines [references], and BLEU's clipped matches [images]."""
        caption_rows, is_shared = _find(
            _pair(self._image_of[self._references.sentence], self._references.ngram),
            among=_pair(captions.sentence, captions.ngram),
        )
        caption_rows = caption_rows[is_shared]
        shared = _Counts(*(column[is_shared] for column in self._references))
        clipped = np.minimum(captions.frequency[caption_rows], shared.frequency)

        terms = clipped * shared.frequency * self._idf[shared.ngram] ** 2
        products = np.bincount(shared.sentence, terms, len(self._image_of))
        norms = self._norms(captions, self._num_images)[self._image_of] * self._reference_norms
        cosines = products / np.where(norms > 0, norms, 1)

        # BLEU counts an n-gram at most as often as any one reference has it.
        matched = np.zeros_like(captions.frequency)
        np.maximum.at(matched, caption_rows, clipped)
        return cosines, np.bincount(captions.sentence, matched, self._num_images)

    def _norms(self, counts: _Counts, num_sentences: int) -> np.ndarray:
        """Returns the length of each sentence's tf-idf vector."""
        weights = counts.frequency * self._idf.take(counts.ngram, mode="clip")
        return np.sqrt(np.bincount(counts.sentence, weights**2, num_sentences))


def _count_ngrams(
    sentences: Sequence[Sentence], word_ids: dict[str, int], known_keys: list[np.ndarray]
) -> tuple[list[_Counts], list[np.ndarray]]:
    """Returns each order's counts, and the sorted keys of its n-grams that were not known.

    An n-gram's key pairs the id of its first n - 1 words with that of its last word. Its id is its
    key's place among the known keys of its order, or a later number if they lack it.
    """
    lengths = _lengths(sentences)
    words = np.fromiter(map(word_ids.__getitem__, chain.from_iterable(sentences)), np.int64)
    sentence_of = np.repeat(np.arange(len(sentences)), lengths)
    ends = np.cumsum(lengths)
    starts = np.arange(len(words))
    ngrams = np.zeros_like(words)
    tables = []
    new_keys = []
    for offset, known in enumerate(known_keys):
        fits = starts + offset < ends[sentence_of[starts]]
        starts = starts[fits]
        keys = _pair(ngrams[fits], words[starts + offset])
        ngrams, is_known = _find(keys, among=known)
        new, places = np.unique(keys[~is_known], return_inverse=True)
        ngrams[~is_known] = len(known) + places
        tables.append(_count(sentence_of[starts], ngrams))
        new_keys.append(new)
    return tables, new_keys


def _count(sentences: np.ndarray, ngrams: np.ndarray) -> _Counts:
    """Returns how often each pair of a sentence and an n-gram occurs, sorted by the pairs."""
    pairs, frequencies = np.unique(_pair(sentences, ngrams), return_counts=True)
    columns = (pairs >> 32, pairs & 0xFFFFFFFF, frequencies)
    return _Counts(*(column.astype(np.int32) for column in columns))


def _pair(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns one integer for each pair of ids, which sorts as the pair does."""
    return first.astype(np.int64) << 32 | second


def _find(keys: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each key's place in a sorted array, and whether it is there at all."""
    places = np.searchsorted(among, keys)
    return places, np.append(among, -1)[places] == keys


def _lengths(sequences: Sequence[Sequence[object]]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64)


def _numbering(known: dict[str, int]) -> dict[str, int]:
    """Returns a copy of `known` that gives each new word the next id."""
    return defaultdict(count(len(known)).__next__, known)
