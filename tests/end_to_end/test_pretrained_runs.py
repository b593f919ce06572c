"""Runs on a pretrained captioner: a tiny random one, and once the real one."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image, ImageDraw
from small_data import last_weights, read, records, run_command, set_options
from tiny_smolvlm import SETTINGS, write_smolvlm

from tfscst import CaptionEstimator, InputError, TrainingError
from tfscst.config.loading import load_config
from tfscst.inference.serving.checking import LoadedExport, all_nodes
from tfscst.training.resolving import resolve_config

OF_SCST = {
    "reward": {"cider": 1, "bleu": 0.5, "rouge": 0.5},
    "baseline": "greedy",
    "kl": 0.05,
    "updates": 2,
    "scale_advantage": True,
}


@pytest.fixture(scope="module")
def settings(smolvlm):
    of_scst = {f"stages.scst.{key}": value for key, value in OF_SCST.items()}
    return SETTINGS | of_scst | {"decoder.preset": str(smolvlm)}


@pytest.fixture(scope="module")
def adapted(settings, colours, once):
    """A finished run, which tests must leave unchanged."""
    return once(
        "adapted", lambda run: CaptionEstimator("pretrained", run, overrides=settings).fit(colours)
    )


@pytest.mark.slow
def test_training_starts_from_the_untrained_score_and_stores_only_adapters(
    adapted, smolvlm, colours, cli, monkeypatch
):
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    validated = {(line["stage"], line["epoch"]): line for line in records(adapted, "validation")}
    xe = read(adapted / "results.json")["stages"]["xe"]
    assert xe["start_scores"]["CIDEr"] == validated["xe", 0]["CIDEr"] < 0.1
    assert validated["scst", 0]["CIDEr"] == xe["best_scores"]["CIDEr"] > 1
    assert all(line["kl"] > 0 for line in records(adapted, "train") if line["stage"] == "scst")
    for file in adapted.glob("*/**/*.safetensors"):
        assert all(
            "lora_" in name or name == "iterations" for name in safetensors.numpy.load_file(file)
        )

    status, printed, _ = cli("evaluate", adapted, "--stage", "xe", "--json")
    assert (status, json.loads(printed)["CIDEr"]) == (0, pytest.approx(xe["best_scores"]["CIDEr"]))
    status, printed, _ = cli("evaluate", smolvlm, "--data", colours, "--json")
    assert (status, json.loads(printed)["images"]) == (0, 6)
    assert json.loads(printed)["stage"] == "untrained"
    assert "--data PATH" in cli("evaluate", smolvlm)[2]


@pytest.mark.slow
def test_captions_are_written_as_the_references_were(adapted, colours, tmp_path):
    photos = [colours / f"images/{index}.png" for index in (21, 22, 23)]
    results = CaptionEstimator.load(adapted).predict(photos, top=3, attention=tmp_path)
    for result, name in zip(results, ("red", "green", "blue"), strict=True):
        wanted = {f"A {name} wall.", f"the wall is {name}", f"all {name}"}
        assert {result["text"], result["caption"]} <= wanted
        assert f"A {name} wall." in [caption["text"] for caption in result["top"]]
    assert len(list(tmp_path.glob("*.png"))) == 3


@pytest.mark.slow
def test_another_base_model_is_refused_and_a_moved_one_is_not(adapted, colours, tmp_path):
    run, other = shutil.copytree(adapted, tmp_path / "run"), write_smolvlm(tmp_path / "other", 1)
    config = (run / "config.yaml").read_text()
    original, photo = load_config(run / "config.yaml").decoder.preset, colours / "images/00.png"
    (run / "config.yaml").write_text(config.replace(original, str(other)))
    for use in (
        lambda: CaptionEstimator.load(run).predict(photo),
        CaptionEstimator(run / "config.yaml", run, overrides={"stages.scst.epochs": 3}).fit,
        CaptionEstimator(run / "config.yaml", tmp_path / "b", overrides={"init_from": run}).fit,
    ):
        with pytest.raises(InputError, match="another base model"):
            use()
    moved = write_smolvlm(tmp_path / "moved", shards=2)
    (run / "config.yaml").write_text(config.replace(original, str(moved)))
    assert "red" in CaptionEstimator.load(run).predict(photo)[0]["text"]


def test_too_little_memory_is_said_before_any_work(
    settings, smolvlm, colours, tmp_path, monkeypatch
):
    monkeypatch.setattr("tfscst.models.smolvlm.family.memory_within_reach", lambda: 10**9 + 200_000)
    with pytest.raises(TrainingError, match=r"Out of memory.*Raise stages\.xe\.micro_batches"):
        CaptionEstimator("pretrained", tmp_path / "run", overrides=settings).fit(colours)
    assert not (tmp_path / "run").exists()
    monkeypatch.setattr("tfscst.models.smolvlm.family.memory_within_reach", lambda: 10**8)
    with pytest.raises(TrainingError, match=r"Out of memory.*smaller model"):
        CaptionEstimator.load(smolvlm).predict(colours / "images/00.png")


def test_policy_gradient_needs_enough_photos_or_to_be_asked_for(smolvlm, colours, monkeypatch):
    def resolved(**overrides):
        given = {"data.path": colours, "decoder.preset": smolvlm} | overrides
        return resolve_config(load_config("pretrained", given))

    config, dataset = resolved()
    assert config.order == ["xe"]
    assert resolved(order=["xe", "scst"])[0].order == ["xe", "scst"]
    least = "tfscst.models.smolvlm.family._LEAST_PHOTOS_FOR_POLICY_GRADIENT"
    monkeypatch.setattr(least, len(dataset.split("train")))
    assert resolved()[0].order == ["xe", "scst"]
    assert resolved(order=["xe"])[0].order == ["xe"]


def test_the_length_limit_grows_for_scripts_of_many_tokens(smolvlm, colours, tmp_path):
    rows = [f"{photo},{'狗' * 20}" for photo in sorted(colours.glob("images/*.png"))]
    (tmp_path / "a.csv").write_text("\n".join(["image,caption", *rows]), "utf-8")

    def limit(data, overrides):
        config = load_config(
            "pretrained", {"data.path": data, "decoder.preset": smolvlm} | overrides
        )
        return resolve_config(config)[0].decoder.max_length

    assert limit(tmp_path / "a.csv", {}) == 1 + 3 * 20 + 1
    assert (limit(tmp_path / "a.csv", {"decoder.max_length": 9}), limit(colours, {})) == (9, 40)


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_weights(adapted, settings, colours, tmp_path, stop_at):
    """The KL term's starting adapters must come from the checkpoint."""
    overrides = settings | {"init_from": f"{adapted}:xe", "order": ["scst"]}
    estimator = CaptionEstimator("pretrained", tmp_path / "run", overrides=overrides)
    stop_at(("Validating", 1), ("scst epoch 2/2", 2))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(colours)
    estimator.fit(colours)
    found, wanted = (
        safetensors.numpy.load(last_weights(run)) for run in (tmp_path / "run", adapted)
    )
    # Without XLA, the order of a sum may differ between processes. The stage moves weights by 3e-3.
    for name, values in wanted.items():
        np.testing.assert_allclose(found[name], values, rtol=0, atol=1e-6)


@pytest.mark.soak
def test_two_replicas_in_micro_batches_train_as_one_does(adapted, settings, colours, tmp_path):
    overrides = settings | {"init_from": f"{adapted}:xe", "order": ["scst"], "cpu_replicas": 2}
    options = set_options(overrides | {"stages.scst.micro_batches": 2})
    ended = run_command("fit", "pretrained", "--data", colours, "--run-dir", tmp_path, *options)
    assert ended.returncode == 0, ended.stderr
    found, wanted = (safetensors.numpy.load(last_weights(run)) for run in (tmp_path, adapted))
    for name, start in safetensors.numpy.load_file(adapted / "weights/xe.safetensors").items():
        assert np.abs(found[name] - wanted[name]).max() < 0.05 * np.abs(wanted[name] - start).max()


@pytest.mark.slow
def test_an_export_has_merged_adapters_and_writes_the_runs_text(adapted, colours, tmp_path):
    estimator, photos = CaptionEstimator.load(adapted), sorted(colours.glob("images/0[0-2].png"))
    with closing(LoadedExport(estimator.export(tmp_path, beam=2, top=2))) as export:
        request = np.array([*(photo.read_bytes() for photo in photos), b"no photo"], object)
        answer = export.call("serving_default", {"image_bytes": request})
        names = {node.attr["shared_name"].s for node in all_nodes(export.meta_graph.graph_def)}
    assert any(b"from_base_model" in name for name in names)
    assert not any(b"lora" in name for name in names)
    wanted = [result["text"] for result in estimator.predict(photos, beam=2)]
    assert [text.decode() for text in answer["text"]] == [*wanted, ""]


@pytest.mark.soak
def test_the_published_model_captions_a_photo_with_no_training(tmp_path, cli):
    picture = Image.new("RGB", (300, 300), "white")
    ImageDraw.Draw(picture).ellipse((60, 60, 240, 240), "red")
    picture.save(tmp_path / "a.png")
    status, printed, _ = cli(
        "caption", "hf://HuggingFaceTB/SmolVLM-256M-Instruct", tmp_path / "a.png"
    )
    assert status == 0
    assert "red circle" in printed.lower()
