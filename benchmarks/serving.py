"""Exports a run, compares its captions with the run's on real photos, and times it.

The export runs in a TensorFlow session, as in TF Serving, but with no server or network.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from PIL import Image

from tfscst import CaptionEstimator
from tfscst.data.photo_listing import list_photos

SERVE = Path(__file__).parents[1] / "tests/helpers/serve_without_tfscst.py"
PHOTOS, VARIED, BEAM = 200, 10, 3
REQUESTS, THREADS, BATCH = 2000, 8, 16


def with_variations(photos: list[Path], folder: Path) -> list[Path]:
    """Replaces some photos by enlargements to 4,000 pixels, and some by transparent PNGs."""
    for index, path in enumerate(photos[: 2 * VARIED]):
        photo = Image.open(path).convert("RGB")
        if index < VARIED:
            photo = photo.resize([round(4000 * side / max(photo.size)) for side in photo.size])
        else:
            photo.putalpha(
                Image.radial_gradient("L").resize(photo.size).point(lambda alpha: 255 - alpha)
            )
        photo.save(folder / f"{index}.{'jpg' if index < VARIED else 'png'}")
    return [*sorted(folder.glob("*.*g")), *photos[: PHOTOS - 2 * VARIED]]


def agreement(estimator: CaptionEstimator, export: Path, photos: list[Path]) -> None:
    quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    served = json.loads(
        subprocess.check_output([sys.executable, SERVE, export, *photos], env=quiet)
    )
    pairs = zip(served, estimator.predict(photos, beam=BEAM), strict=True)
    same = sum(text == wanted["text"] for (text, _), wanted in pairs)
    print(f"Identical captions, in a process without tfscst: {same} of {len(photos)}", flush=True)


def timings(export: Path, photos: list[Path]) -> None:
    from tfscst.inference.serving.checking import LoadedExport

    model, encoded = (
        LoadedExport(export),
        np.array([photo.read_bytes() for photo in photos], object),
    )

    def seconds(start: int, size: int = 1) -> float:
        images, started = encoded.take(range(start, start + size), mode="wrap"), time.perf_counter()
        assert model.call("serving_default", {"image_bytes": images})["ok"].all()
        return time.perf_counter() - started

    latencies = [seconds(index) for index in range(55)][5:]
    print(f"Batch 1: median {1000 * median(latencies):.0f} ms, most {1000 * max(latencies):.0f} ms")
    taken = [seconds(BATCH * index, BATCH) for index in range(7)][1:]
    print(f"Batch {BATCH}: {BATCH / median(taken):.1f} photos/s", flush=True)
    sizes = []
    with ThreadPoolExecutor(THREADS) as pool:
        for done, _ in enumerate(pool.map(seconds, range(REQUESTS)), start=1):
            if done % (REQUESTS // 5) == 0:
                sizes.append(f"{psutil.Process().memory_info().rss / 1e9:.2f}")
    print(
        f"GB after each fifth of {REQUESTS:,} requests from {THREADS} threads: {', '.join(sizes)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a trained run")
    parser.add_argument("photos", type=Path, nargs="+", help="folders, of which the first are used")
    arguments = parser.parse_args()
    estimator, photos = CaptionEstimator.load(arguments.run), list(list_photos(arguments.photos))
    with tempfile.TemporaryDirectory() as temporary:
        export = estimator.export(Path(temporary, "model"), beam=BEAM)
        agreement(estimator, export, with_variations(photos, Path(temporary)))
        timings(export, photos[:PHOTOS])


if __name__ == "__main__":
    main()
