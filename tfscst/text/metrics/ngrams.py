"""Counts the n-grams of references and captions in arrays, for BLEU and CIDEr."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

ORDERS = 4
Sentence = Sequence[str]


class Counts(NamedTuple):
    """A sparse table for one order of n-grams, with a row for each n-gram of each sentence."""

    sentence: np.ndarray
    ngram: np.ndarray
    frequency: np.ndarray


class Overlap(NamedTuple):
    """The captions' n-grams of one order, and those that each shares with its own references.

    Row `caption_rows[i]` of `captions` is the same n-gram as row `reference_rows[i]` of
    `references`, in the same image.
    """

    captions: Counts
    references: Counts
    caption_rows: np.ndarray
    reference_rows: np.ndarray

    @property
    def clipped_counts(self) -> np.ndarray:
        """How often each shared n-gram is in both the caption and the reference."""
        return np.minimum(
            self.captions.frequency[self.caption_rows],
            self.references.frequency[self.reference_rows],
        )


class ReferenceNgrams:
    """The n-grams of every image's references, counted once for any number of scorings.

    Attributes:
        image: the image of each reference. References are numbered through all images.
        lengths: the number of tokens in each reference.
        counts: a table for each order, from single words up.
    """

    def __init__(self, references: Sequence[Sequence[Sentence]]) -> None:
        sentences = list(chain.from_iterable(references))
        self.images = len(references)
        self.image = np.repeat(np.arange(self.images), lengths_of(references))
        self.lengths = lengths_of(sentences)
        self._word_ids = _numbering({})
        self._keys = [np.empty(0, np.int64)] * ORDERS
        self.counts, self._keys = self._count(sentences, self._word_ids)

    def overlaps(self, captions: Sequence[Sentence]) -> list[Overlap]:
        """Compares a caption for each image with that image's references, in each order."""
        if len(captions) != self.images:
            raise ValueError(f"Give a caption for each of the {self.images} images.")
        by_order, _ = self._count(captions, _numbering(self._word_ids))
        overlaps = []
        for in_captions, in_references in zip(by_order, self.counts, strict=True):
            rows, is_shared = _find(
                _pair(self.image[in_references.sentence], in_references.ngram),
                among=_pair(in_captions.sentence, in_captions.ngram),
            )
            overlaps.append(
                Overlap(in_captions, in_references, rows[is_shared], np.flatnonzero(is_shared))
            )
        return overlaps

    def document_frequencies(self, counts: Counts) -> np.ndarray:
        """Returns, by n-gram id, how many images have that n-gram in a reference."""
        pairs, _ = np.unique(_pair(self.image[counts.sentence], counts.ngram), return_counts=True)
        return np.bincount(_unpair(pairs)[1])

    def _count(
        self, sentences: Sequence[Sentence], word_ids: dict[str, int]
    ) -> tuple[list[Counts], list[np.ndarray]]:
        """Returns each order's counts, and the sorted keys of its n-grams that had no id yet.

        An n-gram's key pairs the id of its first n - 1 words with that of its last word. Its id is
        its key's place among the references' keys, or a later number if they lack it.
        """
        lengths = lengths_of(sentences)
        words = np.fromiter(map(word_ids.__getitem__, chain.from_iterable(sentences)), np.int64)
        sentence, ends = np.repeat(np.arange(len(sentences)), lengths), np.cumsum(lengths)
        starts, ngrams = np.arange(len(words)), np.zeros_like(words)
        counts, new_keys = [], []
        for offset, known in enumerate(self._keys):
            fits = starts + offset < ends[sentence[starts]]
            starts = starts[fits]
            keys = _pair(ngrams[fits], words[starts + offset])
            ngrams, is_known = _find(keys, among=known)
            new, places = np.unique(keys[~is_known], return_inverse=True)
            ngrams[~is_known] = len(known) + places
            rows, times = np.unique(_pair(sentence[starts], ngrams), return_counts=True)
            counts.append(Counts(*_unpair(rows), times.astype(np.int32)))
            new_keys.append(new)
        return counts, new_keys


def lengths_of(sequences: Sequence[Sequence[object]]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64)


def _numbering(known: dict[str, int]) -> dict[str, int]:
    """Returns a copy of `known` that gives each new word the next id."""
    return defaultdict(count(len(known)).__next__, known)


def _pair(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns one integer for each pair of ids, which sorts as the pair does."""
    return first.astype(np.int64) << 32 | second


def _unpair(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (pairs >> 32).astype(np.int32), (pairs & 0xFFFFFFFF).astype(np.int32)


def _find(keys: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each key's place in a sorted array, and whether it is there at all."""
    places = np.searchsorted(among, keys)
    return places, np.append(among, -1)[places] == keys
