"""What the encoder makes of photos of more than 8 bits or three bands."""

import numpy as np
import pytest
from deep_values import FRACTIONS, FULL, GREY, INFRARED, MASK, RGB, TWELVE, png, stacked, with_spot
from photo_kinds import encoded, picture, tiff

from tfscst.config.settings import EncoderSettings
from tfscst.data.examples import Example
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import load_photo
from tfscst.support.cache_folder import file_digests


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [Example(name, folder / name, "") for name in files]


def test_a_deep_tiff_is_turned_upright():
    sideways = tiff(np.rot90(FULL), extratags=[(274, "H", 1, 6)])
    np.testing.assert_allclose(load_photo(sideways, 32), load_photo(RGB, 32), atol=1e-3)


@pytest.mark.parametrize(
    ("content", "shown", "is_doubted"),
    [
        (png(FULL), RGB, False),
        (png(TWELVE), RGB >> 4, True),
        (tiff(TWELVE[..., 0]), GREY >> 4, True),
        (tiff(with_spot(FRACTIONS[..., 0], 1.02)), with_spot(GREY > 127, 1).astype("u1"), True),
        (tiff(stacked(RGB, INFRARED)), stacked(RGB, INFRARED), True),
    ],
    ids=range(5),
)
def test_the_first_rules_give_the_first_releases_pixels_and_say_so(content, shown, is_doubted):
    doubts, settings = [], EncoderSettings(pixel_rules=1)
    found = load_photo(content, 32, settings=settings, report_doubt=doubts.append)
    np.testing.assert_array_equal(found, load_photo(shown, 32))
    assert ["encoder.pixel_rules" in doubt for doubt in doubts] == [True] * is_doubted


def open_encoder(**settings):
    return Encoder(EncoderSettings(preset="builtin:random", image_size=32, grid=2, **settings))


def test_the_warning_names_the_photo_and_the_setting(tmp_path, messages):
    examples = write(tmp_path, {"twelve.png": png(TWELVE), "plain.png": png(RGB)})
    deep, plain = (regions for _, regions in open_encoder().encode_examples(examples))
    np.testing.assert_allclose(deep, plain, atol=1e-3)
    (message,) = messages
    assert message.startswith(f"{examples[0].photo}: ")
    assert "encoder.pixel_range" in message


def test_only_the_photos_that_the_settings_affect_get_other_keys(tmp_path):
    ordinary = {
        "a.jpg": encoded(picture(), "JPEG"),
        "b.png": png(RGB),
        "c.tif": tiff(stacked(RGB, MASK)),
    }
    affected = {"d.jpg": png(FULL), "e.tif": tiff(FRACTIONS), "f.tif": tiff(stacked(RGB, INFRARED))}
    examples = write(tmp_path, ordinary | affected)
    encoders = [open_encoder(pixel_rules=1), open_encoder(), open_encoder(pixel_range=(0, 4095))]
    keys = [encoder.digests(examples, tmp_path / "cache") for encoder in encoders]
    assert keys[0] == list(file_digests([one.photo for one in examples], tmp_path).values())
    assert [len(set(of_photo)) for of_photo in zip(*keys, strict=True)] == [1, 1, 1, 3, 3, 3]
    assert encoders[0].identity == encoders[1].identity == encoders[2].identity
