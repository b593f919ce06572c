"""Trains every objective in each precision and on several replicas, exports, and reports."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tfscst.cli.printing import show, show_table
from tfscst.config.loading import load_config
from tfscst.runs.folder import RunFolder
from tfscst.runs.metrics import read_records

_CONFIG = Path(__file__).with_name("every_objective.yaml")
_STAGES = load_config(_CONFIG).order
# In a process of its own, so that this one holds no GPU memory.
_LIST_GPUS = """
import json
from tfscst.backend import load_tensorflow
load_tensorflow()
import tensorflow as tf
from tfscst.distributed.strategy import warn_of_unusable_gpus
if not (gpus := tf.config.list_physical_devices("GPU")):
    warn_of_unusable_gpus()
print(json.dumps([tf.config.experimental.get_device_details(it).get("device_name") for it in gpus]))
"""


class Trial(NamedTuple):
    name: str
    precision: str
    distribute: str
    tolerance: float
    """For a stage's validation loss, relative to the first trial's."""
    on_cpu: slice = slice(None)
    """The stages that it trains there, where compiling them all would take CI too long."""


_TRIALS = (
    Trial("one-float32", "float32", "one_device", 0),
    Trial("replicas-float32", "float32", "mirrored", 0.005),  # a GPU's TF32 rounds too
    Trial("one-bfloat16", "bfloat16", "one_device", 0.05, slice(4)),
    Trial("replicas-float16", "float16", "mirrored", 0.05, slice(4, None)),
)


def tfscst(*arguments: object) -> str | None:
    """Returns the command's last message if it fails."""
    command = [sys.executable, "-m", "tfscst", *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        print(ended.stderr, file=sys.stderr)
        return ended.stderr.strip().rpartition("\n")[2] or f"exit status {ended.returncode}"
    return None


def validation_losses(run: RunFolder) -> dict[str, float]:
    return {
        record["stage"]: record["loss"]
        for record in read_records(run)
        if record["kind"] == "validation"
    }


def check(folder: Path, on_cpu: bool) -> dict[str, list[str]]:
    """Returns each trial's verdicts: one for each stage, and one for the export."""
    reference, report = RunFolder(folder / _TRIALS[0].name), {}
    for trial in _TRIALS:
        print(f"Training {trial.name}.", file=sys.stderr)
        run = RunFolder(folder / trial.name)
        settings = [f"precision={trial.precision}", f"distribute={trial.distribute}"]
        if on_cpu:
            stages = _STAGES[trial.on_cpu]
            settings += ["cpu_replicas=2", f"order={json.dumps(stages)}"]
            if first := _STAGES.index(stages[0]):
                settings += [f"init_from={reference.path}:{_STAGES[first - 1]}"]
        error = tfscst(
            "fit", _CONFIG, "--run-dir", run.path, *(f"--set={setting}" for setting in settings)
        )
        if error:
            report[trial.name] = [f"FAILED: {error}"]
            continue
        expected = validation_losses(reference)
        verdicts = {
            stage: f"{loss:.5f}"
            + " FAILED" * (abs(loss - expected.get(stage, 0)) > trial.tolerance * abs(loss))
            for stage, loss in validation_losses(run).items()
        }
        report[trial.name] = [verdicts.get(stage, "") for stage in _STAGES]
    print("Exporting.", file=sys.stderr)
    error = tfscst("export", folder / _TRIALS[-1].name, "--to", folder / "export")
    return report | {"export of the last": [f"FAILED: {error}" if error else "ok"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="Use two CPU replicas as the devices.")
    parser.add_argument("--keep", type=Path, help="A new folder to keep the runs in.")
    options = parser.parse_args()
    if options.cpu:
        show("Devices: two CPU replicas. This says nothing about GPUs.")
    elif gpus := json.loads(subprocess.check_output([sys.executable, "-c", _LIST_GPUS])):
        show(f"Devices: {', '.join(map(str, gpus))}.")
        if len(gpus) == 1:
            show("With one GPU, the mirrored trials run on it alone, so nothing is summed.")
    else:
        show("TensorFlow finds no GPU, so nothing was checked. CPU=1 checks CPU replicas instead.")
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        report = check(options.keep or Path(scratch), options.cpu)
    show("Validation loss after five steps of each stage, which must be near the first row's:")
    show_table(["Trial", *_STAGES], ([trial, *report[trial]] for trial in report))
    failed = any("FAILED" in cell for cells in report.values() for cell in cells)
    show("FAILED" if failed else "All passed.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
