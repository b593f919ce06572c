"""How a run chooses, tells and records its number types, and how other machines then use it."""

import json
import shutil
from pathlib import Path

import pytest
from small_data import read, records
from tiny_smolvlm import SETTINGS

from tfscst import CaptionEstimator, InputError
from tfscst.config.loading import load_config
from tfscst.inference.loader import ModelLoader
from tfscst.models.registry import open_family
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import open_ensemble
from tfscst.runs.older_formats.settings import with_rules_of
from tfscst.runs.resuming import with_origins_settings
from tfscst.support import precision

RELEASES = Path(__file__).parents[1] / "compatibility/releases"


@pytest.mark.slow
def test_a_run_in_int8_scores_as_it_validated_and_also_works_in_float32(
    smolvlm, colours, tmp_path, cli, messages, monkeypatch
):
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    run, photo = tmp_path / "run", colours / "images/21.png"
    settings = SETTINGS | {"decoder.preset": str(smolvlm), "order": ["xe"]}
    in_int8 = settings | {"encoder.precision": "int8"}
    CaptionEstimator("pretrained", run, overrides=in_int8).fit(colours)
    assert "Precision: encoder in int8, decoding in int8, stage xe in float32." in messages
    assert read(run / "run.json")["precision"]["decoding"] == "int8"
    scores = [line["CIDEr"] for line in records(run, "validation")]
    assert scores[0] < 0.1 < 1 < max(scores)

    _, printed, told = cli("evaluate", run, "--json")
    assert json.loads(printed)["CIDEr"] == pytest.approx(max(scores))
    assert "The encoder and the language model run in int8" in told
    messages.clear()
    loader = ModelLoader()
    for folder in (run, shutil.copytree(run, tmp_path / "copy")):
        loader.load(open_ensemble([str(folder)], None))
    assert messages.count("The encoder and the language model run in int8, for speed.") == 1
    fast = CaptionEstimator.load(run).predict(photo, attention=tmp_path / "figures")[0]
    _, printed, told = cli("caption", run, photo, "--precision", "float32", "--json")
    (exact,) = json.loads(printed)
    assert "int8" not in told
    assert exact["text"] == fast["text"]
    assert 0 < abs(exact["log_probability"] - fast["log_probability"]) < 0.2

    longer = settings | {"encoder.precision": "auto", "stages.xe.epochs": 7}
    CaptionEstimator("pretrained", run, overrides=longer).fit(colours)
    (change,) = records(run, "change")
    assert change["settings"]["precision of encoder"] == ["int8", "float32"]
    assert set(read(run / "run.json")["precision"].values()) == {"float32"}


def test_stored_runs_stay_in_float32_and_resume_and_are_fine_tuned_in_it(tmp_path):
    configs = list(RELEASES.rglob("config.yaml"))
    assert len(configs) > 4
    for path in configs:
        stored = RunFolder(shutil.copytree(path.parent, tmp_path / "run")).config()
        tuned = with_origins_settings(load_config("small", {"init_from": str(tmp_path / "run")}))
        for config in (stored, with_rules_of(stored, load_config("small")), tuned):
            assert (config.precision, config.encoder.precision) == ("float32", "float32")
        shutil.rmtree(tmp_path / "run")


def test_leaving_out_a_16_bit_precision_undoes_it():
    rounded = load_config("small", {"precision": "float16", "encoder.precision": "bfloat16"})
    resumed = with_rules_of(rounded, load_config("small"))
    assert (resumed.precision, resumed.encoder.precision) == ("auto", "auto")


def test_a_pack_keeps_the_runs_own_setting(trained, tmp_path):
    packed = CaptionEstimator.load(trained, precision="int8").pack(tmp_path / "packed")
    assert RunFolder.open(packed).config().encoder.precision == "auto"


def test_an_unknown_precision_is_refused(smolvlm):
    with pytest.raises(InputError, match="Choose auto, int8 or float32"):
        CaptionEstimator.load(smolvlm, precision="int4")


@pytest.mark.parametrize(
    ("has_instructions", "seconds", "of_xe"),
    [(True, 0.5, "bfloat16"), (True, 0.9, "float32"), (False, 0.5, "float32")],
)
def test_pretrained_xe_is_in_bfloat16_where_that_is_timed_to_be_faster(
    has_instructions, seconds, of_xe, smolvlm, tmp_path, monkeypatch
):
    def chosen(**overrides):
        config = load_config("pretrained", {"decoder.preset": str(smolvlm), "data.path": "-"})
        config = config.model_copy(update=overrides)
        return [open_family(config).training_precision(config.stages[n]) for n in ("xe", "scst")]

    monkeypatch.setenv("TFSCST_CACHE", str(tmp_path))
    monkeypatch.setattr(
        precision, "cpu_gains_by_bfloat16", precision.cpu_gains_by_bfloat16.__wrapped__
    )
    monkeypatch.setattr(precision, "has_bfloat16", lambda: has_instructions)
    monkeypatch.setattr(precision, "_seconds_for_products", {"float32": 1, "bfloat16": seconds}.get)
    assert chosen() == ["float32", "float32"]  # this model is too narrow
    monkeypatch.setattr(precision, "LEAST_WIDTH_TO_GAIN", 1)
    assert chosen() == [of_xe, "float32"]
    monkeypatch.delattr(precision, "_seconds_for_products")  # the answer is remembered
    assert chosen() == [of_xe, "float32"]
    assert chosen(precision="float16") == ["float16", "float16"]


def test_the_timed_products_have_the_precision_that_is_asked_for(monkeypatch):
    types = set()
    monkeypatch.setattr("tensorflow.matmul", lambda left, *_, **__: types.add(left.dtype) or left)
    assert precision._seconds_for_products("bfloat16") > 0
    assert [each.name for each in types] == ["bfloat16"]
