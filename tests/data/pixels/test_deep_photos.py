"""Photos of more than 8 bits or three bands, and the range that a run keeps for them."""

import numpy as np
import pytest
from deep_values import (
    FADE,
    FRACTIONS,
    FULL,
    GREY,
    INFRARED,
    MASK,
    RGB,
    TWELVE,
    png,
    stacked,
    with_spot,
)
from photo_kinds import encoded, tiff
from PIL import Image

from tfscst import InputError
from tfscst.config.loading import load_config
from tfscst.config.settings import EncoderSettings
from tfscst.data.examples import Dataset, Example
from tfscst.data.pixels import bands, photo_files
from tfscst.data.pixels.photo import Unreadable
from tfscst.data.pixels.pictures import read_picture
from tfscst.data.pixels.pixel_range import with_pixel_range


def read(photo, **settings):
    """Returns the photo's 8-bit levels, and its doubts as one text."""
    with photo_files.opened(photo) as header:
        found = read_picture(photo, header, EncoderSettings(**settings))
    return np.atleast_3d(found.image), " ".join(found.doubts)


PLANES = {"planarconfig": "separate"}
GREY_BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
GUESSED = "was guessed to be"
# By kind: the bytes, the levels that they show, and a part of the doubt about them.
KINDS = {
    "16-bit PNG": (png(FULL), RGB, ""),
    "16-bit TIFF": (tiff(FULL, byteorder=">"), RGB, ""),
    "14 bits": (tiff(TWELVE * 4, compression="lzw", predictor=True), RGB, "[0, 16383]"),
    "12-bit PNG": (png(TWELVE), RGB, f"{GUESSED} [0, 4095]"),
    "12-bit grey PNG": (png(TWELVE[..., 0].copy()), GREY, "[0, 4095]"),
    "12-bit PGM": (encoded(Image.fromarray(TWELVE[..., 0]), "PPM"), GREY, "[0, 4095]"),
    "12 packed bits": (tiff(TWELVE[..., 0], bitspersample=12), GREY, "[0, 4095]"),
    "12 bits and a hot pixel": (tiff(with_spot(TWELVE, 65_535)), RGB, "[0, 4095]"),
    "10 bits in tiles": (tiff(TWELVE // 4, tile=(16, 32), compression="zstd"), RGB, "[0, 1023]"),
    "8 bits in 32": (tiff(RGB.astype("i4")), RGB, "[0, 255]"),
    "planes": (tiff(np.moveaxis(FULL, 2, 0), **PLANES), RGB, ""),
    "packed planes": (tiff(np.moveaxis(FULL, 2, 0), **PLANES, compression="zlib"), RGB, ""),
    "white is zero": (tiff(~FULL[..., 0], photometric="miniswhite"), GREY, ""),
    "floats": (tiff(FRACTIONS), RGB, ""),
    "doubles to 255": (tiff(RGB.astype("f8")), RGB, "[0, 255]"),
    "floats around 0": (tiff((RGB.astype("f4") + 0.5) / 128 - 1), RGB, "[-1, 1]"),
    "a float over 1": (tiff(with_spot(FRACTIONS[..., 0], 1.02)), GREY, ""),
    **{
        f"{missing} for missing data": (tiff(with_spot(FRACTIONS, missing)), RGB, "")
        for missing in (np.nan, np.inf, -9999, -3.4e38)
    },
    "infrared, called alpha": (tiff(stacked(RGB, INFRARED)), RGB, "was left out"),
    "infrared, unnamed": (tiff(stacked(FULL, INFRARED), extrasamples=[0]), RGB, ""),
    "12-bit infrared": (tiff(stacked(TWELVE, INFRARED * np.uint16(16))), RGB, "was left out"),
    "five grey bands": (tiff(stacked(FULL, INFRARED, INFRARED), **GREY_BANDS), RGB, ""),
    "a mask": (tiff(stacked(RGB, MASK)), stacked(RGB, MASK), ""),
    "a float mask": (tiff(stacked(RGB, MASK) / 255), stacked(RGB, MASK), ""),
    "a fade": (tiff(stacked(RGB, FADE)), stacked(RGB, FADE), "taken for transparency"),
    "a deep PNG's alpha": (
        png(stacked(FULL, INFRARED * np.uint16(257))),
        stacked(RGB, INFRARED),
        "",
    ),
    "premultiplied": (
        tiff(stacked(FULL * (MASK > 0), MASK * np.uint16(257)), extrasamples=[1]),
        np.where(MASK, RGB, 255),
        "",
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_read_as_its_picture(kind):
    content, shown, doubt = KINDS[kind]
    levels, doubts = read(content)
    np.testing.assert_array_equal(levels[1:], shown[1:])
    assert doubt in doubts
    assert bool(doubt) == bool(doubts)


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "zlib", "rowsperstrip": 7}, {"tile": (16, 16), "compression": "zlib"}],
)
def test_a_tiff_too_large_to_hold_keeps_an_even_grid(options, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (41, 61, 3), np.uint8)
    monkeypatch.setattr(bands, "_MOST_BYTES_KEPT", 3_000)
    monkeypatch.setattr(bands, "_BYTES_A_READ", 2_000)
    levels, _ = read(tiff(noise * np.uint16(257), **options))
    np.testing.assert_array_equal(levels, noise[::3, ::3])


@pytest.mark.parametrize(
    "content", [tiff(FULL), tiff(FRACTIONS, compression="zlib"), png(FULL)], ids=len
)
def test_a_deep_photo_that_is_cut_short_is_unreadable(content):
    with pytest.raises(Unreadable, match="truncated"):
        read(content[:-60])


def test_a_given_range_keeps_dark_photos_dark_and_names_those_outside_it():
    levels, doubts = read(png(TWELVE // 4), pixel_range=(0, 4095))
    np.testing.assert_array_equal(levels, RGB // 4)
    assert not doubts
    assert "nearly black" in read(png(TWELVE), pixel_range=(0, 65_535))[1]
    assert "outside the range [0, 4095]" in read(png(FULL), pixel_range=(0, 4095))[1]
    np.testing.assert_array_equal(read(png(RGB), pixel_range=(0, 4095))[0], RGB)


def test_fractions_keep_their_own_range_among_whole_numbers():
    np.testing.assert_array_equal(read(tiff(FRACTIONS), pixel_range=(0, 4095))[0], RGB)
    assert not read(tiff(FRACTIONS), pixel_range=(0, 4095), pixel_rules=2)[0].any()


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [Example(name, folder / name, "") for name in files]


def settled(folder, files, **overrides):
    config = load_config("small", {"data.path": str(folder)} | overrides)
    dataset = Dataset("", folder, write(folder, files), [])
    return with_pixel_range(config, dataset.examples).encoder.pixel_range


def test_a_dataset_gets_the_range_of_its_brightest_photo(tmp_path, messages):
    files = {
        "dark.png": png(TWELVE // 8),
        "bright.TIF": tiff(TWELVE),
        "bad.png": b"",
        "a.png": png(RGB),
    }
    assert settled(tmp_path, files) == (0, 4095)
    (message,) = messages
    assert "dark.png" in message
    assert "encoder.pixel_range is [0, 4095]" in message
    assert settled(tmp_path, files, **{"encoder.pixel_range": [5, 900]}) == (5, 900)
    assert settled(tmp_path, files, **{"encoder.pixel_rules": 1}) is None
    mixed = files | {"float.tif": tiff(FRACTIONS)}
    assert settled(tmp_path, mixed) == (0, 4095)
    assert settled(tmp_path, mixed, **{"encoder.pixel_rules": 2}) is None
    assert settled(tmp_path, {"a.tif": tiff(FRACTIONS * 1.04)}) == (0, 1)
    assert settled(tmp_path, {"a.png": png(RGB)}) is None


def test_jpegs_are_not_opened_to_settle_the_range(tmp_path, monkeypatch):
    monkeypatch.delattr(photo_files, "read_header")
    assert settled(tmp_path, {"a.jpg": b"", "b.JPEG": b""}) is None


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ({"pixel_range": [4095, 0]}, "a higher white"),
        ({"pixel_range": [0, 4095], "pixel_rules": 1}, "needs pixel_rules: 2"),
    ],
)
def test_a_range_that_cannot_apply_is_refused(encoder, message):
    with pytest.raises(InputError, match=message):
        load_config("small", {"data.path": ".", "encoder": encoder})
