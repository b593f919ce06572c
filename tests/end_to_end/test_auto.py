"""`fit` with no config, whose candidates are scaled down."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from small_data import TINY, read

from tfscst import CaptionEstimator, InputError
from tfscst.config.loading import shipped_folder
from tfscst.runs.folder import RunFolder
from tfscst.training import trial

BRIEF = {"order": ["xe"], "stages.xe.epochs": 2, "stages.xe.batch_size": 4}


@pytest.fixture
def ship(smolvlm, tmp_path, monkeypatch):
    """Changes a section of a copy of the shipped configs."""
    folder = shutil.copytree(shipped_folder(), tmp_path / "shipped")
    monkeypatch.setattr("tfscst.config.loading.shipped_folder", lambda: folder)
    monkeypatch.chdir(tmp_path)

    def change(name, section, **values):
        config = yaml.safe_load((folder / f"{name}.yaml").read_text())
        config[section] = config.get(section, {}) | values
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config))

    for name in ("auto", "small"):
        change(name, "encoder", preset=TINY["encoder.preset"], image_size=32, grid=2)
    change("small", "decoder", units=16)
    for name in ("pretrained", "pretrained_500m"):
        change(name, "decoder", preset=str(smolvlm), prompt="Go", max_length=7)
    return change


@pytest.fixture
def chosen(colours, monkeypatch):
    """Returns the config that `fit` would train."""

    def stop(run, config, *_):
        raise StopIteration(config)

    def choose():
        monkeypatch.setattr("tfscst.estimator.chief_session", stop)
        with pytest.raises(StopIteration) as stopped:
            CaptionEstimator().fit(colours)
        return stopped.value.value

    return choose


def test_the_consensus_is_the_caption_that_agrees_most():
    dogs = ["kites fly up high", "that red dog runs", "the red dog runs", "the red dog sits"]
    assert trial.consensus([dogs, ["one cat"]]) == ["the red dog runs", "one cat"]


@pytest.mark.slow
def test_auto_tries_once_and_leaves_an_ordinary_run(ship, colours, cli, stop_at, messages):
    command = ["fit", "--data", colours, *(f"--set={key}={BRIEF[key]}" for key in BRIEF)]
    stop_at(("xe epoch 2/2", 1))
    assert cli(*command)[0] == 130
    assert cli(*command)[0] == 0
    tried, chose = (line for line in messages if line.startswith(("Tried", "Chose")))
    assert "captions copied from similar training photos" in tried
    assert chose == "Chose to train a new att2all decoder on builtin:random."
    (run,) = Path("runs").glob("auto-*")
    assert RunFolder(run).results()["xe"].epochs == 2

    assert cli("fit", run / "config.yaml", "--run-dir", "again")[0] == 0
    assert read(Path("again/scores/xe-0002.json")) == read(run / "scores/xe-0002.json")
    assert sum(line.startswith("Tried") for line in messages) == 1


@pytest.mark.slow
def test_a_captioner_that_describes_the_photos_wins_after_one_round(ship, chosen, monkeypatch):
    rounds = []

    def knowing(_, examples):
        for start in range(0, len(examples), 16):
            rounds.append(start)
            yield [example.captions[0] for example in examples[start : start + 16]]

    monkeypatch.setattr(trial, "_untrained_captions", knowing)
    monkeypatch.setattr(trial, "consensus", lambda pools: ["a kite"] * len(pools))
    assert chosen().decoder.kind == "pretrained"
    assert rounds == [0]


@pytest.mark.slow
def test_the_smaller_captioner_stands_in_for_the_larger(ship, chosen, smolvlm, monkeypatch):
    ship("pretrained_500m", "decoder", preset="absent")
    monkeypatch.setattr(trial, "consensus", lambda pools: ["a kite"] * len(pools))
    assert chosen().decoder.preset == str(smolvlm)


@pytest.mark.slow
def test_a_cpu_adapts_the_smaller_captioner_to_many_captions(ship, chosen, monkeypatch):
    ship("pretrained_500m", "decoder", prompt="Larger")
    monkeypatch.setattr(trial, "_trial_ciders", lambda *_: (np.zeros(16), np.ones(16)))
    assert chosen().decoder.prompt == "Larger"
    monkeypatch.setattr(trial, "_MOST_CAPTIONS_ON_A_CPU", 3)
    assert chosen().decoder.prompt == "Go"


@pytest.mark.slow
def test_a_captioner_that_would_barely_fit_is_passed_over(ship, chosen, messages, monkeypatch):
    monkeypatch.setattr("tfscst.models.smolvlm.family.memory_within_reach", lambda: 12 * 10**8)
    assert chosen().decoder.kind == "att2all"
    assert any(line.startswith("Tried nothing") and "Out of memory" in line for line in messages)


@pytest.mark.slow
def test_models_that_cannot_be_had_are_passed_over_and_named(ship, chosen, messages, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    ship("auto", "encoder", preset="hf://absent/encoder")
    ship("pretrained_500m", "decoder", preset="hf://absent/larger")
    ship("pretrained", "decoder", preset="hf://absent/captioner")
    assert chosen().encoder.preset == "builtin:random"
    (tried,) = (line for line in messages if line.startswith("Tried nothing"))
    assert "absent/encoder' could not be downloaded" in tried
    assert "absent/larger' could not be downloaded" in tried
    assert "absent/captioner' could not be downloaded" in tried

    ship("small", "encoder", preset="hf://absent/other")
    with pytest.raises(InputError, match="absent/encoder' could not be downloaded"):
        chosen()
