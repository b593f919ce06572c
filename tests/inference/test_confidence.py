import shutil

import numpy as np
import pytest
from small_data import read, write_json

from tfscst import CaptionEstimator
from tfscst.inference.confidence import calibrate, confidence_of, distances, summarize
from tfscst.inference.regression import auc
from tfscst.runs.state import Calibration
from tfscst.runs.summary import TrainingSummary, caption_hashes


def test_calibration_recovers_the_true_chances():
    rng = np.random.default_rng(0)
    log_probability, distance = -rng.random(20_000), rng.random(20_000)
    is_good = rng.random(20_000) < 1 / (1 + np.exp(-(4 * log_probability - 1 * distance + 3)))
    found = calibrate(log_probability, distance, np.where(is_good, 1.0, 0.1))
    assert [found.log_probability, found.distance, found.bias] == pytest.approx([4, -1, 3], abs=0.2)


def test_the_cross_validated_auc_tells_a_signal_from_chance():
    rng = np.random.default_rng(0)
    is_good = rng.random(2000) < 0.7
    noise = rng.normal(size=(2, 2000))
    useful = calibrate(noise[0] + is_good, noise[1], is_good * 1.0).check
    # Two unit Gaussians one apart have an AUC of Φ(1 / √2).
    assert (useful.auc, useful.beats_chance) == (pytest.approx(0.760, abs=0.02), True)
    by_chance = [
        calibrate(*rng.normal(size=(2, 200)), is_good[:200] * 1.0).check for _ in range(40)
    ]
    assert sum(check.beats_chance for check in by_chance) <= 8
    few = calibrate(noise[0, :12], noise[1, :12], is_good[:12] * 1.0).check
    assert (few.auc, few.beats_chance) == (None, True)
    assert auc(np.array([1, 2, 2, 3]), np.array([False, False, True, True])) == 0.875


def test_a_confidence_no_better_than_chance_is_not_given(run_copy, colours, messages):
    results = read(run_copy / "results.json")
    for stage in results["stages"].values():
        stage["calibration"]["check"] = {"auc": 0.48, "beats_chance": False}
    write_json(run_copy / "results.json", results)
    shutil.rmtree(run_copy / "checkpoints")  # which would restore the file
    (result,) = CaptionEstimator.load(run_copy).predict(colours / "images/04.png")
    assert ("confidence" in result, result["unfamiliar"]) == (False, False)
    assert "no better than chance (AUC 0.48)" in messages[0]


def test_captions_that_all_score_zero_get_little_confidence():
    found = calibrate(np.full(6, -1.0), np.full(6, 0.5), [0] * 6)
    assert -found.log_probability + 0.5 * found.distance + found.bias < -1


def test_few_of_the_own_kind_of_photos_are_unfamiliar_and_all_of_another():
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(6, 32))

    def photos(kind_ids):
        return (kinds[kind_ids] + 0.2 * rng.normal(size=(len(kind_ids), 32))).astype("f2")

    training, validation, test = (photos(rng.integers(5, size=size)) for size in (400, 100, 2000))
    summary = summarize(training, validation, caption_hashes(["A dog.", "a dog"]))
    assert 0.005 < np.mean(distances(summary, test) > summary.threshold) < 0.05
    assert np.all(distances(summary, photos([5] * 50)) > summary.threshold)
    assert len(summary.captions) == 1

    nearest = np.max(summary.centres @ (test[0] / np.linalg.norm(test[0].astype("f8"))))
    assert float(distances(summary, test[:1])[0]) == pytest.approx(1 - nearest, abs=1e-3)


def test_a_summary_of_single_photos_is_handed_on_as_centres_that_judge_alike():
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(6, 32))
    photos = kinds[rng.integers(5, size=1400)] + 0.2 * rng.normal(size=(1400, 32))
    photos /= np.linalg.norm(photos, axis=1, keepdims=True)
    older = TrainingSummary(photos[:400].astype("f2"), np.zeros(()), np.ones(1), neighbours=3)
    older = older._replace(threshold=np.quantile(distances(older, photos[400:]), 0.98).astype("f4"))
    judged = older, Calibration(log_probability=1, distance=-30, bias=1)
    handed_on = older.for_others(judged[1])
    assert (len(handed_on[0].centres) <= 40, handed_on[0].captions) == (True, None)
    before, after = (
        confidence_of(summary, calibration, 0.0, distances(summary, [*photos[400:], kinds[5]]))
        for summary, calibration in (judged, handed_on)
    )
    assert np.median(np.abs(after - before)) < 0.03
    assert after[-1] < 0.01 < np.median(after)


def test_a_run_flags_noise_and_says_so(trained, colours, messages):
    noise = np.random.default_rng(0).integers(0, 2, (32, 32, 1), np.uint8).repeat(3, 2) * 255
    own, other = CaptionEstimator.load(trained).predict([colours / "images/04.png", noise])
    assert (own["unfamiliar"], other["unfamiliar"]) == (False, True)
    assert 0 <= other["confidence"] < own["confidence"] < 1
    assert messages == ["photo 1 is unlike the training photos, so distrust its caption."]
