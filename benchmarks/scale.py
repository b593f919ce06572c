"""Times `fit` from its start to its first step, at shares of COCO's size, with a warm cache."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from tfscst.cli.printing import show, show_table

_IMAGES, _CAPTIONS, _VALIDATION = 123_287, 616_000, 5_000
_SHARES = (0.1, 0.25, 0.5, 1.0)
_WORDS, _ZIPF, _REGIONS, _SIZE = 30_000, 1.25, 2, 16
_SETTINGS = ("order=[scst]", "log_every=1", "decoder.units=64")


def write_dataset(folder: Path, share: float) -> None:
    """Karpathy's layout, with made-up words, and a small file of features for each image."""
    chance, count = np.random.default_rng(0), round(share * _IMAGES)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(
        ["".join(chance.choice(letters, chance.integers(2, 9))) for _ in range(_WORDS)]
    )
    frequencies = np.arange(1, _WORDS + 1) ** -_ZIPF
    lengths = 8 + chance.poisson(2.5, round(share * _CAPTIONS))
    drawn = chance.choice(words, lengths.sum(), p=frequencies / frequencies.sum())
    images: list[dict[str, Any]] = [
        {
            "filename": f"{index}.jpg",
            "cocoid": index,
            "split": "val" if index < share * _VALIDATION else "train",
            "sentences": [],
        }
        for index in range(count)
    ]
    for index, tokens in enumerate(np.split(drawn, np.cumsum(lengths)[:-1])):
        sentence = {"tokens": tokens.tolist(), "raw": " ".join(tokens).capitalize() + "."}
        images[index % count]["sentences"].append(sentence)
    (folder / "features").mkdir(parents=True)
    for index in range(count):
        np.save(folder / f"features/{index}.npy", chance.random((_REGIONS, _SIZE), np.float32))
    (folder / "dataset.json").write_text(json.dumps({"images": images}))


def start_fit(folder: Path, run: Path) -> tuple[float, float, float]:
    """Returns the seconds until the first epoch begins and its first step ends, and peak bytes."""
    command = [sys.executable, "-m", "tfscst.fit", "att2all", "--run-dir", str(run)]
    command += ["--data", str(folder / "dataset.json"), "--features", str(folder / "features")]
    command += [f"--set={setting}" for setting in (*_SETTINGS, f"cache_dir={folder / 'cache'}")]
    started, ready = time.time(), None
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as fit:
        while not _size(run / "metrics.jsonl"):
            if fit.poll() is not None:
                sys.exit(f"fit failed: {' '.join(command)}")
            if not ready and _has_begun(run):
                ready = time.time() - started
            time.sleep(0.05)
        stepped = time.time() - started
        status = Path(f"/proc/{fit.pid}/status").read_text()
        fit.kill()
    return ready or stepped, stepped, 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _has_begun(run: Path) -> bool:
    return bool(
        _size(run / "status.json") and json.loads((run / "status.json").read_text())["epoch"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="A folder that keeps the data for next time.")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for share in _SHARES:
            folder = (options.keep or Path(scratch)) / f"share-{share}"
            if not (folder / "dataset.json").exists():
                print(f"Making {share:.0%} of the data, and filling its cache.", file=sys.stderr)
                write_dataset(folder, share)
                start_fit(folder, Path(scratch, f"cold-{share}"))
            ready, stepped, peak = start_fit(folder, Path(scratch, f"warm-{share}"))
            sizes = (f"{round(share * count):,}" for count in (_IMAGES, _CAPTIONS))
            rows.append([*sizes, f"{ready:.1f}", f"{stepped:.1f}", f"{peak / 1e6:,.0f}"])
    show("A new SCST run, with a warm cache:")
    show_table(["Images", "Captions", "Ready, s", "First step done, s", "Peak MB"], rows)


if __name__ == "__main__":
    main()
