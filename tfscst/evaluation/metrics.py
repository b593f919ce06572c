"""The reported metrics: pycocoevalcap's scorers, on tokens without EOS."""

from collections.abc import Sequence

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from tfscst.data.tokenizer import tokenize
from tfscst.evaluation.meteor import MeteorUnavailable, meteor_score
from tfscst.support.errors import InputError
from tfscst.support.terminal import log


class Scorer:
    """Scores captions, one for each image, against `references`, which are as written."""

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

    def scores(self, captions: Sequence[str], with_meteor: bool = False) -> dict[str, float]:
        """Returns pycocoevalcap's keys on its scale. METEOR is left out if Java cannot run it."""
        results = _as_results(captions)
        bleus, _ = Bleu(4).compute_score(self._references, results, verbose=0)
        scores = {f"Bleu_{order}": float(bleu) for order, bleu in enumerate(bleus, start=1)}
        if with_meteor:
            try:
                pairs = [(results[image][0], it) for image, it in self._references.items()]
                scores["METEOR"] = meteor_score(pairs)
            except MeteorUnavailable as reason:
                log.warning(f"METEOR is skipped: {reason}.")
        scores["ROUGE_L"] = float(Rouge().compute_score(self._references, results)[0])
        return scores | {"CIDEr": self.cider(captions)}

    def cider(self, captions: Sequence[str]) -> float:
        return float(Cider().compute_score(self._references, _as_results(captions))[0])


def _tokenized(caption: str) -> str:
    return " ".join(tokenize(caption))


def _as_results(captions: Sequence[str]) -> dict[int, list[str]]:
    return {image: [_tokenized(caption)] for image, caption in enumerate(captions)}
