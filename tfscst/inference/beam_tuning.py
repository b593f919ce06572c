"""Chooses the beam's width on validation images, as the SCST paper does."""

from collections.abc import Sequence

from tfscst.data.examples import Example
from tfscst.evaluation.metrics import Scorer
from tfscst.inference.trained import TrainedModel
from tfscst.support.terminal import log, readable_score

WIDTHS = range(1, 6)


def tune_beam(model: TrainedModel, validation: Sequence[Example], metric: str) -> int:
    """Returns the narrowest width with the best `metric`, or CIDEr if captions have no such."""
    examples, features = model.features_of(validation, "val")
    scorer, found = Scorer([example.captions for example in examples]), {}
    for width in WIDTHS:
        captions = [it.text for it in model.caption_features(features, width)]
        scores = scorer.all_scores(captions) if metric == "METEOR" else scorer.scores(captions)
        metric = metric if metric in scores else "CIDEr"
        found[width] = scores[metric]
    best = max(found, key=found.__getitem__)
    tried = ", ".join(f"{width}: {readable_score(metric, it)}" for width, it in found.items())
    log.info(f"Validation {metric} by beam is {tried}. Next time, --beam {best} skips this search.")
    return best
