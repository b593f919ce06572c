"""The commands as users run them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from made_up_runs import write_run
from small_data import TINY, run_command, set_options, write_json

from tfscst.cli.runs import show_run
from tfscst.runs.folder import RunFolder

ROOT = Path(__file__).parents[2]


def fit_arguments(data, run_dir, **overrides):
    return ["att2all", "--data", data, "--run-dir", run_dir, *set_options(TINY | overrides)]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--help"], 0),
        (["data", "{data}"], 0),
        (["score", "{results}", "--references", "{data}"], 0),
        (["cache"], 0),
        (["compare", "{run}"], 0),
        (["fit", "fc", "--set", "decoder.unit=3"], 2),
        (["fit", "fc", "--data", "absent"], 2),
        (["fit", "fc_hsg", "--data", "{data}", "--set", "order=[xe]"], 2),
        (["caption", "{run}", "absent.jpg"], 2),
        (["evaluate", "{run}", "--split", "vall"], 2),
    ],
)
def test_tensorflow_is_not_imported_for(arguments, status, colours, trained, tmp_path):
    results = write_json(tmp_path / "results.json", [{"image_id": "00.png", "caption": "red"}])
    arguments = [
        argument.format(data=colours, results=results, run=trained) for argument in arguments
    ]
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tfscst", *arguments],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env={"TFSCST_CACHE": str(tmp_path)},
    )
    imported = re.findall(r"^import time:.*\| +(\w+)", ended.stderr, re.MULTILINE)
    assert ended.returncode == status
    assert "typer" in imported
    assert not {"tensorflow", "keras"} & set(imported)
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "att2al"], "Did you mean 'att2all'"),
        (["fit", "fc", "--images", "{data}"], "Add --data"),
        (["fit", "fc", "--data", "{data}", "--set", "encoder.preset=absent"], "not a folder"),
        (
            ["fit", "fc", "--data", "{data}", "--run-dir", "{data}/dataset.json"],
            "cannot be written",
        ),
        (["fit", "hsg", "--data", "{data}", "--set", "decoder.kind=transformer"], "HSG guides a"),
        (["data", "{data}/images"], "no captions in a known layout"),
        (["data", "[/]\x1b[31m"], r"[/]\x1b[31m: no such file"),
        (["data", "~nobody-here/x"], "no such file"),
        (["caption", "{data}", "{data}"], "is not a run"),
        (["caption", "{run}", "{data}", "--beam", "0"], "from 1 to"),
        (["caption", "{run}", "{data}/dataset.json"], "No photo can be read"),
        (["caption", "{run}", "{data}", "--beam", "wide"], "or auto"),
        (["caption", "{run}", "{data}", "--beam", "2", "--top", "3"], "--top is 3"),
        (["caption", "{run}", "{data}", "--ensemble", "absent"], "absent is not a run"),
        (["evaluate", "{run}", "--results", "{data}"], "no file can be written"),
        (["evaluate", "{run}", "--features", "{data}"], "trained on photos"),
        (["fit", "fc", "--features", "{data}"], "Add --data"),
        (["fit", "fc", "--data", "{data}", "--features", "{data}"], "holds no .npy"),
        (["evaluate", "{run}:xe"], "add --stage xe"),
        (["export", "{run}", "--to", "{data}/dataset.json"], "no file can be written"),
        (["compare", "{run}:sct"], "Did you mean 'scst'"),
        (["evaluate", "{run}", "--stage", "sct"], "Did you mean 'scst'"),
        (["score", "{data}/dataset.json", "--references", "{data}"], "results are a list"),
    ],
)
def test_bad_input_gets_one_message(
    arguments, message, cli, colours, trained, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, output, errors = cli(
        *(argument.format(data=colours, run=trained) for argument in arguments)
    )
    assert (status, output) == (2, "")
    assert errors.startswith("Error: ")
    assert errors.count("\n") == 1
    assert message in errors
    assert not list(tmp_path.glob("runs/*"))


def test_features_fills_the_cache_that_cache_lists(cli, colours, tmp_path, monkeypatch):
    monkeypatch.setenv("TFSCST_CACHE", str(tmp_path))
    status, output, _ = cli("features", "fc", "--data", colours, *set_options(TINY))
    assert (status, output) == (0, "Cached: 19 train and 6 val photos.\n")
    assert re.search(r"builtin:random +32 +2 +25 ", cli("cache")[1])


def test_the_estimated_size_of_features_counts_each_view_of_a_training_photo(cli, colours):
    options = set_options({"encoder.augment": True, "encoder.views": 4, "encoder.grid": 2})
    found = json.loads(cli("data", colours, "--json", *options)[1])
    cached = 4 * found["splits"]["train"] + found["splits"]["val"]
    assert found["feature_bytes"] == cached * 5 * 768 * 2


def test_the_untrained_row_needs_scores_from_before_the_first_stage(tmp_path, capsys):
    run = RunFolder(write_run(tmp_path))
    results = run.results()
    for stage, is_shown in (("scst", False), ("xe", True)):
        results[stage].start_scores = {"CIDEr": 0.012}
        run.write_results(results)
        show_run(run.path)
        assert bool(re.search(r"untrained +1\.2\b", capsys.readouterr().out)) == is_shown


@pytest.mark.slow
def test_a_stage_compiles_in_its_first_epoch_only(colours, tmp_path):
    """With a short last batch, and schedules that change every epoch."""
    run, programs = tmp_path / "run", tmp_path / "programs"
    arguments = fit_arguments(colours, run, **{"stages.xe.decay": {"factor": 0.5, "every": 1}})
    environment = os.environ | {"XLA_FLAGS": f"--xla_dump_to={programs}", "TF_XLA_FLAGS": ""}
    assert run_command("fit", *arguments, env=environment).returncode == 0
    compiled = [dump.stat().st_mtime for dump in programs.glob("*before_optimizations.txt")]
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    ends = [line["time"] for line in lines if line["kind"] == "validation"]
    by_epoch, _ = np.histogram(compiled, [0, *ends])
    assert (by_epoch > 0).tolist() == [True, False, False, True, False]


@pytest.mark.slow
def test_without_a_dataset_the_demo_trains_and_shows_captions(tmp_path):
    small = {"data.limit": 20, "decoder.units": 8, "order": ["xe"], "stages.xe.epochs": 1}
    config = ROOT / "configs/att2all.yaml"
    ended = run_command(config, *set_options(small), module="tfscst.fit", cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.startswith("No dataset was given")
    assert re.search(r"reference +\w.*\n +xe ", ended.stdout)
    assert list(tmp_path.glob("runs/att2all-demo-*/weights/xe.safetensors"))


@pytest.mark.soak
def test_the_demo_learns_from_the_images_and_gains_from_scst(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    monkeypatch.delenv("TF_XLA_FLAGS")
    ended = run_command(ROOT / "configs/att2all.yaml", module="tfscst.fit", cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert re.search(r"reference +\w.*\n +xe +\w.*\n +scst +\w", ended.stdout)
    (results,) = tmp_path.glob("runs/att2all-demo-*/results.json")
    xe, scst = (
        stage["best_scores"] for stage in json.loads(results.read_text())["stages"].values()
    )
    assert xe["CIDEr"] > 2.5 * xe["CIDEr_shuffled"]
    assert scst["CIDEr"] > xe["CIDEr"] + 0.1
    assert int(re.search(r"shape rightly: xe \d+%, scst (\d+)%", ended.stdout)[1]) >= 90
