"""Whole runs with other baselines, rewards and recipes."""

import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file
from small_data import (
    branch,
    last_weights,
    read,
    records,
    run_command,
    set_options,
    write_resnet,
)

from tfscst import CaptionEstimator, InputError, TrainingError

FLAKY = """
calls, failing = 0, None

def red(captions, references, images):
    global calls
    calls += 1
    assert calls != failing, "the service is down"
    return [caption.count("red") for caption in captions]
"""
FLAKY_STAGE = {"reward": {"cider": 1, "flaky:red": 0.5}, "baseline": "learned", "curriculum": True}


@pytest.fixture
def flaky(tmp_path, monkeypatch):
    (tmp_path / "flaky.py").write_text(FLAKY)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("flaky")
    del sys.modules["flaky"]


@pytest.mark.slow
def test_a_failing_reward_costs_no_step(trained, colours, tmp_path, flaky):
    """With a learned baseline, whose weights must be in the checkpoint too."""
    whole = branch(tmp_path / "whole", trained, colours, **FLAKY_STAGE).run_dir
    assert [record["sampled_words"] for record in records(whole, "train")] == [1, 1, 1, 2, 2, 2]
    for record in records(whole, "train"):
        total = record["reward/cider"] + 0.5 * record["reward/flaky:red"]
        assert record["reward"] == pytest.approx(total, abs=1e-5)
    assert read(whole / "results.json")["stages"]["scst"]["monitor"] == "reward"
    state = load_file(max(whole.glob("checkpoints/*")) / "optimizer.safetensors")
    assert state["baseline.kernel"].all()

    run, flaky.failing = tmp_path / "broken", flaky.calls + 4
    with pytest.raises(TrainingError, match="flaky:red raised AssertionError: the service is down"):
        branch(run, trained, colours, **FLAKY_STAGE)
    assert read(max(run.glob("checkpoints/*")) / "state.json")["step"] == 2
    assert "flaky:red" in read(run / "status.json")["error"]
    branch(run, trained, colours, **FLAKY_STAGE)
    assert last_weights(run) == last_weights(whole)
    assert records(run) == records(whole)


@pytest.mark.soak
@pytest.mark.usefixtures("flaky")
def test_replicas_change_nothing_with_a_reward_on_the_host(trained, colours, tmp_path):
    whole = branch(tmp_path / "whole", trained, colours, **FLAKY_STAGE).run_dir
    mirrored = set_options({"distribute": "mirrored", "cpu_replicas": 2})
    ended = run_command("fit", whole / "config.yaml", "--run-dir", "two", *mirrored, cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
    for two, one in zip(records(tmp_path / "two"), records(whole), strict=True):
        assert two == pytest.approx(one, abs=1e-3)


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("absent.module:score", "'absent.module:score' cannot be imported .there is no module"),
        ("json:scor", "has no attribute 'scor'"),
        ("math:pi", "is a float"),
        ("meteor", "needs Java"),
    ],
)
def test_what_a_later_stage_lacks_is_named_before_training(
    reward, message, colours, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=message):
        CaptionEstimator("fc", tmp_path / "run", overrides={"stages.scst.reward": reward}).fit(
            colours
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.soak
@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_meteor_trains_and_chooses_the_best_epoch(trained, colours, tmp_path):
    stage = {
        "reward": "meteor",
        "baseline": "leave_one_out",
        "validation_beam": 2,
        "reward_eos": False,
    }
    estimator = branch(tmp_path, trained, colours, **stage, variance_batches=7)
    validations, scores = records(tmp_path, "validation"), estimator.evaluate(beam=2)
    assert scores["METEOR"] == pytest.approx(max(record["METEOR"] for record in validations))
    assert validations[0]["signature"] == scores["signature"]
    assert "reward=meteor|reward-eos=no|baseline=leave_one_out|beam=2" in scores["signature"]
    assert all(record["gradient_variance"] > 0 for record in validations)
    assert all(0 < record["reward"] < 1 for record in records(tmp_path, "train"))


@pytest.fixture(scope="module")
def small_resnet(tmp_path_factory):
    return write_resnet(
        tmp_path_factory.mktemp("resnet"), blocks=[1, 1, 3, 1], widths=[64, 4, 8, 16]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "regions"),
    [
        ("fc15k", 32 + 32 + 64, 1),
        pytest.param("att2in", 64, 196, marks=pytest.mark.soak),
        pytest.param("fc2k", 64, 1, marks=pytest.mark.soak),
        pytest.param("att2all", 64, 196, marks=pytest.mark.soak),
    ],
)
def test_each_coco_recipe_trains(name, size, regions, small_resnet, colours, tmp_path):
    with pytest.raises(InputError, match="--data"):
        CaptionEstimator(f"coco/{name}", tmp_path).fit()
    small = {"encoder.preset": small_resnet, "decoder.units": 8, "decoder.max_length": 6}
    small |= {f"stages.{stage}": {"epochs": 1, "batch_size": 8} for stage in ("xe", "scst")}
    CaptionEstimator(f"coco/{name}", tmp_path, overrides=small).fit(colours)
    about = read(tmp_path / "run.json")
    assert (about["feature_size"], about["regions"]) == (size, regions)
    assert [record["step"] for record in records(tmp_path, "validation")] == [3, 6]
    xe, scst = (load_file(tmp_path / f"weights/{stage}.safetensors") for stage in ("xe", "scst"))
    assert np.abs(xe["to_logits.kernel"] - scst["to_logits.kernel"]).max() > 0
    if name == "fc15k":  # its own size and its stacked layers both take other paths in an export
        assert CaptionEstimator.load(tmp_path).export(tmp_path / "model").is_dir()
