"""Ensembles, n-best lists, tuned beams, attention and COCO's results files."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from small_data import read, write_json, write_photo
from tiny_models import (
    features,
    plain_steps,
    tiny,
)

from tfscst import FC, Att2all, CaptionEstimator, Transformer, Vocabulary
from tfscst.config.decoding import DecodingSettings
from tfscst.inference.attention_figure import attention_by_word
from tfscst.inference.caption_writer import Caption, CaptionWriter
from tfscst.inference.trained import TrainedModel
from tfscst.models.smolvlm.base_model import PretrainedModel
from tfscst.runs.model_refs import open_ensemble
from tfscst.text.vocabulary import EOS, PAD


@pytest.fixture(autouse=True)
def without_java(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.mark.parametrize("kind", [Att2all, Transformer])
def test_a_words_attention_is_that_of_the_step_that_wrote_it(kind):
    decoder, batch = tiny(kind), features(3)
    writer = CaptionWriter([tiny(FC), decoder], Vocabulary("abcde"), DecodingSettings(5, beam=2))
    best = [captions[0] for captions in writer.write([batch, batch])]
    ids = np.stack([one.ids for one in best])
    steps = plain_steps(decoder, batch, ids.T[:, :, None])
    wanted = np.stack([step.attention[:, 0] for step in steps], axis=1)
    assert (ids > EOS).sum() > 3
    found = writer.attention([batch, batch], best)
    np.testing.assert_allclose(found[ids != PAD], wanted[ids != PAD], atol=1e-5)


def test_members_that_differ_only_in_their_training_views_share_an_encoder(trained):
    (plain,) = open_ensemble([trained], None)
    encoder = plain.config.encoder.model_copy(update={"augment": True, "views": 2})
    augmented = replace(plain, config=plain.config.model_copy(update={"encoder": encoder}))
    first, second = TrainedModel([plain, augmented]).sources
    assert first is second


def test_a_words_attention_is_the_mean_of_its_subwords(smolvlm):
    tokenizer = PretrainedModel.open(str(smolvlm)).tokenizer
    ids = np.array([*tokenizer.encode("A cat. red"), tokenizer.special_tokens.eos])
    caption = Caption(tokenizer.decode(ids), 0.0, ids, np.ones(len(ids)))
    by_word = attention_by_word(tokenizer, caption, np.arange(len(ids))[:, None])
    # The space before "cat." is a token of its own, which counts for the word after it.
    assert by_word.tolist() == [[0], [3], [6]]


def test_n_best_lists_and_figures(trained, colours, tmp_path, cli):
    photos = [write_photo(tmp_path / folder / "a.png", (220, 30, 30)) for folder in ("x", "y")]
    photos[1] = tmp_path / "x/../y/a.png"
    status, output, _ = cli(
        "caption", trained, *photos, "--top", 3, "--attention", tmp_path / "out", "--json"
    )
    assert status == 0
    for result in json.loads(output):
        assert result["top"][0].items() <= result.items()
        scores = [entry["log_probability"] for entry in result["top"]]
        assert scores == sorted(scores, reverse=True)
        assert len({entry["caption"] for entry in result["top"]}) == 3
        tokens = len(result["caption"].split()) + 1
        assert result["mean_log_probability"] == pytest.approx(scores[0] / tokens)
    assert sorted(map(str, (tmp_path / "out").rglob("*.png"))) == sorted(
        result["attention"] for result in json.loads(output)
    )


@pytest.mark.slow
def test_runs_of_different_decoders_form_an_ensemble(trained, guided, colours):
    estimator, photo = CaptionEstimator.load(trained), colours / "images/21.png"
    alone, twice, mixed = (
        estimator.predict(photo, ensemble=others)[0] for others in ([], [trained], [f"{guided}:xe"])
    )
    assert twice == pytest.approx(alone, abs=1e-5)
    assert mixed["log_probability"] != pytest.approx(alone["log_probability"], abs=1e-3)
    assert estimator.evaluate(stage="scst", ensemble=[f"{guided}:xe"])["signature"].startswith(
        "tokenizer=ptb|score-eos=no|reward=cider,-|reward-eos=yes,-|baseline=greedy,-|beam=1|ensemble=2|"
    )


def test_another_vocabulary_is_refused_by_name(trained, run_copy, colours, cli):
    words = read(run_copy / "vocabulary.json")["words"]
    write_json(run_copy / "vocabulary.json", {"words": [*words, "zebra"]})
    write_json(run_copy / "run.json", read(run_copy / "run.json") | {"words": None})
    status, _, errors = cli("caption", trained, colours / "images", "--ensemble", run_copy)
    assert status == 2
    assert f"{trained} and {run_copy} have different vocabularies (only one has zebra)" in errors


@pytest.mark.slow
def test_the_tuned_beam_is_the_narrowest_of_the_best(trained):
    estimator = CaptionEstimator.load(trained)
    by_width = [estimator.evaluate(beam=width, stage="xe")["CIDEr"] for width in range(1, 6)]
    assert len(set(by_width)) > 1
    tuned = estimator.evaluate(beam="auto", stage="xe", split="train")
    assert tuned["beam"] == 1 + np.argmax(by_width)
    assert f"|beam={tuned['beam']}|" in tuned["signature"]


def test_the_official_tools_load_our_results(trained, colours, tmp_path, cli):
    names = {number: f"COCO_val2014_{number:012}.png" for number in (19, 20, 21)}
    (tmp_path / "photos").mkdir()
    for number, name in names.items():
        shutil.copy(colours / f"images/{number}.png", tmp_path / "photos" / name)
    references = {
        "info": {},
        "images": [{"id": number, "file_name": name} for number, name in names.items()],
        "annotations": [
            {"id": number, "image_id": number, "caption": f"all red {number}"} for number in names
        ],
    }
    data = write_json(tmp_path / "captions.json", references)
    evaluated = cli("evaluate", trained, "--data", data, "--results", tmp_path / "a.json", "--json")
    (tmp_path / "b.json").write_text(cli("caption", trained, tmp_path / "photos", "--json")[1])
    scored = json.loads(cli("score", tmp_path / "b.json", "--references", data, "--json")[1])
    assert scored["ROUGE_L"] == json.loads(evaluated[1])["ROUGE_L"]
    first, second = (
        {
            entry["image_id"]: entry["caption"]
            for entry in COCO(str(data)).loadRes(str(file)).anns.values()
        }
        for file in (tmp_path / "a.json", tmp_path / "b.json")
    )
    assert first == second
    assert first.keys() == names.keys()
