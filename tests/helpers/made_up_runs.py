"""Run folders for the TUI, written without training."""

import json
import math
import os
import time

from PIL import Image
from small_data import write_json

WORDS = {"xe": "a red square on a white background", "scst": "a red square and a blue circle"}


def write_status(folder, state="running", **fields):
    status = {"state": state, "host": "elsewhere", "pid": 1, "heartbeat": time.time()}
    write_json(folder / "status.json", status | fields)


def training_record(stage, step, pace=1):
    learned = 1 - math.exp(-step * pace / 400)
    values = {"loss": 3 - 2 * learned, "state_loss": 6 - learned, "seconds_per_step": 0.08}
    if stage == "scst":
        values |= {"loss": -0.2, "reward": learned, "baseline_reward": 1.2 * learned}
    return {"kind": "train", "stage": stage, "epoch": 1, "step": step, **values}


def write_run(folder, state="done", pace=1, age=0, words=WORDS, **status):
    """Three epochs each of XE and SCST, with HSG's state losses."""
    write_json(folder / "run.json", {"format": 1, "demo": True})
    os.utime(folder / "run.json", (1e9 - age, 1e9 - age))
    photo = Image.new("RGB", (4, 3), "white")
    photo.putpixel((1, 1), (220, 40, 40))
    photo.save(folder / "scene.png")
    records, results = [], {}
    for start, stage in ((0, "xe"), (300, "scst")):
        for epoch in (1, 2, 3):
            end = start + 100 * epoch
            records += [training_record(stage, step, pace) for step in range(end - 75, end + 1, 25)]
            scores = {
                "CIDEr": round(1.8 - math.exp(-end * pace / 300), 3),
                "Bleu_4": 0.4,
                "loss": 1.2,
            }
            records.append(
                {"kind": "validation", "stage": stage, "epoch": epoch, "step": end, **scores}
            )
            results[stage] = {"epochs": 3, "best_epoch": 3, "best_scores": scores}
            caption = {
                "caption": words[stage],
                "reward": epoch / 2,
                "state_losses": [1, 9, 4, 0, 2],
            }
            images = [
                {
                    "photo": str(folder / name),
                    "references": ["A red square.", words["xe"]],
                    "greedy": caption,
                    "sample": caption | {"caption": f"sample {epoch}"},
                }
                for name in ("scene.png", "absent.png")
            ]
            write_json(folder / f"previews/{stage}-{epoch:04}.json", {"images": images})
    (folder / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    write_json(folder / "results.json", {"stages": results})
    (folder / "log.txt").write_text(f"Training.\n{status.get('error', 'The epoch ended.')}\n")
    write_status(
        folder, state, **{"stage": "scst", "epoch": 3, "epochs": 4, "share_done": 0.8} | status
    )
    return folder
