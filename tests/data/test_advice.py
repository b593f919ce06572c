"""Which config `tfscst data` recommends, and when `fit` warns."""

import json
from contextlib import nullcontext

import pytest
from small_data import write_photo

from tfscst import CaptionEstimator
from tfscst.data.advice import novelty


def write_dataset(folder, captions):
    for index, caption in enumerate(captions):
        write_photo(folder / f"{index}.png", (index, 0, 0)).with_suffix(".txt").write_text(caption)
    return folder


@pytest.fixture
def varied(tmp_path):
    return write_dataset(tmp_path / "varied", [f"A thing{n} near item{n}" for n in range(12)])


def test_novelty_counts_pairs_that_no_other_photo_has():
    """Of ten pairs, with the captions' starts and ends, only the three `start a` are shared."""
    assert novelty([["A dog.", "a dog runs"], ["A cat"]]) == pytest.approx(7 / 10)


def test_varied_captions_need_a_pretrained_captioner_and_formulaic_ones_do_not(
    cli, varied, colours
):
    for data, config in ((varied, "pretrained"), (colours, "small")):
        advice = json.loads(cli("data", data, "--json")[1])["recommended"]
        assert advice["config"] == config
        assert advice["seconds"]["pretrained"] > advice["seconds"]["small"] > 0
        assert f"Recommended: the config `{config}`" in cli("data", data)[1]


@pytest.mark.parametrize(("file", "config"), [("flickr200", "pretrained"), ("ucm200", "small")])
def test_the_recommendation_is_the_measured_winner(cli, real_data, file, config):
    images = real_data / {"flickr200": "flickr8k/Images", "ucm200": "ucm/images"}[file]
    printed = cli("data", real_data / f"few/{file}.csv", "--images", images, "--json")[1]
    assert json.loads(printed)["recommended"]["config"] == config


def test_fit_warns_only_when_a_new_decoder_has_too_few_captions(
    varied, colours, tmp_path, messages, monkeypatch
):
    monkeypatch.setattr("tfscst.training.launch.launched", lambda *_, **__: nullcontext())
    for config, data, warns in (("fc", varied, 1), ("fc", colours, 0), ("pretrained", varied, 0)):
        messages.clear()
        overrides = {"decoder.max_length": 9}  # so that no tokenizer is fetched
        CaptionEstimator(config, tmp_path / "run", overrides=overrides).fit(data)
        assert sum("captions are too few" in message for message in messages) == warns
