"""Scores captions photo by photo, in a form from which any resample's scores follow."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from tfscst.text.treebank import tokenize

# pycocoevalcap adds these to BLEU's numerators and denominators, so that none is 0.
_TINY, _SMALL = 1e-15, 1e-9


class PhotoScorer:
    """Gives each photo's part of the scores that `Scorer` gives for all of them together."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = dict(enumerate(map(_tokenized, references)))

    def ciders(self, captions: Sequence[str]) -> np.ndarray:
        return Cider().compute_score(self._references, _as_results(captions))[1]

    def rouges(self, captions: Sequence[str]) -> np.ndarray:
        return Rouge().compute_score(self._references, _as_results(captions))[1]

    def bleu_counts(self, captions: Sequence[str]) -> np.ndarray:
        """Returns the counts [photos, 10] whose sums `bleu_4` takes.

        They are the caption's length, the closest reference's length, the caption's 1- to 4-grams,
        and those of them that the references have.
        """
        pairs = zip(_tokenized(captions), self._reference_ngrams, strict=True)
        cooked = (cook_test(caption, ngrams, eff="closest") for caption, ngrams in pairs)
        return np.array(
            [[row["testlen"], row["reflen"], *row["guess"], *row["correct"]] for row in cooked]
        )

    @cached_property
    def _reference_ngrams(self) -> list[Any]:
        return list(map(cook_refs, self._references.values()))


def bleu_4(counts: np.ndarray) -> np.ndarray:
    """Returns the corpus BLEU-4 [...] of `bleu_counts` that were summed over photos [..., 10]."""
    length, reference_length, ngrams, matches = np.split(counts, [1, 2, 6], axis=-1)
    precisions = (matches + _TINY) / (ngrams + _SMALL)
    brevity = np.exp(np.minimum(0, 1 - (reference_length + _SMALL) / (length + _TINY)))
    return brevity[..., 0] * precisions.prod(axis=-1) ** 0.25


def _tokenized(captions: Sequence[str]) -> list[str]:
    return [" ".join(tokenize(caption)) for caption in captions]


def _as_results(captions: Sequence[str]) -> dict[int, list[str]]:
    return {photo: [caption] for photo, caption in enumerate(_tokenized(captions))}
