"""`match` on a tiny SigLIP, against NumPy. test_transformers.py has the real one."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from small_data import branch, records, write_json
from tiny_siglip import LENGTH, WORDS

from tfscst import CaptionEstimator, InputError
from tfscst.config.loading import load_config
from tfscst.config.settings import EncoderSettings
from tfscst.data.datasets import load_dataset
from tfscst.features.encoder import Encoder
from tfscst.features.siglip_text import TextEncoder
from tfscst.inference import match


def embedded(folder, words):
    """A one-layer text tower of two heads, from the paper's description."""
    stored = safetensors.numpy.load_file(folder / "model.safetensors")
    weights = {name.removeprefix("text_model."): stored[name].astype("f8") for name in stored}
    ids = [WORDS.index(word) if word in WORDS else 2 for word in words][: LENGTH - 1]
    ids = [*ids, 1, *[0] * LENGTH][:LENGTH]

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["embeddings.token_embedding.weight"][ids]
    x = x + weights["embeddings.position_embedding.weight"]
    layer = "encoder.layers.0"
    normed = norm(x, f"{layer}.layer_norm1")
    q, k, v = (np.hsplit(dense(normed, f"{layer}.self_attn.{name}_proj"), 2) for name in "qkv")
    scores = np.exp(q @ np.swapaxes(k, 1, 2) / 6**0.5)
    attended = np.hstack(scores / scores.sum(-1, keepdims=True) @ v)
    x = x + dense(attended, f"{layer}.self_attn.out_proj")
    h = dense(norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
    h = h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3)))
    return dense(norm((x + dense(h, f"{layer}.mlp.fc2"))[-1], "final_layer_norm"), "head")


@pytest.fixture
def wanted(siglip):
    """Returns the cosine of a photo's mean feature and `embedded`."""
    encoder = Encoder(match.MATCH_ENCODER)

    def cosine(photo, caption):
        ((mean, _),) = encoder.encode_files([Path(photo)])
        vectors = mean.astype("f8"), embedded(siglip, caption.lower().rstrip(".").split())
        return np.dot(*vectors) / np.prod(np.linalg.norm(vectors, axis=1))

    return cosine


@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-4), ("int8", 0.3)])
def test_the_text_tower(siglip, precision, error):
    captions = {"A RED wall!": "a red wall", "": "", "all " * 9: "all " * 9, "the zebra": "the x"}
    found = TextEncoder.open(str(siglip), precision).embed(list(captions))
    reference = [embedded(siglip, words.split()) for words in captions.values()]
    np.testing.assert_allclose(found, reference, atol=error)


def test_match_shares_the_features_of_auto():
    assert load_config("auto", {"data.path": "."}).encoder == match.MATCH_ENCODER


def test_another_siglip_gets_photos_of_its_own_size(wanted, siglip, colours, monkeypatch):
    monkeypatch.setattr(match, "MATCH_ENCODER", EncoderSettings(preset="other", image_size=224))
    config = load_config("auto", {"data.path": str(colours)})
    example = load_dataset(config.data).examples[0]
    (found,) = match.Matcher(config, preset=str(siglip)).scores([example])
    assert found == pytest.approx([wanted(example.photo, c) for c in example.captions], abs=2e-3)


def test_scripts_that_it_cannot_read_are_refused():
    match.check_judgeable(["A dog", "一只狗", "كلب", "Собака", "42", ""])
    match.check_judgeable(["ውሻ", "A dog"])
    with pytest.raises(InputError, match="cannot read 2 of these 3 captions, such as 'ውሻ'"):
        match.check_judgeable(["ውሻ", "ድመት", "A dog"])


def test_data_lists_each_captions_match_and_embeds_it_once(wanted, colours, cli, monkeypatch):
    rows = list(map(json.loads, cli("data", colours, "--match", "--list")[1].splitlines()))
    for row in rows[:3]:
        cosines = [wanted(row["image"], caption) for caption in row["captions"]]
        assert row["match"] == pytest.approx(cosines, abs=2e-3)

    monkeypatch.delattr(TextEncoder, "embed")
    worst = json.loads(cli("data", colours, "--match", "--json")[1])["worst_matches"]
    training = sorted(each for row in rows if row["split"] == "train" for each in row["match"])
    assert [row["match"] for row in worst] == training[:20]
    assert f"{worst[0]['image']}  {worst[0]['caption']}" in cli("data", colours, "--match")[1]


def test_score_needs_photos_or_references(wanted, colours, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    captions = {"00.png": "A red wall.", "01.png": "all blue"}
    results = [{"image_id": name, "caption": caption} for name, caption in captions.items()]
    path = write_json(tmp_path / "results.json", results)
    mean = np.mean([wanted(colours / "images" / name, captions[name]) for name in captions])
    alone = json.loads(cli("score", path, "--match", "--images", colours, "--json")[1])
    both = json.loads(cli("score", path, "--match", "--references", colours, "--json")[1])
    assert [alone["match"], both["match"]] == pytest.approx([mean, mean], abs=2e-3)
    assert ("CIDEr" in alone, "CIDEr" in both, alone["images"]) == (False, True, 2)
    assert f"{100 * alone['match']:.1f}" in cli("score", path, "--match", "--images", colours)[1]
    assert "2 of the 2 photos were not found" in cli("score", path, "--match")[2]
    assert "Give --references PATH, or --match" in cli("score", path)[2]


@pytest.mark.slow
def test_caption_and_evaluate_agree(wanted, trained, colours, monkeypatch):
    monkeypatch.setenv("PATH", "")
    estimator = CaptionEstimator.load(trained)
    photos = sorted(colours.glob("images/*"))[19:]
    results = estimator.predict(photos, match=True)
    cosines = [wanted(result["image"], result["caption"]) for result in results]
    assert [result["match"] for result in results] == pytest.approx(cosines, abs=2e-3)
    assert estimator.evaluate(match=True)["match"] == pytest.approx(np.mean(cosines), abs=2e-3)
    for entry in estimator.predict(photos[:2], top=2, match=True)[1]["top"]:
        assert entry["match"] == pytest.approx(wanted(photos[1], entry["caption"]), abs=2e-3)
        assert 0 < entry["confidence"] < 1


@pytest.mark.slow
def test_match_is_a_reward(wanted, trained, colours, tmp_path):
    run = branch(tmp_path / "run", trained, colours, reward="match", epochs=1, kl=0.1).run_dir
    for preview in json.loads((run / "previews/scst-0001.json").read_text())["images"]:
        sample = preview["sample"]
        assert sample["reward"] == pytest.approx(
            wanted(preview["photo"], sample["caption"]), abs=2e-3
        )
    assert "reward" in records(run, "validation")[0]
