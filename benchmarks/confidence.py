"""Measures how well each signal finds a run's bad captions, and which photos it calls unfamiliar.

The confidence is fitted again for each fifth of the photos, on the other four, so that it is never
judged on photos that calibrated it.
"""

import argparse
from pathlib import Path

import numpy as np

from tfscst import CaptionEstimator
from tfscst.support.backend import load_tensorflow

load_tensorflow()
from tfscst.config.decoding import DecodingSettings
from tfscst.data.run_datasets import evaluation_data
from tfscst.inference.confidence import calibrate, confidence_of, distances
from tfscst.inference.regression import auc, is_good
from tfscst.inference.trained import TrainedModel
from tfscst.runs.model_refs import open_ensemble
from tfscst.text.metrics.scorer import Scorer

_FOLDS = 5
_OTHER_PHOTOS = 200
_SIDE = 224


def report_signals(run: str) -> None:
    (member,) = members = open_ensemble([run], None)
    model = TrainedModel(members)
    examples = evaluation_data(member).split("val")
    examples, cached = model.features_of(examples, "val")
    written = model.caption_features(cached, DecodingSettings(member.config.decoder.max_length))
    scorer = Scorer([example.captions for example in examples])
    ciders = np.array(scorer.cider_by_image([caption.text for caption in written]))
    means = np.array([caption.mean_log_probability for caption in written], "f4")
    distance = distances(
        member.summary, cached[0].read(range(len(examples)), False)["mean"]
    ).numpy()
    confidence = np.zeros(len(ciders))
    folds = np.arange(len(ciders)) % _FOLDS
    for held in (folds == fold for fold in range(_FOLDS)):
        fitted = calibrate(means[~held], distance[~held], ciders[~held])
        confidence[held] = confidence_of(member.summary, fitted, means[held], distance[held])
    signals = {
        "summed log probability": np.array([caption.log_probability for caption in written]),
        "mean log probability": means,
        "nearness to the training photos": -distance,
        "confidence": confidence,
    }
    good = is_good(ciders)
    worst = np.argsort(ciders)[: len(ciders) // 10]
    print(
        f"{len(ciders)} photos, CIDEr {100 * ciders.mean():.1f}, {np.mean(~good):.0%} bad captions"
    )
    for name, values in signals.items():
        found = np.isin(worst, np.argsort(values)[: len(values) // 5]).sum()
        print(f"{name}: AUC {auc(values, good):.2f}; {found} of the worst {len(worst)} are lowest")
    for fifth in np.array_split(np.argsort(confidence), 5):
        print(f"confidence {confidence[fifth].mean():.0%}: {good[fifth].mean():.0%} are not bad")
    print(f"own validation photos: {np.mean([each.unfamiliar for each in written]):.1%} unfamiliar")


def report_unfamiliar(run: str, others: Path) -> None:
    rng = np.random.default_rng(0)
    estimator = CaptionEstimator.load(run)
    kinds = {
        str(others): sorted(others.iterdir())[:_OTHER_PHOTOS],
        "noise": (rng.integers(0, 256, (_SIDE, _SIDE, 3), np.uint8) for _ in range(20)),
    }
    for name, photos in kinds.items():
        results = estimator.predict(photos)
        flags, confidences = (
            [each[key] for each in results] for key in ("unfamiliar", "confidence")
        )
        print(
            f"{name}: {sum(flags)} of {len(flags)} flagged, confidence {np.mean(confidences):.0%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("others", type=Path, nargs="?", help="A folder of photos of another kind.")
    options = parser.parse_args()
    report_signals(options.run)
    if options.others:
        report_unfamiliar(options.run, options.others)
