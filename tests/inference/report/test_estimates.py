"""The report's numbers, against the scorer's."""

from dataclasses import replace

import numpy as np
import pytest

from tfscst.inference.report.estimates import find_changes, group_scores, stage_estimates
from tfscst.text.metrics.ngrams import corpus_bleus
from tfscst.text.metrics.scorer import Scorer, interval_of_mean

KEYS = {"CIDEr": "CIDEr", "BLEU-4": "Bleu_4", "ROUGE-L": "ROUGE_L"}


def test_scores_and_gains_are_the_scorers(evaluated):
    scorer = Scorer([example.captions for example in evaluated.examples])
    xe, scst = (scorer.scores(stage.captions) for stage in evaluated.stages)
    scores, gains = stage_estimates(evaluated)
    for name, key in KEYS.items():
        assert scores["xe"][name].value == pytest.approx(xe[key])
        assert scores["scst"][name].value == pytest.approx(scst[key])
        assert gains["xe", "scst"][name].value == pytest.approx(scst[key] - xe[key])
        low, high = scores["scst"][name].interval
        assert low < scst[key] < high
    by_photo = evaluated.ciders["scst"] - evaluated.ciders["xe"]
    assert gains["xe", "scst"]["CIDEr"].interval == pytest.approx(interval_of_mean(by_photo))


def test_gains_are_paired(evaluated):
    twins = replace(evaluated, stages=[replace(evaluated.chosen, stage="xe"), evaluated.chosen])
    for gain in stage_estimates(twins)[1]["xe", "scst"].values():
        assert gain.interval == pytest.approx((0, 0))


@pytest.mark.parametrize("drawn", [[0, 0, 1], [1, 1, 1], [0, 2, 2], [2, 2]])
def test_bleu_from_counts_is_that_of_the_resampled_corpus(drawn):
    references = [["a b c d e f g", "a b c"], ["h i j k"], ["l m"]]
    captions = ["a b c d e x", "h i j k k h i j", ""]
    counts = Scorer(references).by_image(captions).bleu_counts
    wanted = Scorer([references[i] for i in drawn]).scores([captions[i] for i in drawn])["Bleu_4"]
    assert corpus_bleus(counts[drawn].sum(axis=0))[-1] == pytest.approx(wanted)


def test_groups_come_worst_first_and_small_ones_have_no_interval(evaluated):
    ciders = evaluated.ciders["scst"]
    wanted = {"water": (2, ciders[:2].mean(), 0.6, 1), "land": (3, ciders[2:].mean(), 0.4, 0)}
    groups = group_scores(evaluated)
    assert [group.name for group in groups] == sorted(wanted, key=lambda name: wanted[name][1])
    for group in groups:
        found = group.photos, group.cider.value, group.confidence, group.unfamiliar
        assert (found, group.cider.interval) == (pytest.approx(wanted[group.name]), None)
    (whole,) = group_scores(replace(evaluated, groups=["all"] * 5))
    assert whole.cider.interval == interval_of_mean(ciders)


@pytest.mark.parametrize("chosen", ["xe", "scst"])
def test_changes_are_the_later_stages_whichever_is_chosen(chosen, evaluated):
    changes = find_changes(replace(evaluated, stage=chosen))
    assert (set(changes.improved), changes.spoiled) == ({0, 4}, [1, 2])
    assert np.all(np.diff(changes.gains[changes.improved]) < 0)
