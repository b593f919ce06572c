"""Compares the commands that run in int8 with a release's, and with peers: `make bench-int8`.

Each command runs once on each side, from an empty feature cache. An untimed command has first let
each side keep its converted or compiled encoder, as a user's earlier commands would have.
"""

import argparse
import csv
import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from commands import HERE, Cost, cost_of, run

from tfscst.config.decoders import PretrainedSettings
from tfscst.runs.folder import RunFolder, read_records
from tfscst.support.hub import local_folder
from tfscst.text.metrics.scorer import Scorer

_PHOTOS = 100
_MODEL = PretrainedSettings()
_ENCODERS = {
    "siglip": "hf://google/siglip-base-patch16-224",
    "dinov2": "hf://facebook/dinov2-small",
}


def show(job: str, side: str, cost: Cost, release: Cost | None, outcome: str = "") -> None:
    share = f"{cost.cpu_seconds / release.cpu_seconds:5.2f}" if release else " " * 5
    print(
        f"{job:12}{side:24}{cost.cpu_seconds:7.1f} CPU s {share} {cost.seconds:7.1f} s "
        f"{cost.peak_gb:5.2f} GB  {outcome}",
        flush=True,
    )


def validation_photos(data: Path) -> dict[Path, list[str]]:
    """Returns the first validation photos of few/flickr200.csv, with their references."""
    references = defaultdict(list)
    with (data / "few/flickr200.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["split"] == "val":
                references[data / "flickr8k/Images" / row["image"]].append(row["caption"])
    return dict(sorted(references.items())[:_PHOTOS])


def peer_commands(options: argparse.Namespace) -> dict[str, list[object]]:
    """Returns each peer's command, which takes photos and prints a JSON list of their records."""
    if not options.peer_python:
        return {}
    folder = local_folder(_MODEL.preset)
    models = {f"transformers {dtype}": [folder, dtype] for dtype in ("float32", "bfloat16")}
    if options.openvino:
        models["OpenVINO"] = [options.openvino.resolve(), "openvino"]
    script = [options.peer_python, "benchmarks/transformers_peer.py"]
    task = [_MODEL.prompt, _MODEL.max_length]
    return {peer: [*script, *model, *task] for peer, model in models.items()}


def compare_captioning(sides: dict[str, Path], folder: Path, options: argparse.Namespace) -> None:
    """Times greedy captions by the untrained model, which is what all of the peers can do."""
    references = dict(list(validation_photos(options.data).items())[: options.photos])
    photos = list(references)
    scorer = Scorer(list(references.values()))

    def outcome(cost: Cost) -> str:
        captions = [record["text"] for record in json.loads(cost.output)]
        cider = 100 * scorer.scores(captions)["CIDEr"]
        return f"{len(photos) / cost.seconds:.2f} photos/s, CIDEr {cider:.1f}"

    jobs = {"first photo": photos[:1], "second": photos[:1], "third": photos[:1], "caption": photos}
    for side in sides:
        shutil.rmtree(folder / side / "caption", ignore_errors=True)
    release = None
    for job, given in jobs.items() if options.only.search("caption") else ():
        for side, checkout in sides.items():
            cache = folder / side / "caption"
            cost = run(checkout, cache, "caption", _MODEL.preset, *given, "--json")
            release = cost if side == "release" else release
            show(job, side, cost, release, outcome(cost) if job == "caption" else "")
    for peer, command in peer_commands(options).items():
        if options.only.search(f"caption {peer}"):
            cost = cost_of([*command, *photos], HERE, os.environ)
            show("caption", peer, cost, release, outcome(cost))


def compare_on_dataset(job: str, sides: dict[str, Path], folder: Path, data: Path) -> None:
    """Times `fit pretrained`, or extraction by one of the `_ENCODERS`, on few/flickr200.csv."""
    flickr = ["--data", data / "few/flickr200.csv", "--images", data / "flickr8k/Images"]
    if job == "fit":  # the same work for each side, whatever its own schedule
        model = ["pretrained", "--set=order=[xe]", "--set=stages.xe.epochs=2"]
    else:
        model = ["small", f"--set=encoder.preset={_ENCODERS[job]}"]
    release = None
    for side, checkout in sides.items():
        cache = folder / side / job
        shutil.rmtree(cache, ignore_errors=True)
        for _ in range(2):  # the second compiles the stored encoder
            run(checkout, cache, "features", *model, *flickr, "--set=data.limit=1")
            shutil.rmtree(cache / "features")
        outcome = ""
        if job == "fit":
            cost = run(checkout, cache, "fit", *model, *flickr, "--run-dir", cache / "run")
            records = read_records(RunFolder(cache / "run"))
            outcome = f"CIDEr {100 * max(each.get('CIDEr', 0) for each in records):.1f}"
        else:
            cost = run(checkout, cache, "features", *model, *flickr)
        release = cost if side == "release" else release
        show(job, side, cost, release, outcome)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds flickr8k and few")
    parser.add_argument("--release", type=Path, help="an earlier tfscst's checkout")
    parser.add_argument("--peer-python", help="an interpreter with torch and transformers")
    parser.add_argument("--openvino", type=Path, help="the model as optimum-intel exports it")
    parser.add_argument("--photos", type=int, default=_PHOTOS, help="fewer photos to caption")
    parser.add_argument("--only", type=re.compile, default="", help="a pattern of the jobs to run")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the features and the runs")
    options = parser.parse_args()
    options.data = options.data.resolve()
    sides = {"release": options.release.resolve()} if options.release else {}
    sides["now"] = HERE
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        compare_captioning(sides, folder, options)
        for job in filter(options.only.search, ["fit", *_ENCODERS]):
            compare_on_dataset(job, sides, folder, options.data)


if __name__ == "__main__":
    main()
