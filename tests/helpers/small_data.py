"""Small datasets that tests write, and a model small enough to train on them in seconds."""

import json
import subprocess
import sys

from PIL import Image

from tfscst import CaptionEstimator

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
CLOCK = ("time", "seconds_per_step", "input_seconds")
TINY = {
    "encoder.preset": "builtin:random",
    "encoder.image_size": 32,
    "encoder.grid": 2,
    "decoder.units": 16,
    "decoder.standardize": True,
    "decoder.max_length": 6,
    "log_every": 2,
    "stages.xe.epochs": 3,
    "stages.xe.batch_size": 4,
    "stages.xe.learning_rate": 0.005,
    "stages.xe.scheduled_sampling": {"increase": 0.1, "every": 1},
    "stages.scst.epochs": 2,
    "stages.scst.batch_size": 4,
    "stages.scst.samples": 3,
    "stages.scst.learning_rate": 0.002,
    "stages.scst.average_epochs": 0.4,
}
# For tests that need the colours named, which `TINY`'s 15 steps do not reach.
UNTIL_LEARNT = {"stages.xe.epochs": 20, "stages.xe.learning_rate": 0.03}
TINY_TRANSFORMER = TINY | {
    "decoder.layers": 1,
    "decoder.heads": 2,
    "stages.xe.epochs": 8,
    "stages.xe.learning_rate": 0.01,
    "stages.xe.warmup_steps": 4,
    "stages.xe.scheduled_sampling": {"increase": 0},
    "stages.scst.learning_rate": 2e-4,
    "stages.scst.baseline": "leave_one_out",
    "stages.scst.reward": {"cider": 1, "bleu": 0.5, "rouge": 0.5},
}
TINY_HSG = TINY | {
    "stages.teacher": {"epochs": 3, "batch_size": 4, "learning_rate": 0.01},
    "stages.transformation": {"epochs": 2, "batch_size": 4, "learning_rate": 0.005},
    "stages.xe.guidance": 0.3,
    "stages.scst.guidance": 0.05,
}


def write_photo(path, colour=(0, 0, 0), size=(20, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def write_colour_dataset(folder, train=19, val=6, noun="wall"):
    """Plain colours in Karpathy's layout. 19 training photos leave the last batch uneven."""
    images = []
    for index in range(train + val):
        name, colour = list(COLOURS.items())[index % 3]
        write_photo(
            folder / "images" / f"{index:02}.png", tuple(channel + index for channel in colour)
        )
        captions = [f"A {name} {noun}.", f"the {noun} is {name}", f"all {name}"][: 2 + index % 2]
        images.append(
            {
                "filename": f"{index:02}.png",
                "split": "train" if index < train else "val",
                "sentences": [{"raw": caption} for caption in captions],
            }
        )
    write_json(folder / "dataset.json", {"images": images})
    return folder


def write_resnet(folder, blocks, widths):
    """A keras-hub preset with random weights. Its first width must be 64."""
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    keras_hub.models.ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[7],
        stackwise_num_filters=widths,
        stackwise_num_blocks=blocks,
        stackwise_num_strides=[1, 2, 2, 2],
        block_type="bottleneck_block",
    ).save_to_preset(folder)
    keras_hub.layers.ResNetImageConverter(scale=1 / 255).save_to_preset(folder)
    return folder


def branch(run_dir, trained, data, **stage):
    """Trains `TINY`'s SCST stage with other settings, from the XE weights of `trained`."""
    changes = {f"stages.scst.{key}": value for key, value in stage.items()}
    overrides = TINY | {"init_from": f"{trained}:xe", "order": ["scst"]} | changes
    return CaptionEstimator("att2all", run_dir, overrides=overrides).fit(data)


def records(run_dir, kind=None):
    """Returns `metrics.jsonl` without what depends on the clock."""
    lines = map(json.loads, (run_dir / "metrics.jsonl").read_text().splitlines())
    return [
        {key: value for key, value in line.items() if key not in CLOCK}
        for line in lines
        if kind in (None, line["kind"])
    ]


def read(path):
    return json.loads(path.read_text())


def last_weights(run_dir):
    return (max(run_dir.glob("checkpoints/*[0-9]")) / "weights.safetensors").read_bytes()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def set_options(overrides):
    return [
        part for key, value in overrides.items() for part in ("--set", f"{key}={json.dumps(value)}")
    ]


def command(*arguments, module="tfscst"):
    return [sys.executable, "-m", module, *map(str, arguments)]


def run_command(*arguments, module="tfscst", **options):
    return subprocess.run(
        command(*arguments, module=module), capture_output=True, text=True, timeout=900, **options
    )
