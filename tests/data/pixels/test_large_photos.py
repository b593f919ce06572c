"""What keeps large photos in bounded memory. benchmarks/photo_memory.py measures the peaks."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from photo_kinds import encoded, picture, tiff
from written_profiles import DISPLAY_P3

from tfscst.data.pixels import photo_files, pictures
from tfscst.data.pixels.pictures import DEFAULT_SETTINGS, read_picture, thumbnail

PLAIN = picture((600, 400))
FADED = PLAIN.copy()
FADED.putalpha(PLAIN.convert("L"))
KINDS = {
    **{kind: encoded(PLAIN, kind) for kind in ("JPEG", "JPEG2000", "WEBP", "TIFF")},
    "progressive": encoded(PLAIN, "JPEG", progressive=True),
    "alpha": encoded(FADED, "PNG"),
    "palette": encoded(PLAIN.quantize(6), "GIF"),
    "one bit": encoded(PLAIN.convert("1"), "PNG"),
    "profile": encoded(PLAIN, "PNG", icc_profile=DISPLAY_P3),
    "deep PNG": imagecodecs.png_encode(np.asarray(FADED).astype("u2") * 257),
    "floats": tiff(np.asarray(PLAIN) / 255),
}


def read(photo):
    with photo_files.opened(photo) as header:
        return read_picture(photo, header, DEFAULT_SETTINGS).image


@pytest.mark.parametrize("kind", KINDS)
def test_a_huge_photo_is_read_at_half_its_size(kind, monkeypatch):
    whole = read(KINDS[kind])
    for module in (photo_files, pictures):
        monkeypatch.setattr(module, "MOST_PIXELS_AT_FULL_SIZE", 100_000)
    halved = read(KINDS[kind])
    assert (whole.size, halved.size) == ((600, 400), (300, 200))
    assert np.abs(np.asarray(halved, float) - np.asarray(whole.reduce(2))).mean() < 1
    assert thumbnail(KINDS[kind], 60).size == (60, 40)


def test_a_thumbnail_leaves_the_given_image_as_it_is():
    image = picture()
    assert thumbnail(image, 30).size == (30, 20)
    assert image.size == (60, 40)


@pytest.mark.parametrize(
    ("shape", "at_once"),
    [((480, 640), 8), ((3_024, 4_032), 4), ((6_048, 8_064), 1), ((1, 1_000_000), 1)],
)
def test_photos_are_decoded_together_only_as_far_as_memory_allows(shape, at_once):
    running, counts = [], []
    together = threading.Barrier(at_once, timeout=30)

    def decode(_):
        with photo_files.opened(np.broadcast_to(np.uint8(0), shape)):
            running.append(None)
            counts.append(len(running))
            together.wait()
            time.sleep(0.005)
            running.pop()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(decode, range(8)))
    assert max(counts) == at_once
