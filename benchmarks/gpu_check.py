"""Trains each objective and family of decoders in each precision and on replicas, and exports."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tfscst.cli.printing import show, show_table
from tfscst.config.loading import load_config
from tfscst.runs.folder import RunFolder, read_records

# In a process of its own, so that this one holds no GPU memory.
_LIST_GPUS = """
import json
from tfscst.support.backend import load_tensorflow
load_tensorflow()
import tensorflow as tf
from tfscst.training.strategy import warn_of_unusable_gpus
if not (gpus := tf.config.list_physical_devices("GPU")):
    warn_of_unusable_gpus()
details = map(tf.config.experimental.get_device_details, gpus)
print(json.dumps([gpu.get("device_name") for gpu in details]))
"""


class Model(NamedTuple):
    config: Path
    middle: int
    """The stage at which, on a CPU, float16 takes over from bfloat16, to save compiling."""


class Trial(NamedTuple):
    name: str
    precision: str
    distribute: str
    tolerance: float
    """For a stage's validation loss, relative to the first trial's. A GPU's TF32 rounds too."""
    stage_settings: tuple[str, ...] = ()


_MODELS = {
    "lstm": Model(Path(__file__).with_name("every_objective.yaml"), 4),
    "aoa": Model(Path(__file__).with_name("brief_aoa.yaml"), 1),
    "transformer": Model(Path(__file__).with_name("brief_transformer.yaml"), 1),
    "pretrained": Model(Path(__file__).with_name("brief_pretrained.yaml"), 1),
}
_IN_PARTS, _TWO_A_CALL = "micro_batches=2", "steps_per_execution=2"
# Without micro-batches, one device runs the whole step as a single compiled program.
_TRIALS = (
    Trial("one-float32", "float32", "one_device", 0),
    Trial("replicas-float32", "float32", "mirrored", 0.005, (_IN_PARTS, _TWO_A_CALL)),
    Trial("one-bfloat16", "bfloat16", "one_device", 0.05, (_TWO_A_CALL,)),
    Trial("replicas-float16", "float16", "mirrored", 0.05),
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


def trial_settings(model: Model, trial: Trial, reference: RunFolder, on_cpu: bool) -> list[str]:
    stages = load_config(model.config).order
    settings = [f"precision={trial.precision}", f"distribute={trial.distribute}"]
    settings += [f"stages.{stage}.{change}" for stage in stages for change in trial.stage_settings]
    if on_cpu:
        settings += ["cpu_replicas=2"]
        first_half, second_half = stages[: model.middle], stages[model.middle :]
        if trial.precision == "bfloat16":
            settings += [f"order={json.dumps(first_half)}"]
        if trial.precision == "float16":
            start = f"{reference.path}:{first_half[-1]}"
            settings += [f"order={json.dumps(second_half)}", f"init_from={start}"]
    return settings


def check(name: str, folder: Path, on_cpu: bool, changes: list[str]) -> bool:
    """Shows a model's verdicts, for each trial and stage and for an export. Returns if all pass."""
    model, reference = _MODELS[name], RunFolder(folder / _TRIALS[0].name)
    stages, report = load_config(model.config).order, {}
    for trial in _TRIALS:
        print(f"Training {name}: {trial.name}.", file=sys.stderr)
        run = RunFolder(folder / trial.name)
        settings = [*trial_settings(model, trial, reference, on_cpu), *changes]
        options = (f"--set={setting}" for setting in settings)
        if error := tfscst("fit", model.config, "--run-dir", run.path, *options):
            report[trial.name] = [f"FAILED: {error}"]
            continue
        expected = validation_losses(reference)
        verdicts = {
            stage: f"{loss:.5f}"
            + " FAILED" * (abs(loss - expected.get(stage, 0)) > trial.tolerance * abs(loss))
            for stage, loss in validation_losses(run).items()
        }
        report[trial.name] = [verdicts.get(stage, "") for stage in stages]
    print(f"Exporting {name}.", file=sys.stderr)
    error = tfscst("export", folder / _TRIALS[-1].name, "--to", folder / "export")
    report["export of the last"] = [f"FAILED: {error}" if error else "ok"]
    show_table([name, *stages], ([trial, *report[trial]] for trial in report))
    return not any("FAILED" in cell for cells in report.values() for cell in cells)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="Use two CPU replicas as the devices.")
    parser.add_argument("--keep", type=Path, help="A new folder to keep the runs in.")
    parser.add_argument("--only", choices=_MODELS, help="Check one model.")
    parser.add_argument("--preset", help="Another pretrained captioner, as for decoder.preset.")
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
    show("The validation loss after a few steps of each stage must be near the first row's.")
    changes = {"pretrained": [f"decoder.preset={options.preset}"]} if options.preset else {}
    with tempfile.TemporaryDirectory() as scratch:
        passed = [
            check(name, Path(options.keep or scratch, name), options.cpu, changes.get(name, []))
            for name in ([options.only] if options.only else _MODELS)
        ]
    show("All passed." if all(passed) else "FAILED")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
