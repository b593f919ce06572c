"""The faults that long runs meet. Each test causes the real one."""

import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_data import (
    TINY,
    TINY_HSG,
    command,
    contents,
    last_weights,
    read,
    records,
    run_command,
    set_options,
)

from tfscst import CaptionEstimator
from tfscst.features.cache import list_stores
from tfscst.inference.serving.checking import LoadedExport
from tfscst.runs.folder import RunFolder

KILLING = Path(__file__).parents[1] / "helpers/killing.py"


def killed(moments, *arguments, cwd):
    """Returns where the command was killed each time. It then runs to its end."""
    script = [sys.executable, KILLING, json.dumps(moments), *map(str, arguments)]
    ended = subprocess.run(script, capture_output=True, text=True, cwd=cwd, timeout=1500)
    statuses = re.findall(r"^status (.*)", ended.stdout, re.MULTILINE)
    assert statuses == ["-9"] * len(moments) + ["0"], ended.stdout + ended.stderr
    return re.findall(r"^killed in (.*)", ended.stdout, re.MULTILINE)


def isolated(kind, script, *arguments, **options):
    """Runs a shell script with mounts, or a network, of its own."""
    unshare = ["unshare", "--map-root-user", kind, "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this system gives a process no namespaces of its own")
    arguments = [*unshare, script, "sh", *arguments]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=600, **options)


def last_line(text):
    assert "Traceback" not in text
    return text.splitlines()[-1]


@pytest.mark.slow
def test_kills_in_extraction_and_in_a_checkpoint_change_nothing(trained, colours, tmp_path):
    """SCST is branched from the run's XE weights, so that little is traced anew after a kill."""
    settings = TINY | {"cache_dir": str(tmp_path / "cache"), "checkpoint_minutes": 1e-9}
    settings |= {"init_from": f"{trained}:xe", "order": ["scst"]}
    run = tmp_path / "run"
    arguments = ["fit", "att2all", "--data", colours, "--run-dir", run, *set_options(settings)]
    shard, checkpoint = killed([("extraction", 8), ("scst", 28)], *arguments, cwd=tmp_path)
    assert "/shards/.partial-" in shard
    assert "/checkpoints/.partial-" in checkpoint
    assert last_weights(run) == last_weights(trained)
    assert [line["step"] for line in records(run, "train")] == [2, 4, 5, 6, 8, 10]
    assert not list(tmp_path.rglob(".partial-*"))


@pytest.mark.soak
def test_twenty_kills_change_nothing(guided, colours, tmp_path):
    rng = random.Random(0)
    most = {"extraction": 14, "teacher": 70, "transformation": 45, "xe": 70, "scst": 50}
    moments = [(phase, rng.randint(1, most[phase])) for phase in most for _ in range(4)]
    settings = TINY_HSG | {"cache_dir": str(tmp_path / "cache"), "checkpoint_minutes": 1e-9}
    run = tmp_path / "run"
    arguments = ["fit", "fc_hsg", "--data", colours, "--run-dir", run, *set_options(settings)]
    places = "\n".join(killed(moments, *arguments, cwd=tmp_path))
    print(places)
    assert "/checkpoints/.partial-" in places
    assert "/shards/.partial-" in places
    assert records(run) == records(guided)
    assert last_weights(run) == last_weights(guided)
    for part in ("weights", "previews", "scores"):
        assert contents(run / part) == contents(guided / part)
    assert len(list(run.glob("checkpoints/*"))) == 2
    assert not list(tmp_path.rglob(".partial-*"))


@pytest.mark.soak
def test_a_killed_export_leaves_no_version(trained, tmp_path):
    (place,) = killed([("start", 7)], "export", trained, "--to", tmp_path / "to", cwd=tmp_path)
    assert "/to/.partial-" in place
    assert sorted(path.name for path in (tmp_path / "to").glob("*") if path.name != ".lock") == [
        "1"
    ]
    assert "serving_default" in LoadedExport(tmp_path / "to/1").meta_graph.signature_def


@pytest.mark.soak
def test_a_full_disk_costs_no_checkpoint(trained, run_copy, tmp_path):
    """The last epoch is trained again, on a disk with no room for its checkpoint."""
    shutil.rmtree(max(run_copy.glob("checkpoints/*")))
    (disk := tmp_path / "disk").mkdir()
    spare = 2 * (run_copy / "weights/scst.safetensors").stat().st_size
    script = f"""
        mount -t tmpfs -o size=8m small disk && cp -r copy disk/run || exit
        head -c {spare} /dev/zero > disk/spare; cat /dev/zero > disk/filler 2> /dev/null
        rm disk/spare
        "$@"; status=$?
        cp -r disk/run after; exit $status
    """
    fit = command("fit", run_copy / "config.yaml", "--run-dir", disk / "run")
    ended = isolated("--mount", script, *fit, cwd=tmp_path)
    assert ended.returncode == 1
    assert re.search(
        r"disk/run/checkpoints/\S+ cannot be written: No space", last_line(ended.stderr)
    )
    assert contents(tmp_path / "after/checkpoints") == contents(run_copy / "checkpoints")

    CaptionEstimator(run_copy / "config.yaml", tmp_path / "after").fit()
    assert records(tmp_path / "after") == records(trained)
    assert last_weights(tmp_path / "after") == last_weights(trained)


@pytest.mark.slow
def test_features_that_would_not_fit_are_refused_before_extraction(colours, tmp_path):
    """The training photos alone would fit."""
    settings = TINY | {"encoder.grid": 16, "cache_dir": str(tmp_path)}
    features = command("features", "fc", "--data", colours, *set_options(settings))
    ended = isolated("--mount", f'mount -t tmpfs -o size=2200k small {tmp_path} && "$@"', *features)
    assert ended.returncode == 2
    assert re.fullmatch(
        r"Error: The features need 2.5 MB, .* Lower encoder\.grid.*\n", ended.stderr
    )


@pytest.mark.slow
def test_running_out_of_memory_is_explained(colours, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (2**33, 2**33))

    settings = set_options(TINY | {"decoder.units": 50_000})
    arguments = ["fit", "fc", "--data", colours, "--run-dir", tmp_path, *settings]
    ended = run_command(*arguments, preexec_fn=limit)
    assert ended.returncode == 1
    assert re.match("Error: Out of memory.*micro_batches", last_line(ended.stderr))
    assert read(tmp_path / "status.json")["state"] == "failed"


@pytest.mark.parametrize("bad", [np.nan, 1e6])
def test_nan_in_features_ends_the_run(bad, colours, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (features := tmp_path / "features").mkdir()
    for index in range(25):
        np.save(features / f"{index:02}.npy", np.full((2, 4), bad if index == 7 else 1.0))
    status, _, errors = cli("fit", "fc", "--data", colours, "--features", features)
    assert status == 1
    assert re.search(r"07\.npy holds NaN.*Make", errors)


def test_a_second_trainer_is_refused_until_the_first_dies(run_copy, cli):
    hold = f"with RunFolder({str(run_copy)!r}).locked(): input('held\\n')"
    holder = [sys.executable, "-c", f"from tfscst.runs.folder import RunFolder\n{hold}"]
    fit = ["fit", RunFolder(run_copy).config_file, "--run-dir", run_copy]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"held\n"
        status, _, errors = cli(*fit)
        first.send_signal(signal.SIGKILL)
    assert (status, "Another process is training" in errors) == (2, True)
    assert cli(*fit)[0] == 0


@pytest.mark.slow
def test_two_runs_fill_one_cache_and_encode_no_photo_twice(colours, tmp_path):
    settings = set_options(TINY | {"cache_dir": str(tmp_path)})
    features = command("features", "fc", "--data", colours, *settings)
    both = [subprocess.Popen(features, stdout=subprocess.PIPE) for _ in range(2)]
    assert {process.communicate(timeout=300)[0] for process in both} == {
        b"Cached: 19 train and 6 val photos.\n"
    }
    (store,) = list_stores(tmp_path)
    photo_bytes = 5 * 192 * 2
    assert (store["photos"], store["bytes"] // photo_bytes) == (25, 25)


@pytest.mark.soak
def test_without_a_network_only_an_encoder_that_was_never_fetched_fails(colours, tmp_path):
    from huggingface_hub import snapshot_download

    snapshot_download("timm/resnet18.a1_in1k", allow_patterns=["*.json", "*.safetensors"])
    script = """
        "$@" --set data.limit=2 && echo demo
        set -- "$@" --data "$COLOURS" --set data.limit=2
        "$@" --set encoder.preset=hf://timm/resnet18.a1_in1k && echo cached
        HF_HUB_CACHE=empty timeout 60 "$@" --set encoder.preset=hf://timm/resnet18.a1_in1k
    """
    environment = os.environ | {"COLOURS": str(colours)}
    ended = isolated("--net", script, *command("features", "fc"), cwd=tmp_path, env=environment)
    assert re.findall("^(?:demo|cached)$", ended.stdout, re.MULTILINE) == ["demo", "cached"]
    assert ended.returncode == 2
    assert "folder" in last_line(ended.stderr)
