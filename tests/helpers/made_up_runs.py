"""Run folders for the TUI, written without training."""

import json
import math
import os
import time
from functools import cache

from PIL import Image
from small_data import write_json

from tfscst.config.loading import dump_config, load_config
from tfscst.runs.contents import EpochCaptions, ImageScores, RunMetadata
from tfscst.runs.folder import RunFolder

WORDS = {"xe": "a red square on a white background", "scst": "a red square and a blue circle"}
KEPT = {"xe": 3, "scst": 2}
"""SCST's last epoch is worse than the one before."""
PHOTOS = {"scene.png": (1.5, 1.25), "absent.png": (0.7, 0.6), "third.png": (0.8, 1.15)}
"""Each photo's CIDEr after XE and after SCST, as a multiple of the mean. Two have previews."""


def write_status(folder, state="running", **fields):
    status = {"state": state, "host": "elsewhere", "pid": 1, "heartbeat": time.time()}
    write_json(folder / "status.json", status | fields)


def training_record(stage, step, pace=1, epoch=1):
    learned = 1 - math.exp(-step * pace / 400)
    values = {"loss": 3 - 2 * learned, "state_loss": 6 - learned, "seconds_per_step": 0.08}
    if stage == "scst":
        values |= {"loss": -0.2, "reward": learned, "baseline_reward": 1.2 * learned}
        values["reward_spread"] = 0.3 + 0.1 * (step % 50 > 0)
    return {"kind": "train", "stage": stage, "epoch": epoch, "step": step, **values}


@cache
def _config(baseline):
    return dump_config(load_config("att2all", {"stages.scst.baseline": baseline}))


def write_run(
    folder, state="done", pace=1, age=0, words=WORDS, baseline="greedy", val="one", **status
):
    """Three epochs each of XE and SCST, with HSG's state losses, validated on the set `val`."""
    run = RunFolder(folder)
    metadata = RunMetadata(
        demo=True, dataset={"val": val}, encoder_weights="", feature_size=1, regions=4
    )
    write_json(run.metadata_file, metadata.model_dump())
    os.utime(run.metadata_file, (1e9 - age, 1e9 - age))
    run.config_file.write_text(_config(baseline))
    write_json(run.vocabulary_file, {"words": []})
    photo = Image.new("RGB", (4, 3), "white")
    photo.putpixel((1, 1), (220, 40, 40))
    photo.save(folder / "scene.png")
    photos = [
        {"image_id": name, "photo": str(folder / name), "references": [f"A red square: {name}"]}
        for name in PHOTOS
    ]
    run.write_validation_photos(photos)
    records, results = [], {}
    for start, stage in ((0, "xe"), (300, "scst")):
        for epoch in (1, 2, 3):
            end = start + 100 * epoch
            steps = range(end - 75, end + 1, 25)
            records += [training_record(stage, step, pace, epoch) for step in steps]
            cider = round(1.8 - math.exp(-end * pace / 300), 4) - 0.125 * (epoch > KEPT[stage])
            scores = {"CIDEr": cider, "Bleu_4": 0.4, "loss": 1.2}
            records.append(
                {"kind": "validation", "stage": stage, "epoch": epoch, "step": end, **scores}
            )
            if epoch == KEPT[stage]:
                best = {"best_epoch": epoch, "best_scores": scores}
                results[stage] = {"monitor": "CIDEr", "epochs": 3, **best}
            ciders = [cider * shares[stage == "scst"] for shares in PHOTOS.values()]
            by_image = ImageScores(images=val, CIDEr=ciders)
            _write_epoch(run, stage, epoch, words[stage], photos, by_image)
    run.metrics_file.write_text("".join(json.dumps(record) + "\n" for record in records))
    write_json(run.results_file, {"stages": results})
    run.log_file.write_text(f"Training.\n{status.get('error', 'The epoch ended.')}\n")
    write_status(
        folder, state, **{"stage": "scst", "epoch": 3, "epochs": 4, "share_done": 0.8} | status
    )
    return folder


def _write_epoch(run, stage, epoch, caption, photos, scores):
    captions = EpochCaptions(captions=[caption, caption, "a kite"], confidence=[0.3, 0.6, 0.9])
    greedy = {"caption": caption, "reward": epoch / 2, "state_losses": [1, 9, 4, 0, 2]}
    written = {"greedy": greedy, "sample": greedy | {"caption": f"sample {epoch}"}}
    run.write_epoch(stage, epoch, captions, scores, [photo | written for photo in photos[:2]])
