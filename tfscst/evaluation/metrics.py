"""The reported metrics: pycocoevalcap's scorers, on tokens without EOS."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from statistics import fmean

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from tfscst.evaluation.diversity import diversity
from tfscst.evaluation.meteor import Meteor, MeteorUnavailable
from tfscst.support.errors import InputError
from tfscst.support.events import Events
from tfscst.support.terminal import log, progress
from tfscst.text.style import NEVER_LAST
from tfscst.text.treebank import tokenize


class Scorer:
    """Scores one caption for each image against that image's `references`.

    Captions and references are plain text, which the scorer tokenizes.
    """

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = {
            image: [_tokenized(caption) for caption in captions]
            for image, captions in enumerate(references)
        }
        if not any(map(any, self._references.values())):
            raise InputError("The reference captions hold no words. Check the annotation file.")
        if len(references) == 1:
            log.warning(
                "CIDEr is 0 on a single image: it weights words by their rarity among the scored "
                "images' references. Score several images together."
            )

    def scores(self, captions: Sequence[str]) -> dict[str, float]:
        """Returns BLEU, ROUGE-L and CIDEr as pycocoevalcap reports them, and two diagnostics.

        The diagnostics are the shares of the captions that end mid-phrase and that are distinct.
        """
        return self.scores_and_ciders(captions)[0]

    def scores_and_ciders(self, captions: Sequence[str]) -> tuple[dict[str, float], list[float]]:
        """Returns the result of `scores`, and the CIDEr of each image."""
        results, ciders = _as_results(captions), self.cider_by_image(captions)
        bleus, _ = Bleu(4).compute_score(self._references, results, verbose=0)
        texts = [text for (text,) in results.values()]
        scores = {
            **{f"Bleu_{order}": float(bleu) for order, bleu in enumerate(bleus, start=1)},
            "ROUGE_L": float(Rouge().compute_score(self._references, results)[0]),
            "CIDEr": fmean(ciders),
            "ends_mid_phrase": fmean(text.rpartition(" ")[2] in NEVER_LAST for text in texts),
            "distinct_captions": len(set(texts)) / len(texts),
        }
        return scores, ciders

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
        return list(map(float, Cider().compute_score(self._references, _as_results(captions))[1]))

    def meteor(
        self, captions: Sequence[str], meteor: Meteor, events: Events | None = None
    ) -> float:
        """Returns the corpus-level METEOR of the captions, and shows its progress."""

        def pairs() -> Iterator[tuple[str, list[str]]]:
            for caption, references in zip(captions, self._references.values(), strict=True):
                yield _tokenized(caption), references
                bar.advance()

        with progress("METEOR", len(captions), events=events) as bar:
            return meteor.scores(pairs()).of_corpus


def _tokenized(caption: str) -> str:
    return " ".join(tokenize(caption))


def _as_results(captions: Sequence[str]) -> dict[int, list[str]]:
    return {image: [_tokenized(caption)] for image, caption in enumerate(captions)}
