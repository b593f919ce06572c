"""Chooses the beam's width on validation images, as the SCST paper does."""

from collections.abc import Sequence
from dataclasses import replace

from tfscst.config.decoding import DecodingSettings
from tfscst.data.examples import Example
from tfscst.inference.trained import TrainedModel
from tfscst.support.terminal import log, readable_score
from tfscst.text.metrics.metrics import Scorer

WIDTHS = range(1, 6)


def tune_beam(
    model: TrainedModel, validation: Sequence[Example], metric: str, settings: DecodingSettings
) -> int:
    """Returns the narrowest width with the best `metric`, or CIDEr if it is no caption score."""
    examples, features = model.features_of(validation, "val")
    scorer, by_width = Scorer([example.captions for example in examples]), {}
    for width in WIDTHS:
        written = model.caption_features(features, replace(settings, beam=width, top=1))
        captions = [caption.text for caption in written]
        scores = scorer.all_scores(captions) if metric == "METEOR" else scorer.scores(captions)
        metric = metric if metric in scores else "CIDEr"
        by_width[width] = scores[metric]
    best = max(by_width, key=by_width.__getitem__)
    tried = ", ".join(
        f"{width}: {readable_score(metric, score)}" for width, score in by_width.items()
    )
    log.info(f"Validation {metric} by beam is {tried}. Next time, --beam {best} skips this search.")
    return best
