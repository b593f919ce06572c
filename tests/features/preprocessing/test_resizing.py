"""Resizing transparent, very long and large photos."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from photo_kinds import encoded, picture, readable

from tfscst.data.pixels import photo_files
from tfscst.features.preprocessing import RESIZE_METHODS, load_photo, preprocess


@pytest.mark.parametrize("method", RESIZE_METHODS)
def test_resizing_each_colour_alone_equals_resizing_the_blended_photo(method):
    levels = np.random.default_rng(0).integers(0, 256, (110, 210, 4), np.uint8)
    opacity = tf.cast(levels[..., 3:], tf.float32) / 255
    blended = tf.cast(levels[..., :3], tf.float32) * opacity + 255 * (1 - opacity)
    resize = RESIZE_METHODS[method]
    np.testing.assert_allclose(
        load_photo(levels, 32, resize), resize(blended, tf.constant([32, 32])), atol=1e-3
    )


def test_an_extremely_long_photo_is_shortened_before_it_is_made_taller():
    levels = np.asarray(picture((32, 32)).resize((32, 1), 0)).repeat(8_000, axis=1)
    bilinear, widths = RESIZE_METHODS["bilinear"], []

    def resize(pixels, size):
        widths.append(pixels.shape[1])
        return bilinear(pixels, size)

    found = preprocess(tf.constant(levels), 1, 32, resize)
    np.testing.assert_allclose(found, bilinear(levels, [32, 32]), atol=0.1)
    assert max(widths) <= 2**15


def test_a_large_jpeg_gets_the_pixels_that_tensorflow_would_decode(monkeypatch):
    content = readable()["turned.jpg"]
    wanted = load_photo(content, 32)
    monkeypatch.setattr("tfscst.features.preprocessing._MOST_PIXELS_FOR_TENSORFLOW", 100)
    np.testing.assert_array_equal(load_photo(content, 32), wanted)


def test_a_photo_waits_for_memory_before_it_is_decoded():
    content = encoded(picture(), "PNG")
    with ThreadPoolExecutor(1) as pool:
        with photo_files.opened(np.broadcast_to(np.uint8(0), (7_000, 8_000))):
            loading = pool.submit(load_photo, content, 32)
            with pytest.raises(TimeoutError):
                loading.result(0.1)
        assert loading.result(30).shape == (32, 32, 3)
