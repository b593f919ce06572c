"""A pretrained captioner's files and tokenizer, and what users are told when they are unfit."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tiny_smolvlm import write_smolvlm

from tfscst import InputError, References, Vocabulary
from tfscst.config.loading import dump_config, load_config
from tfscst.models.smolvlm.base_model import PretrainedModel
from tfscst.text.metrics.scorer import Scorer
from tfscst.training.rewards.cider import CiderD
from tfscst.training.rewards.word_ids import OnScorerWords


@pytest.fixture(scope="module")
def tokenizer(smolvlm):
    return PretrainedModel.open(str(smolvlm)).tokenizer


@pytest.mark.parametrize(
    ("caption", "written"),
    [
        ("A red wall , by NASA .", "A red wall, by NASA."),
        ("  Quoi ?  Un cafe\u0301\n.5 m", "Quoi ? Un café .5 m"),
        ("两只狗。كلب 🐕", "两只狗。كلب 🐕"),
        ("an <image><end_of_utterance> tag", "an <image><end_of_utterance> tag"),
    ],
)
def test_captions_keep_their_case_and_punctuation(tokenizer, caption, written):
    ids, tokens = tokenizer.encode(caption), tokenizer.special_tokens
    assert not {*ids} & {tokens.eos, *tokens.banned}
    assert tokenizer.decode([*ids, tokens.eos, *ids]) == written


@given(st.lists(st.sampled_from([*range(0, 300, 3), 0x20, 0x0A, 0x85, 0xC2, 0xE7]), max_size=12))
def test_a_graph_writes_the_same_text_even_from_broken_characters(tokenizer, ids):
    padded = tf.constant([*ids, tokenizer.special_tokens.eos, tokenizer.special_tokens.pad])
    assert tokenizer.graph_text().for_people(padded).numpy().decode() == tokenizer.decode(ids)


def test_the_reward_of_subwords_is_the_scorers_cider(tokenizer):
    references = [["A red wall .", "The wall isn't blue"], ["Two dogs run."], ["A green wall"]]
    captions = ["THE wall isn't new, odd or red!", "Two dogs, two dogs.", "a green-ish wall"]
    encoded = References(references, Vocabulary([]))
    reward = OnScorerWords(CiderD(encoded, eos=False), tokenizer, encoded)
    ids = np.full((3, 1, 40), tokenizer.special_tokens.pad)
    for row, caption in zip(ids, captions, strict=True):
        tokens = [*tokenizer.encode(caption), tokenizer.special_tokens.eos]
        row[0, : len(tokens)] = tokens
    batch, wanted = {"references": encoded.padded(range(3))}, Scorer(references)
    assert np.ravel(reward(ids, batch)) == pytest.approx(wanted.cider_by_image(captions), abs=1e-5)

    with_eos = OnScorerWords(CiderD(encoded), tokenizer, encoded)
    cut_off = np.where(ids == tokenizer.special_tokens.eos, tokenizer.special_tokens.pad, ids)
    assert with_eos(ids, batch)[2, 0] > with_eos(cut_off, batch)[2, 0]


def test_the_hash_follows_the_weights_and_not_the_files(smolvlm, tmp_path):
    folders = smolvlm, write_smolvlm(tmp_path / "a", shards=3), write_smolvlm(tmp_path / "b", 1)
    whole, sharded, other = (PretrainedModel.open(str(folder)).digest for folder in folders)
    assert whole == sharded != other


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "it has no config.json"),
        ("config.json", '{"model_type": "blip"}', "not a supported captioner: its type is blip"),
        ("config.json", '{"model_type": "idefics3"}', "vision_config is missing"),
        ("model.safetensors", None, "model.safetensors of .* is missing"),
        ("model.safetensors", "cut short", "model.safetensors of .* is damaged"),
        ("tokenizer.json", None, "tokenizer.json of .* is missing"),
        ("tokenizer.json", "{}", "tokenizer.json of .* is damaged"),
        ("preprocessor_config.json", None, "preprocessor_config.json of .* is missing"),
    ],
)
def test_an_unfit_folder_is_named_with_its_fault(smolvlm, tmp_path, file, content, message):
    folder = shutil.copytree(smolvlm, tmp_path / "model")
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(InputError, match=message):
        PretrainedModel.open(str(folder))


def test_a_variant_that_would_be_computed_wrongly_is_refused(tmp_path):
    folder = write_smolvlm(tmp_path / "model", rope_scaling={"rope_type": "llama3"})
    with pytest.raises(InputError, match=r"text_config\.rope_scaling is"):
        PretrainedModel.open(str(folder))


def test_a_failed_download_is_one_message(cli, monkeypatch, colours):
    def refuse(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    status, _, errors = cli("caption", "hf://some/model", colours / "images/00.png")
    assert (status, errors.count("\n")) == (2, 1)
    assert "'hf://some/model' could not be downloaded" in errors


@pytest.mark.parametrize(
    ("key", "value"),
    [("encoder.preset", "hf://a/b"), ("data.features", "f"), ("decoder.units", 8)],
)
def test_settings_that_would_have_no_effect_are_refused(key, value):
    with pytest.raises(InputError, match=f"{key.split('.')[1]} does not apply"):
        load_config("pretrained", {"data.path": "d", key: value})


def test_a_runs_config_names_no_other_encoder():
    assert "dinov2" not in json.dumps(dump_config(load_config("pretrained", {"data.path": "d"})))
