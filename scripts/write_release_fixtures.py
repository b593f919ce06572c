"""Stores what a release writes and answers, for `tests/compatibility/` to hold later code to.

Run it once for each release, with that release's checkout and its `tests/helpers` on `PYTHONPATH`:

    python scripts/write_release_fixtures.py CHECKOUT tests/compatibility/releases/COMMIT

Runs record absolute paths. So the script works in `/example`, which must be an empty, writable
folder.
"""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image
from tiny_smolvlm import SETTINGS, write_smolvlm

import tfscst
from tfscst.runs.writer import MetricsLog

HOME = Path("/example")
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
TINY = {
    "cache_dir": str(HOME / "cache"),
    "encoder": {"preset": "builtin:random", "image_size": 32, "grid": 2},
    "decoder": {"units": 6, "dropout": 0.1, "max_length": 6},
    "log_every": 1,
    "stages.xe": {"epochs": 8, "batch_size": 4, "learning_rate": 0.03},
    "stages.xe.scheduled_sampling": {"increase": 0.05, "every": 2},
    "stages.scst": {"epochs": 2, "batch_size": 4, "samples": 3, "learning_rate": 0.001},
}
HSG = {
    "stages.teacher": {"epochs": 3, "batch_size": 4, "learning_rate": 0.01},
    "stages.transformation": {"epochs": 2, "batch_size": 4, "learning_rate": 0.005},
    "stages.xe.guidance": 0.03,
    "stages.scst.guidance": 0.05,
}
LONGER = {
    "decoder.units": 8,
    "stages.xe.epochs": 24,
    "stages.xe.decay": {"factor": 1},
    "stages.xe.scheduled_sampling": {"increase": 0},
}
AVERAGED = {"stages.scst.average_epochs": 0.5}
PRETRAINED = SETTINGS | {
    "cache_dir": TINY["cache_dir"],
    "decoder.preset": str(HOME / "smolvlm"),
    "decoder.lora_rank": 2,
    "log_every": 1,
}
# The config, its overrides, and whether the run is stopped inside its SCST stage.
RUNS: dict[str, tuple[str, dict[str, Any], bool]] = {
    "finished": ("att2in", TINY | LONGER, False),
    "learned": ("fc", TINY | AVERAGED | {"stages.scst.baseline": "learned"}, True),
    "hsg": ("fc_hsg", TINY | HSG, True),
    "own": ("fc", TINY | AVERAGED | {"decoder.kind": "released_decoder:Stacked"}, True),
    "adapted": ("pretrained", PRETRAINED, True),
    "unsplit": ("fc", TINY, True),
    "records": ("fc", TINY, False),
}
PACKED = ("finished", "adapted")
OWN_DECODER = '''\
"""A user's decoder, with layers in a list and a layer named `score`."""

import keras
import tensorflow as tf

import tfscst


class Stacked(tfscst.Decoder):
    attends = True
    depth = 2

    def __init__(self, words, feature_size, locations, units, dropout):
        super().__init__(words, feature_size, locations, units, dropout)
        self.table = keras.layers.Embedding(words, units)
        self.project = keras.layers.Dense(units, activation="tanh")
        self.score = keras.layers.Dense(1, use_bias=False)
        self.cells = [keras.layers.GRUCell(units) for _ in range(self.depth)]
        self.out = keras.Sequential([keras.layers.Dense(words)])
        self.table.build()
        self.project.build((None, feature_size))
        for layer in (self.score, *self.cells, self.out):
            layer.build((None, units))

    def prepare(self, features):
        mean, regions, mask = features
        return self.project(mean), self.project(regions), tf.where(mask, 0.0, -1e9)

    def embed(self, words):
        return self.table(words)

    def start(self, image, hidden):
        return tuple(tf.split(hidden, self.depth, axis=-1))

    def step(self, image, state, word):
        mean, regions, bias = image
        scores = self.score(tf.tanh(regions[:, None] + state[0][:, :, None]))[..., 0]
        attention = tf.nn.softmax(scores + bias[:, None])
        inputs, states = word + mean[:, None] + attention @ regions, []
        for cell, previous in zip(self.cells, state, strict=True):
            flat = [tf.reshape(tensor, [-1, self.units]) for tensor in (inputs, previous)]
            inputs = tf.reshape(cell(flat[0], [flat[1]])[0], tf.shape(previous))
            states.append(inputs)
        return tfscst.Step(tuple(states), inputs, tf.concat(states, axis=-1), attention)

    def logits(self, output, keep):
        flat = self.out(tf.reshape(output * keep, [-1, self.units]))
        return tf.reshape(flat, tf.concat([tf.shape(output)[:-1], [self.words]], axis=0))
'''


def write_dataset(folder: Path) -> None:
    """Writes generated photos of plain colours, with captions in Karpathy's layout."""
    (folder / "images").mkdir(parents=True)
    images = []
    for index in range(17):
        name, colour = list(COLOURS.items())[index % 3]
        shade = tuple(channel + index for channel in colour)
        Image.new("RGB", (20, 16), shade).save(folder / f"images/{index:02}.png")
        captions = [f"A {name} wall.", f"the wall is {name}", f"all {name}"][: 2 + index % 2]
        images.append(
            {
                "filename": f"{index:02}.png",
                "split": "train" if index < 14 else "val",
                "sentences": [{"raw": caption} for caption in captions],
            }
        )
    (folder / "dataset.json").write_text(json.dumps({"images": images}))


def write_unsplit_dataset(folder: Path) -> None:
    """Writes generated photos that were each saved twice, with captions that name no splits."""
    folder.mkdir()
    rng, rows = np.random.default_rng(0), ["image,caption"]
    for index in range(10):
        name, colour = list(COLOURS.items())[index % 3]
        blotches = (rng.uniform(0.3, 1, (4, 4, 1)) * colour).astype(np.uint8)
        photo = Image.fromarray(blotches).resize((32, 32))
        for prefix, quality in (("photo", 90), ("copy", 70)):
            photo.save(folder / f"{prefix}{index}.jpg", quality=quality)
            rows.append(f"{prefix}{index}.jpg,A {name} wall.")
    (folder / "captions.csv").write_text("\n".join(rows) + "\n")


def data_of(name: str) -> Any:
    """Returns what a run is trained on."""
    if name == "records":
        images = json.loads((HOME / "colours/dataset.json").read_text())["images"]
        return [
            {
                "image": (HOME / "colours/images" / image["filename"]).read_bytes(),
                "caption": image["sentences"][0]["raw"],
                "split": image["split"],
            }
            for image in images
        ]
    return HOME / ("unsplit" if name == "unsplit" else "colours")


def fit(name: str) -> Path:
    """Trains a run. One that is to be stopped gets SIGTERM in SCST's second epoch."""
    config, overrides, is_stopped = RUNS[name]
    write = MetricsLog.write

    def write_and_stop(log: MetricsLog, *place: Any, **values: Any) -> None:
        write(log, *place, **values)
        if is_stopped and place[:3] == ("train", "scst", 2):
            signal.raise_signal(signal.SIGTERM)

    run = HOME / "runs" / name
    with patch.object(MetricsLog, "write", write_and_stop), suppress(KeyboardInterrupt):
        tfscst.CaptionEstimator(config, run, overrides=overrides).fit(data_of(name))
    shutil.rmtree(run / "tensorboard")  # it is made again from `metrics.jsonl`
    return run


def answers(run: Path) -> dict[str, Any]:
    """Returns what the release says of a run, and what it logs when it resumes and branches it."""
    import tensorflow as tf

    estimator, photos = tfscst.CaptionEstimator.load(run), sorted(HOME.glob("colours/*/1[4-6].png"))
    export = tf.saved_model.load(str(estimator.export(HOME / "scratch/export")))
    resumed = shutil.copytree(run, HOME / "scratch/resumed")
    tfscst.CaptionEstimator.load(resumed).fit()
    changes = {"init_from": f"{run}:xe", "order": ["scst"], "stages.scst.epochs": 1}
    branched = HOME / "scratch/branched"
    tfscst.CaptionEstimator(run / "config.yaml", branched, overrides=changes).fit()
    found = {
        "captions": estimator.predict(photos, beam=2),
        "scores": estimator.evaluate(),
        "signatures": {
            name: {
                key: [spec.dtype.name, spec.shape.as_list()]
                for side in (function.structured_input_signature[1], function.structured_outputs)
                for key, spec in side.items()
            }
            for name, function in export.signatures.items()
        },
        "resumed": records(resumed, "scst")[len(records(run, "scst")) :],
        "branched": records(branched, "scst"),
    }
    shutil.rmtree(HOME / "scratch")
    return found


def packed_answers(name: str) -> dict[str, Any]:
    """Packs a run, and returns what the release says of the packed model."""
    folder = tfscst.CaptionEstimator.load(HOME / "runs" / name).pack(HOME / "packed" / name)
    estimator, photos = tfscst.CaptionEstimator.load(folder), HOME.glob("colours/*/1[4-6].png")
    return {
        "captions": estimator.predict(sorted(photos), beam=2),
        "scores": estimator.evaluate(HOME / "colours"),
    }


def records(run: Path, stage: str) -> list[dict[str, Any]]:
    clock = ("time", "seconds_per_step", "input_seconds")
    return [
        {key: value for key, value in record.items() if key not in clock}
        for record in map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        if record["stage"] == stage
    ]


def write_keras_weights(folder: Path) -> None:
    """Saves decoders as the manual's Keras level does, each with its beam search's scores."""
    from released_decoder import Stacked

    folder.mkdir()
    rng = np.random.default_rng(0)
    batch = {"mean": rng.normal(size=(2, 3)), "regions": rng.normal(size=(2, 4, 3))}
    batch["references"] = np.array([[[4, 5, 2]], [[6, 2, 0]]], np.int32)
    sizes = (7, 3, 4, 2, 0.5)
    decoders = {
        "att2all": tfscst.Att2all(*sizes),
        "updown_student": tfscst.as_student(tfscst.UpDown(*sizes)),
        "fc_teacher": tfscst.as_teacher(tfscst.FC(*sizes)),
        "own": Stacked(*sizes),
    }
    scores = {}
    for name, decoder in decoders.items():
        for weight in decoder.weights:
            weight.assign(rng.normal(0, 0.7, weight.shape))
        decoder.save_weights(folder / f"{name}.weights.h5")
        scores[name] = tfscst.beam_search(decoder, batch, 2, 4).scores.numpy()
    np.savez(folder / "searched.npz", **batch, **scores)


def manual_examples(checkout: Path) -> dict[str, list[list[str]]]:
    """Returns the language and the text of each code block, by page."""
    pages = [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    block = re.compile(r"^```(python|yaml|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return {page.name: list(map(list, block.findall(page.read_text()))) for page in pages}


def main() -> None:
    checkout, target = (Path(argument).resolve() for argument in sys.argv[1:])
    os.chdir(HOME)
    os.environ["PATH"] = ""  # without Java, `evaluate` leaves METEOR out
    Path("released_decoder.py").write_text(OWN_DECODER)
    sys.path.insert(0, str(HOME))
    write_dataset(HOME / "colours")
    write_unsplit_dataset(HOME / "unsplit")
    write_smolvlm(HOME / "smolvlm")
    with patch("socket.gethostname", return_value="localhost"):
        expected = {name: answers(fit(name)) for name in RUNS}
    expected |= {f"packed/{name}": packed_answers(name) for name in PACKED}
    write_keras_weights(HOME / "keras")
    for name, value in {"expected": expected, "manual": manual_examples(checkout)}.items():
        Path(f"{name}.json").write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")
    left_out = shutil.ignore_patterns("*.lock", "users", "digests", "programs-*", "__pycache__")
    shutil.copytree(HOME, target, ignore=left_out)


if __name__ == "__main__":
    main()
