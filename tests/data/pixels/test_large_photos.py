"""What keeps large photos in bounded memory. benchmarks/photo_memory.py measures the peaks."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from photo_kinds import encoded, picture, readable
from PIL import Image

from tfscst.data.pixels import photo_files
from tfscst.data.pixels.memory_budget import MemoryBudget
from tfscst.features.preprocessing import OWN_SIZE, load_photo
from tfscst.features.resizing import AS_FOR_SMOLVLM, BILINEAR, resize_on_white


@pytest.mark.parametrize("method", [BILINEAR, AS_FOR_SMOLVLM], ids=["bilinear", "smolvlm"])
def test_resizing_in_strips_equals_resizing_the_whole(method):
    levels = np.random.default_rng(0).integers(0, 256, (1100, 2100, 4), np.uint8)
    shape, size, crops = tf.constant([1100, 2100]), tf.constant([48, 32]), []

    def crop(rows, columns):
        crops.append(levels[rows, columns])
        return crops[-1]

    opacity = tf.cast(levels[..., 3:], tf.float32) / 255
    whole = tf.cast(levels[..., :3], tf.float32) * opacity + 255 * (1 - opacity)
    for step in method.steps(shape, size):
        whole = method.scale(whole, step)
    np.testing.assert_array_equal(resize_on_white(crop, shape, size, method), whole)
    assert max(part[..., 0].size for part in crops) <= photo_files.STRIP_PIXELS


def test_an_extremely_long_photo_is_shortened_before_it_is_made_taller():
    shapes, wanted = [], np.asarray(picture((32, 32)).resize((32, 1), 0))
    levels = wanted.repeat(8_000, axis=1)

    def scale(pixels, size):
        shapes.append(size.numpy().prod())
        return BILINEAR.scale(pixels, size)

    method, shape, size = (
        BILINEAR._replace(scale=scale),
        tf.shape(levels)[:2],
        tf.constant([32, 32]),
    )
    found = resize_on_white(lambda *place: levels[place], shape, size, method)
    np.testing.assert_allclose(found, BILINEAR.scale(levels, size), atol=0.1)
    assert sum(shapes) < 32 * (2**14 + 64)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("kind", ["AVIF", "HEIF", "TIFF", "WEBP"])
def test_the_decoders_of_huge_photos_give_pillows_pixels(kind, mode, monkeypatch):
    image, turned = picture().convert(mode), Image.Exif()
    turned[0x0112] = 6
    image.paste(0, (0, 0, 9, 9))
    content = encoded(image, kind, exif=turned.tobytes())
    wanted = load_photo(content, 32)
    monkeypatch.setattr(photo_files, "_HUGE_PIXELS", 100)
    if kind != "TIFF" or mode == "RGB":
        monkeypatch.delattr(photo_files, "decode_image")
    np.testing.assert_allclose(load_photo(content, 32), wanted, atol=0.01)


@pytest.mark.parametrize(("kind", "shape"), [("JPEG", (101, 151)), ("JPEG2000", (202, 301))])
def test_a_huge_progressive_photo_is_decoded_at_a_smaller_size(kind, shape, monkeypatch):
    content = encoded(picture((601, 403)), kind, progressive=True)
    wanted = load_photo(content, 32)
    monkeypatch.setattr(photo_files, "_HUGE_PIXELS", 100)
    monkeypatch.setattr(photo_files, "_HUGE_PROGRESSIVE_PIXELS", 100)
    monkeypatch.setattr("tfscst.features.preprocessing._MOST_PIXELS_FOR_TENSORFLOW", 100)
    assert load_photo(content, OWN_SIZE).shape == (*shape, 3)
    assert np.abs(load_photo(content, 32) - wanted).mean() < 1


def test_a_large_jpeg_gets_the_pixels_that_tensorflow_would_decode(monkeypatch):
    content = readable()["turned.jpg"]
    wanted = load_photo(content, 32)
    monkeypatch.setattr("tfscst.features.preprocessing._MOST_PIXELS_FOR_TENSORFLOW", 100)
    np.testing.assert_array_equal(load_photo(content, 32), wanted)


@pytest.mark.parametrize("bands", [3, 4])
def test_a_huge_16_bit_png_keeps_every_bit_of_every_second_pixel(bands, monkeypatch):
    values = np.random.default_rng(0).integers(0, 2**16, (21, 30, bands), np.uint16)
    monkeypatch.setattr(photo_files, "_HUGE_PIXELS", 100)
    with photo_files.opened(content := imagecodecs.png_encode(values)) as header:
        found, _ = photo_files.decode_bands(content, header)
    np.testing.assert_array_equal(found.values, values[::2, ::2])


@pytest.mark.parametrize(("needed", "at_once"), [(30, 3), (60, 1), (500, 1)])
def test_tasks_run_together_only_as_far_as_the_budget_allows(needed, at_once):
    budget, running, counts = MemoryBudget(100), [], []
    together = threading.Barrier(at_once, timeout=30)

    def task(_):
        with budget.reserve(needed):
            running.append(None)
            together.wait()
            time.sleep(0.005)
            counts.append(len(running))
            running.pop()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(task, range(6)))
    assert max(counts) == at_once


def test_a_photo_waits_for_memory_before_it_is_decoded():
    content = encoded(picture(), "PNG")
    with ThreadPoolExecutor(1) as pool:
        with photo_files.opened(np.broadcast_to(np.uint8(0), (6_000, 8_000))):
            loading = pool.submit(load_photo, content, 32)
            with pytest.raises(TimeoutError):
                loading.result(0.1)
        assert loading.result(30).shape == (32, 32, 3)
