"""The step that a GPU would get gives TensorFlow's results under JAX."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from small_data import read, write_json

PYTHON, BENCHMARKS = os.environ.get("TFSCST_JAX_PYTHON"), Path(__file__).parents[3] / "benchmarks"
pytestmark = [
    pytest.mark.conformance,
    pytest.mark.skipif(not PYTHON, reason="TFSCST_JAX_PYTHON is unset: run `make conformance`"),
]


def test_the_step_agrees_and_a_wrong_one_fails(tmp_path):
    save = [sys.executable, BENCHMARKS / "save_step.py", tmp_path, "--tiny", "--only=att2all_scst"]
    subprocess.run(save, check=True)
    step = read(tmp_path / "att2all_scst.json")
    assert ["HIGHEST" in text for text in step["programs"].values()] == [True, False]
    del step["programs"]["default"]  # a CPU has no TF32
    files = [write_json(tmp_path / "right.json", step)]
    # This rate moves the weights 10% further, and changes neither the loss nor the gradient.
    (rate,) = (given for given in step["inputs"] if "learning_rate" in given["name"])
    rate["values"][0] *= 1.1
    files += [write_json(tmp_path / "wrong.json", step)]

    command = [PYTHON, BENCHMARKS / "run_step.py", *files]
    ended = subprocess.run(command, capture_output=True, text=True)
    right, _, wrong = ended.stdout.partition("\nwrong\n")
    assert (ended.returncode, "ms a step" in right, "FAILED" in right) == (1, True, False), ended
    assert [line.split()[0] for line in wrong.splitlines() if " FAILED" in line] == ["weight"]
