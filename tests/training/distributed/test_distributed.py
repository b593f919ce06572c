"""Several replicas and several workers train as one device does."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file
from small_data import TINY, command, read, records, run_command, set_options
from tensorflow.python.data.ops.iterator_ops import OwnedIterator

from tfscst import CaptionEstimator, InputError
from tfscst.config.cluster import find_cluster
from tfscst.config.loading import load_config
from tfscst.features.batches import distributed
from tfscst.support.workers import WorkerGroup
from tfscst.training import strategy
from tfscst.training.strategy import warn_of_unusable_gpus

GPU_CHECK = Path(__file__).parents[3] / "benchmarks/gpu_check.py"
# Five steps of each stage, with dropout, clipping, averaging and a last batch that is uneven. Where
# a gradient cancels to near zero, Adam's first step multiplies its rounding error by 3e5 times the
# rate. So the rates are low, for replicas to agree within 1e-5.
FIVE_STEPS = {"epochs": 1, "batch_size": 4, "learning_rate": 2e-4, "average_epochs": 1}
HSG = {
    "data": {"path": "builtin:demo", "limit": 19},
    "encoder": {"preset": "builtin:random", "image_size": 32, "grid": 2},
    "decoder": {"units": 16, "max_length": 8},
    "log_every": 1,
    "stages.teacher": FIVE_STEPS,
    "stages.transformation": FIVE_STEPS | {"micro_batches": 2, "weight_decay": 0.5},
    "stages.xe": FIVE_STEPS | {"guidance": 0.3, "clip_norm": 0.5, "warmup_steps": 2},
    "stages.scst": FIVE_STEPS | {"guidance": 0.05, "weight_decay": 0.5, "baseline": "learned"},
}
STATED_SECONDS = 60


@contextmanager
def workers(folder, *arguments, of_second=()):
    """Starts two on loopback. Each has a working folder of its own, with its messages."""
    with socket.socket() as first, socket.socket() as second:
        for listener in (first, second):
            listener.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (first, second)]
    with ExitStack() as stack:
        processes = []
        for index, more in enumerate([(), of_second]):
            (own := folder / f"worker-{index}").mkdir(exist_ok=True)
            cluster = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
            process = subprocess.Popen(
                command("fit", *arguments, "--run-dir", "run", *more),
                cwd=own,
                env=os.environ | {"TF_CONFIG": json.dumps(cluster)},
                stderr=stack.enter_context((own / "messages").open("w")),
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def told(folder, index):
    text = (folder / f"worker-{index}/messages").read_text()
    assert "Traceback" not in text
    return text


def wait_for(sign, processes):
    while not sign():
        assert all(process.poll() is None for process in processes)
        time.sleep(0.005)


def assert_same_training(run, reference):
    for kind in ("train", "validation"):
        for ours, theirs in zip(records(run, kind), records(reference, kind), strict=True):
            assert ours == pytest.approx(theirs, abs=1e-5)
    for stage in read(reference / "results.json")["stages"]:
        ours, theirs = (
            load_file(folder / f"weights/{stage}.safetensors") for folder in (run, reference)
        )
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], 0, 1e-5, err_msg=f"{stage} {name}")


def fit_on_two_replicas(run, *arguments):
    ended = run_command("fit", *arguments, "--run-dir", run, "--set", "cpu_replicas=2")
    assert ended.returncode == 0, ended.stderr
    assert "on 2 mirrored CPU replicas" in ended.stderr
    return run


@pytest.fixture(scope="session")
def one_device(once):
    return once("one_device", lambda run: CaptionEstimator("fc_hsg", run, overrides=HSG).fit())


@pytest.mark.soak
def test_two_replicas_train_as_one_device(one_device, tmp_path):
    assert_same_training(fit_on_two_replicas(tmp_path, "fc_hsg", *set_options(HSG)), one_device)


def transformers_scst(transformer):
    """Returns the arguments that repeat the second stage of the Transformer's run."""
    return [
        transformer / "config.yaml",
        *set_options({"init_from": f"{transformer}:xe", "order": ["scst"]}),
    ]


def assert_repeats_scst(run, transformer):
    ours, theirs = (load_file(folder / "weights/scst.safetensors") for folder in (run, transformer))
    start = load_file(transformer / "weights/xe.safetensors")
    assert max(abs(theirs[name] - start[name]).max() for name in start) > 50e-5
    for name in theirs:
        if not name.endswith("to_key.bias"):  # its gradient is rounding alone, which Adam scales up
            np.testing.assert_allclose(ours[name], theirs[name], 0, 2e-5, err_msg=name)


@pytest.mark.soak
def test_a_transformer_trains_on_two_replicas_as_on_one(transformer, tmp_path):
    assert_repeats_scst(fit_on_two_replicas(tmp_path, *transformers_scst(transformer)), transformer)


@pytest.mark.soak
def test_a_transformer_trains_on_two_workers_as_on_one(transformer, tmp_path):
    with workers(tmp_path, *transformers_scst(transformer)) as both:
        assert [process.wait(900) for process in both] == [0, 0]
    assert_repeats_scst(tmp_path / "worker-0/run", transformer)


@pytest.mark.soak
@pytest.mark.parametrize("model", ["lstm", "aoa", "transformer", "pretrained"])
def test_gpu_check_passes_on_cpu_replicas(model, smolvlm, tmp_path):
    """It trains every objective in each precision. The Transformer needs the default encoder."""
    options = ["--cpu", "--only", model, "--preset", smolvlm, "--keep", tmp_path]
    subprocess.run([sys.executable, GPU_CHECK, *options], check=True)
    runs = tmp_path / model
    if model == "lstm":  # the other decoders have their own tests of this
        assert_same_training(runs / "replicas-float32", runs / "one-float32")
    exact = records(runs / "one-float32", "train")
    # A random pretrained captioner earns no reward, so the loss of its second stage is 0.
    for trial in ["one-bfloat16", *["replicas-float16"] * (model != "pretrained")]:
        first = records(runs / trial, "train")[0]
        in_float32 = next(line for line in exact if line["stage"] == first["stage"])
        assert first["loss"] != in_float32["loss"]
        assert first["loss"] == pytest.approx(in_float32["loss"], abs=0.01, rel=0.01)


@pytest.mark.slow
def test_two_workers_with_two_devices_each_train_as_one_device(one_device, tmp_path):
    with workers(tmp_path, "fc_hsg", *set_options(HSG | {"cpu_replicas": 2})) as both:
        assert [process.wait(900) for process in both] == [0, 0]
    assert "on 2 workers, each with 2 CPU replicas" in told(tmp_path, 0)
    assert [path.name for path in (tmp_path / "worker-1").iterdir()] == ["messages"]
    assert_same_training(tmp_path / "worker-0/run", one_device)
    stages = ("transformation", "xe", "scst")
    weights = [load_file(one_device / f"weights/{stage}.safetensors") for stage in stages]
    for before, after in pairwise(weights):  # each stage moves them far beyond the tolerance
        assert max(abs(after[name] - before[name]).max() for name in before) > 50e-5


@pytest.mark.soak
def test_two_workers_train_as_one_device_through_a_stop_and_a_death(one_device, tmp_path):
    """After the death, each goes on with two devices."""
    run, settings = tmp_path / "worker-0/run", {"cache_dir": str(tmp_path / "cache")}
    arguments = ["fc_hsg", *set_options(HSG | settings | {"checkpoint_minutes": 1e-9})]

    with workers(tmp_path, *arguments) as both:
        wait_for((run / "checkpoints/000001").exists, both)
        both[1].terminate()
        assert [process.wait(STATED_SECONDS) for process in both] == [130, 130]
    assert all("Extracting features of 19 photos" in told(tmp_path, worker) for worker in (0, 1))
    assert "Stopped. To resume" in told(tmp_path, 0)
    assert read(run / "status.json")["state"] == "stopped"

    with workers(tmp_path, *arguments) as both:
        wait_for((run / "weights/transformation.safetensors").exists, both)
        both[0].kill()
        assert both[1].wait(STATED_SECONDS) == 1
    assert "Another worker died" in told(tmp_path, 1)

    with workers(tmp_path, *arguments, "--set", "cpu_replicas=2") as both:
        assert [process.wait(900) for process in both] == [0, 0]
    assert "Resuming run on 2 workers, each with 2 CPU replicas" in told(tmp_path, 0)
    assert_same_training(run, one_device)


@pytest.mark.soak
def test_the_chief_gives_up_on_a_frozen_worker(colours, tmp_path):
    with workers(tmp_path, "fc", "--data", colours, *set_options(TINY)) as both:
        wait_for(lambda: "Training on 2 workers" in told(tmp_path, 1), both)
        both[1].send_signal(signal.SIGSTOP)
        assert both[0].wait(STATED_SECONDS) == 1
    assert "Another worker died" in read(tmp_path / "worker-0/run/status.json")["error"]


@pytest.mark.slow
def test_one_workers_refusal_is_everyones(colours, tmp_path):
    arguments = ["fc", "--data", colours, *set_options(TINY)]
    with workers(tmp_path, *arguments, of_second=["--set", "seed=1"]) as both:
        assert [process.wait(300) for process in both] == [2, 2]
    assert "Error: Worker 1 (127.0.0.1:" in told(tmp_path, 0)
    assert all("seed is 0 there and 1 here" in told(tmp_path, worker) for worker in (0, 1))


@pytest.mark.slow
def test_an_overflow_on_the_second_replica_skips_the_step_on_both():
    script = Path(__file__).parents[2] / "helpers/overflow_on_one_replica.py"
    found = json.loads(subprocess.check_output([sys.executable, script]))
    assert found == [
        {"overflows": [False, True], "moved": [False, False], "scales": [64, 64]},
        {"overflows": [False, False], "moved": [True, True], "scales": [64, 64]},
    ]


@pytest.mark.parametrize(("gpus", "asked"), [([], "AUTO"), (["GPU:0"], "NCCL")])
def test_workers_with_gpus_ask_for_nccl(gpus, asked, monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    monkeypatch.setattr(strategy, "configure_coordination", mock.Mock())
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", made := mock.Mock())
    strategy.worker_strategy.__wrapped__(cpu_replicas=1)
    _, options = made.call_args.args
    assert options.implementation.name == asked


def test_the_pipeline_to_a_device_starts_no_tuner_thread(monkeypatch):
    """It stalled the ends of epochs, by up to a minute each."""
    tuned, create = [], OwnedIterator._create_iterator

    def recording(iterator, dataset):
        tuned.append(dataset.options().autotune.enabled)
        create(iterator, dataset)

    monkeypatch.setattr(OwnedIterator, "_create_iterator", recording)
    dataset = tf.data.Dataset.range(2).batch(1)
    assert list(distributed(dataset, tf.distribute.OneDeviceStrategy("CPU:0"))) == [[0], [1]]
    assert tuned == [False]


@pytest.mark.parametrize(("count", "size"), [(1, 3), (7, 2), (12, 4)])
def test_shares_hold_everything_once(count, size):
    teams = [
        type("Worker", (WorkerGroup,), {"index": index, "size": size})() for index in range(size)
    ]
    assert [item for team in teams for item in team.share(count)] == list(range(count))


@pytest.mark.parametrize(
    ("cluster", "task", "place"),
    [
        ({"worker": ["a:1", "b:1"]}, ("worker", 1), 1),
        ({"worker": ["a:1"], "chief": ["b:1"]}, ("worker", 0), 1),
        ({"worker": ["a:1"], "chief": ["b:1"]}, ("chief", 0), 0),
        ({"worker": ["a:1"]}, ("worker", 0), None),
        ({"worker": ["a:1", "b:1"]}, ("worker", 2), "no worker 2"),
        ({"worker": ["a:1", "a:1"]}, ("worker", 0), "one address twice"),
        ({"worker": ["a", "b"]}, ("worker", 0), "cluster: worker: 0"),
        ({"worker": ["a:1"], "ps": ["b:1"]}, ("worker", 0), "ps: .*'chief' or 'worker'"),
    ],
)
def test_tf_config(cluster, task, place, monkeypatch):
    task = dict(zip(("type", "index"), task, strict=True))
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    assert find_cluster(load_config("fc", {"distribute": "one_device"})) is None
    if isinstance(place, str):
        with pytest.raises(InputError, match=f"TF_CONFIG: .*{place}"):
            find_cluster(load_config("fc"))
    else:
        found = find_cluster(load_config("fc"))
        assert (found and found.index) == place


@pytest.mark.parametrize(("visible", "warnings"), [("0", 1), ("-1", 0)])
def test_a_gpu_that_tensorflow_cannot_use_is_named(
    visible, warnings, tmp_path, monkeypatch, messages
):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Made Up (UUID: GPU-1)'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    warn_of_unusable_gpus()
    assert ["(Made Up)" in message for message in messages] == [True] * warnings
