"""Measures peak memory on the largest photos of each kind, and ends any job that passes a cap.

The photos are made up, and written once into a folder that needs about 8 GB. Photos are decoded by
as many threads as on a large machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import psutil
import tifffile
from PIL import Image

SERVE = Path(__file__).parents[1] / "tests/helpers/serve_without_tfscst.py"
ON_16_CORES = "import os; os.cpu_count = lambda: 16; from tfscst.cli.app import main; main()"
TFSCST = [sys.executable, "-c", ON_16_CORES]
SMALL, PHONE, LIMIT = (480, 640), (6_048, 8_064), (12_000, 12_500)
EXPORTED_SUFFIXES = (".jpg", ".png", ".gif")

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None


def levels(shape: tuple[int, int], mode: str = "RGB") -> Image.Image:
    """Returns blots of colour with a fine grain, so that files are about as large as photos."""
    rng, (height, width) = np.random.default_rng(0), shape
    blots = Image.fromarray(rng.integers(0, 248, (12, 16, 4), np.uint8))
    pixels = np.array(blots.resize((width, height), Image.Resampling.BILINEAR))
    pixels += rng.integers(0, 8, (height, width, 1), np.uint8)
    return Image.fromarray(pixels).convert(mode)


def by_pillow(shape: tuple[int, int], mode: str = "RGB", **options: object) -> Callable:
    return lambda path: levels(shape, mode).save(path, **options)


def deep_png(mode: str) -> Callable:
    return lambda path: imagecodecs.imwrite(
        path, np.asarray(levels(LIMIT, mode)) * np.uint16(257), level=1
    )


def deep_tiff(mode: str, scale: np.generic, **options: object) -> Callable:
    return lambda path: tifffile.imwrite(
        path, np.asarray(levels(LIMIT, mode)) * scale, photometric="rgb", **options
    )


TURNED = Image.Exif()
TURNED[0x0112] = 6
FAST_HEVC = {"preset": "ultrafast"}
# By name: how many copies there are, and what writes one.
KINDS = {
    "small.jpg": (8, by_pillow(SMALL)),
    "phone.heic": (8, by_pillow(PHONE, enc_params=FAST_HEVC, tile_size=512)),
    "phone.jpg": (16, by_pillow(PHONE, quality=95)),
    "phone.png": (3, by_pillow(PHONE, "RGBA", compress_level=1)),
    "limit.jpg": (3, by_pillow(LIMIT, quality=95, exif=TURNED)),
    "progressive.jpg": (2, by_pillow(LIMIT, progressive=True, subsampling=0)),
    "rgba.png": (3, by_pillow(LIMIT, "RGBA", compress_level=1, exif=TURNED)),
    "panorama.png": (2, by_pillow((150, 1_000_000), compress_level=1)),
    "rgb16.png": (2, deep_png("RGB")),
    "rgba16.png": (2, deep_png("RGBA")),
    "turned.tif": (2, by_pillow(LIMIT, exif=TURNED)),
    "bands16.tif": (2, deep_tiff("RGBA", np.uint16(16), compression="zstd", tile=(512, 512))),
    "float.tif": (2, deep_tiff("RGB", np.float32(1 / 255))),
    "limit.heic": (2, by_pillow(LIMIT, enc_params=FAST_HEVC, tile_size=512)),
    "limit.webp": (2, by_pillow(LIMIT, method=0)),
    "limit.avif": (2, by_pillow(LIMIT, speed=10)),
    "limit.jp2": (1, by_pillow(LIMIT, quality_layers=[100], irreversible=True)),
}


def write_kind(folder: Path, name: str) -> None:
    """Writes the kind's photos into `folder`, unless they are there."""
    count, write = KINDS[name]
    first = folder / f"0-{name}"
    if not (folder / f"{count - 1}-{name}").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write(first)
        for index in range(1, count):
            (folder / f"{index}-{name}").hardlink_to(first)


def peak(command: list, cap: float, **variables: str) -> str:
    """Runs a command, and describes its peak resident memory as the kernel counted it."""
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, env=os.environ | variables
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if process.memory_info().rss > cap * 1e9:
                process.kill()
            time.sleep(0.01)
        output.seek(0)
        told = output.read()
    _, status, usage = ended
    failure = f" FAILED ({status}) {told[-300:]}" if status or "Skipped" in told else ""
    return f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB in {time.monotonic() - started:.0f} s{failure}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a trained run")
    parser.add_argument("folder", type=Path, help="where the photos are kept")
    parser.add_argument("--export", type=Path, help="measure this export's version instead")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--cap", type=float, default=5, help="in GB")
    arguments = parser.parse_args()
    for name in arguments.kinds:
        if arguments.export and not name.endswith(EXPORTED_SUFFIXES):
            continue
        with ProcessPoolExecutor(1) as pool:  # a child's peak starts from its parent's size
            pool.submit(write_kind, folder := arguments.folder / name, name).result()
        photos = sorted(folder.iterdir())
        with tempfile.TemporaryDirectory() as figures:
            command = [*TFSCST, "caption", arguments.run, folder, "--attention", figures]
            if arguments.export:
                command = [sys.executable, SERVE, arguments.export, *photos]
            files = f"{len(photos)} × {name} of {photos[0].stat().st_size / 1e6:.0f} MB"
            print(f"{files}: {peak(command, arguments.cap)}", flush=True)


if __name__ == "__main__":
    main()
