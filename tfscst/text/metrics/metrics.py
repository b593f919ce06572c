"""The reported metrics, on tokens without EOS. They give pycocoevalcap's scores."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tfscst.support.errors import InputError
from tfscst.support.events import Events
from tfscst.support.terminal import log, progress
from tfscst.text.metrics.bleu import bleu_counts, corpus_bleus
from tfscst.text.metrics.cider import Cider
from tfscst.text.metrics.diversity import diversity
from tfscst.text.metrics.meteor import Meteor, MeteorUnavailable
from tfscst.text.metrics.ngrams import ReferenceNgrams, Sentence, lengths_of
from tfscst.text.metrics.rouge import rouge_l
from tfscst.text.style import NEVER_LAST
from tfscst.text.treebank import tokenize


class ScoresByImage(NamedTuple):
    """Each image's part of the scores, from which those of any resample of the images follow."""

    ciders: np.ndarray
    rouges: np.ndarray
    bleu_counts: np.ndarray
    """[images, 10], whose sums `corpus_bleus` takes."""


class Scorer:
    """Scores one caption for each image against that image's `references`.

    Captions and references are plain text, which the scorer tokenizes. It prepares the references
    once, so keep it to score other captions.
    """

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = [list(map(tokenize, captions)) for captions in references]
        if not any(map(any, self._references)):
            raise InputError("The reference captions hold no words. Check the annotation file.")
        if len(references) == 1:
            log.warning(
                "CIDEr is 0 on a single image: it weights words by their rarity among the scored "
                "images' references. Score several images together."
            )
        self._ngrams = ReferenceNgrams(self._references)
        self._cider = Cider(self._ngrams)

    def scores(self, captions: Sequence[str]) -> dict[str, float]:
        """Returns BLEU, ROUGE-L and CIDEr as pycocoevalcap reports them, and two diagnostics.

        The diagnostics are the shares of the captions that end mid-phrase and that are distinct.
        """
        return self.scores_and_ciders(captions)[0]

    def scores_and_ciders(self, captions: Sequence[str]) -> tuple[dict[str, float], list[float]]:
        """Returns the result of `scores`, and the CIDEr of each image."""
        sentences = list(map(tokenize, captions))
        parts, texts = self._by_image(sentences), list(map(" ".join, sentences))
        bleus = corpus_bleus(parts.bleu_counts.sum(axis=0))
        scores = {
            **{f"Bleu_{order}": float(bleu) for order, bleu in enumerate(bleus, start=1)},
            "ROUGE_L": fmean(parts.rouges),
            "CIDEr": fmean(parts.ciders),
            "ends_mid_phrase": fmean(text.rpartition(" ")[2] in NEVER_LAST for text in texts),
            "distinct_captions": len(set(texts)) / len(texts),
        }
        return scores, parts.ciders.tolist()

    def all_scores(self, captions: Sequence[str]) -> dict[str, float]:
        """Returns the result of `scores` with diversity and METEOR, if Java can run that."""
        scores = self.scores(captions) | diversity(captions)
        try:
            with closing(Meteor()) as meteor:
                scores["METEOR"] = self.meteor(captions, meteor)
        except MeteorUnavailable as failure:
            log.warning(f"METEOR is skipped: {failure.reason}.")
        return scores

    def cider_by_image(self, captions: Sequence[str]) -> list[float]:
        """Returns each image's CIDEr, without the time that the other metrics take."""
        sentences = list(map(tokenize, captions))
        return self._cider.by_image(
            self._ngrams.overlaps(sentences), lengths_of(sentences)
        ).tolist()

    def by_image(self, captions: Sequence[str]) -> ScoresByImage:
        return self._by_image(list(map(tokenize, captions)))

    def meteor(
        self, captions: Sequence[str], meteor: Meteor, events: Events | None = None
    ) -> float:
        """Returns the corpus-level METEOR of the captions, and shows its progress."""

        def pairs() -> Iterator[tuple[str, list[str]]]:
            for caption, references in zip(captions, self._references, strict=True):
                yield " ".join(tokenize(caption)), list(map(" ".join, references))
                bar.advance()

        with progress("METEOR", len(captions), events=events) as bar:
            return meteor.scores(pairs()).of_corpus

    def _by_image(self, sentences: Sequence[Sentence]) -> ScoresByImage:
        overlaps, lengths = self._ngrams.overlaps(sentences), lengths_of(sentences)
        return ScoresByImage(
            self._cider.by_image(overlaps, lengths),
            np.array(list(map(rouge_l, sentences, self._references))),
            bleu_counts(self._ngrams, overlaps, lengths),
        )
