"""What the product adds around its bare work: an epoch of `fit`, extraction, and start-up."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median

import numpy as np
from workloads import as_the_peer

from tfscst.config.loading import load_config
from tfscst.data.datasets import load_dataset
from tfscst.features.encoder import Encoder
from tfscst.features.extraction import cached_features
from tfscst.features.preprocessing import load_photo
from tfscst.runs.folder import RunFolder

_PHOTOS_A_TURN, _TURNS = 64, 5


def tfscst(*arguments: object) -> None:
    command = [sys.executable, "-m", "tfscst", *map(str, arguments)]
    if status := subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        sys.exit(status)


def train_an_epoch(model: str, data: Path, folder: Path) -> RunFolder:
    settings = [f"--set={key}={value}" for key, value in as_the_peer(model).items()]
    settings += ["--set=order=[xe]", "--set=stages.xe={epochs: 1, batch_size: 10}"]
    tfscst("fit", "base", "--data", data, "--run-dir", folder, *settings)
    return RunFolder(folder)


def seconds_a_step(run: RunFolder) -> float:
    """Returns the mean by the clock, with input, logging and callbacks, after compiling."""
    records = map(json.loads, run.metrics_file.read_text().splitlines())
    first, *_, last = (record for record in records if record["kind"] == "train")
    return (last["time"] - first["time"]) / (last["step"] - first["step"])


def extraction_rates(data: Path) -> dict[str, float]:
    """Returns photos a second: from files into the cache, and from pixels in memory."""
    config = load_config("fc", {"data.path": data, **as_the_peer("fc")})
    encoder, examples = Encoder(config.encoder), load_dataset(config.data, None).split("train")
    examples = examples[:_PHOTOS_A_TURN]
    pixels = np.stack(
        [load_photo(example.photo, config.encoder.image_size) for example in examples]
    )

    def whole() -> None:
        with tempfile.TemporaryDirectory() as cache:
            cached_features(examples, encoder, Path(cache), "train")

    def bare() -> None:
        for start in range(0, len(pixels), encoder.batch_size):
            encoder.encode_pixels(pixels[start : start + encoder.batch_size])[0].numpy()

    turns = [(_seconds(whole), _seconds(bare)) for _ in range(1 + _TURNS)]
    rates = (len(examples) / fmean(seconds[1:]) for seconds in zip(*turns, strict=True))
    return dict(zip(("whole", "bare"), rates, strict=True))


def help_seconds() -> float:
    return median(_seconds(lambda: tfscst("--help")) for _ in range(_TURNS))


def _seconds(function: Callable[[], None]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started
