"""Photos of every kind, and broken ones."""

import io
import json
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photo_kinds import encoded, picture, readable, unreadable
from PIL import Image

from tfscst.config.settings import EncoderSettings
from tfscst.data.examples import Example
from tfscst.data.pixels.photo import Unreadable
from tfscst.data.pixels.pictures import thumbnail
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import load_photo
from tfscst.features.ready import ReadyFeatures
from tfscst_tui.model.photos import open_photo

PLAIN, GREY = picture(), picture().convert("L")
DEEP = np.asarray(GREY).astype("u2") * 257
SIDEWAYS, TURN = PLAIN.transpose(Image.Transpose.ROTATE_90), Image.Exif()
TURN[0x0112] = 6
LOSSY = ("JPEG", "WEBP", "HEIF", "AVIF")
# By file name: the bytes, and what a viewer shows.
KINDS = {
    **{f"plain.{kind}": (encoded(PLAIN, kind, quality=98), PLAIN) for kind in LOSSY},
    **{
        f"turned.{kind}": (encoded(SIDEWAYS, kind, quality=98, exif=TURN.tobytes()), PLAIN)
        for kind in LOSSY
    },
    "turned.tiff": (encoded(SIDEWAYS, "TIFF", exif=TURN), PLAIN),
    "palette.bmp": (encoded(PLAIN.quantize(6), "BMP"), PLAIN),
    "cmyk.tiff": (encoded(PLAIN.convert("CMYK"), "TIFF"), PLAIN),
    "png.jpg": (encoded(PLAIN, "PNG"), PLAIN),
    "panorama.jpg": (encoded(PLAIN.resize((6_000, 400), 0), "JPEG", quality=98), PLAIN),
    "clear.webp": (encoded(Image.new("RGBA", (4, 4)), "WEBP"), Image.new("L", (4, 4), 255)),
    "deep.png": (encoded(Image.fromarray(DEEP), "PNG"), GREY),
    "deep.tif": (encoded(Image.fromarray(DEEP), "TIFF"), GREY),
    "deep.pgm": (encoded(Image.fromarray(DEEP), "PPM"), GREY),
    "float.tif": (encoded(Image.fromarray(DEEP.astype("f4") / 65_535), "TIFF"), GREY),
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


@pytest.mark.parametrize("name", KINDS)
def test_training_and_the_terminal_app_see_what_a_viewer_shows(name, tmp_path):
    content, shown = KINDS[name]
    (path,) = write(tmp_path, {name: content})
    wanted, in_app = (
        photo.convert("RGB").resize((32, 32), 2) for photo in (shown, open_photo(path))
    )
    for found in (load_photo(path, 32), in_app, thumbnail(path, 600).resize((32, 32), 2)):
        assert np.abs(np.asarray(found, float) - np.asarray(wanted)).mean() < 3


@pytest.mark.parametrize("name", KINDS)
def test_bytes_and_pillow_images_give_the_pixels_of_their_file(name, tmp_path):
    content, _ = KINDS[name]
    (path,) = write(tmp_path, {name: content})
    with Image.open(path) as unread:
        for photo in (content, unread, Image.open(io.BytesIO(content))):
            np.testing.assert_array_equal(load_photo(photo, 32), load_photo(path, 32))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_an_array_gives_the_pixels_of_its_file(mode):
    image = Image.open(io.BytesIO(readable()["faded.png"])).convert(mode)
    wanted, levels = load_photo(encoded(image, "PNG"), 32), np.asarray(image)
    for array in (levels, levels.astype("u2") * 257, levels / 255):
        np.testing.assert_array_equal(load_photo(array, 32), wanted)


@pytest.mark.parametrize(
    ("photo", "reason"),
    [
        (np.zeros((3, 40, 60)), r"array \[3, 40, 60\] of float64. Give .* up to 4 bands"),
        (np.zeros(5, "u1"), "array"),
        (np.array([["a"]]), "array"),
        (np.zeros((0, 4), "u1"), "no pixels"),
        (np.zeros((1, 1_000_001), "u1"), "a side of more than 1,000,000"),
        (b"text", "not a photo"),
    ],
)
def test_a_bad_photo_in_memory_is_unreadable(photo, reason):
    with pytest.raises(Unreadable, match=reason):
        load_photo(photo, 32)


def test_a_png_with_a_wrong_checksum_is_unreadable():
    content = bytearray(encoded(PLAIN, "PNG"))
    content[content.index(b"IEND") - 5] ^= 1
    with pytest.raises(Unreadable, match="damaged"):
        load_photo(bytes(content), 32)


def test_a_named_pipe_is_neither_hashed_nor_opened(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.npy")
    encoder = Encoder(EncoderSettings(preset="builtin:random", image_size=32, grid=2))
    ready, examples = ReadyFeatures(tmp_path, tmp_path / "cache", 3), [Example("a", pipe, "")]
    np.save(tmp_path / "b.npy", np.ones(3))
    for source in (encoder, ready):
        (digest,), (features,) = source.digests(examples, tmp_path), source.encode_files([pipe])
        assert isinstance(digest, Unreadable)
        assert "it is not a regular file" in str(features)


def test_a_turned_photo_gets_the_features_of_its_upright_twin(tmp_path):
    files = {
        "upright.png": encoded(PLAIN, "PNG"),
        "turned.png": encoded(SIDEWAYS, "PNG", exif=TURN),
        "turned.tiff": KINDS["turned.tiff"][0],
        "sideways.png": encoded(SIDEWAYS, "PNG"),
    }
    encoder = Encoder(EncoderSettings(preset="builtin:random", image_size=32, grid=2))
    upright, *turned, sideways = (
        regions for _, regions in encoder.encode_files(write(tmp_path, files))
    )
    for regions in turned:
        # The least difference in rounding can move a feature to the next float16.
        np.testing.assert_allclose(regions, upright, rtol=1e-3, atol=1e-3)
    assert np.abs(sideways - upright).max() > 0.05


def test_a_folder_of_every_kind_is_captioned_in_one_go(trained, tmp_path, cli):
    good = readable() | {name: content for name, (content, _) in KINDS.items()}
    good["[bold]\x1b[2J.jpg"] = good["plain.jpg"]
    bad = {"half.heic": good["plain.HEIF"][:-99]}
    for index, (name, content) in enumerate(unreadable().items()):
        bad |= {} if name.isupper() else {f"bad{index}.jpg": content}
    (tmp_path / ".git").mkdir()
    clutter = dict.fromkeys((".DS_Store", "._plain.jpg", "Thumbs.db", ".git/a.jpg"), b"x")
    write(tmp_path, good | bad | clutter)
    os.mkfifo(tmp_path / "pipe.png")
    skipped = [*bad, "pipe.png"]
    status, output, errors = cli("caption", trained, tmp_path, "--json")
    assert status == 0
    assert {row["image_id"] for row in json.loads(output)} == good.keys()
    warned = [
        line.split(": ")[1]
        for line in errors.splitlines()
        if line.startswith("Warning: ") and "unlike" not in line
    ]
    assert sorted(subject for subject in warned if str(tmp_path) in subject) == sorted(
        [str(tmp_path / "twelve_bits.png"), *(f"Skipped {tmp_path / name}" for name in skipped)]
    )
    assert "pipe.png: it is not a regular file" in errors
    assert errors.count("more than 150,000,000 pixels") == 3
    assert "\x1b" not in output


@given(
    st.sampled_from(
        [
            "plain.AVIF",
            "plain.HEIF",
            "turned.WEBP",
            "turned.tiff",
            "palette.bmp",
            "float.tif",
            "deep.png",
        ]
    ),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_damage_gives_pixels_or_a_reason(tmp_path_factory, name, changes):
    content = bytearray(KINDS[name][0])
    for place, value in changes:
        content[place % len(content)] = value
    (path,) = write(tmp_path_factory.getbasetemp(), {"damaged": content})
    try:
        assert load_photo(path, 32).shape == (32, 32, 3)
    except Unreadable as problem:
        assert str(problem).startswith("it ")
