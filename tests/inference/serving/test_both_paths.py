"""An export's graph and training read any JPEG, PNG or GIF as the same, upright picture."""

from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from photo_kinds import encoded
from PIL import Image, ImageOps
from written_png import (
    BANDS,
    DEPTHS,
    GREY,
    GREY_ALPHA,
    PALETTE,
    RGB,
    RGB_ALPHA,
    chunk,
    png,
    text_chunk,
)

from tfscst.config.settings import EncoderSettings
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import OWN_SIZE, load_photo
from tfscst.inference.serving.request_photos import pixels_of_file

SHAPE, XMP = (32, 35), b"XML:com.adobe.xmp"
TEXT_FORMS = st.sampled_from(["tEXt", "zTXt", "iTXt", "iTXt, compressed"])
ORIENTATIONS = st.integers(1, 8)
RANDOM = st.integers(0, 99).map(np.random.default_rng)


@cache
def graph():
    encoder = Encoder(EncoderSettings(preset="builtin:random", image_size=None))
    return tf.function(
        lambda content: pixels_of_file(content, encoder),
        input_signature=[tf.TensorSpec([], tf.string)],
        autograph=False,
    )


def exif(orientation):
    tags = Image.Exif()
    tags.update({0x0131: "an editor"} | ({0x0112: orientation} if orientation else {}))
    return tags.tobytes()


def upright(levels, orientation):
    image = Image.fromarray(levels.round().astype("u1"))
    image.info["exif"] = exif(orientation)
    return np.asarray(ImageOps.exif_transpose(image))


@st.composite
def orientation_chunks(draw):
    """Returns a PNG's chunks, and the orientation that they give. EXIF's comes before XMP's."""
    in_exif, in_xmp = draw(st.none() | ORIENTATIONS), draw(st.none() | ORIENTATIONS)
    as_text = b"\nexif\n%8d\n%b\n" % (len(exif(in_exif)), exif(in_exif).hex("\n", -36).encode())
    forms = [
        chunk(b"eXIf", exif(in_exif)[6:]),
        chunk(b"eXIf", exif(in_exif)),
        text_chunk(draw(TEXT_FORMS), b"Raw profile type exif", as_text),
    ]
    chunks = draw(st.sampled_from(forms if in_exif else [b"", *forms]))
    if in_xmp:
        tag = draw(st.sampled_from(['tiff:Orientation="{}"', "<tiff:Orientation>{}</"]))
        chunks += text_chunk(draw(TEXT_FORMS), XMP, f"<x>\ncafé {tag.format(in_xmp)}\n".encode())
    return chunks, in_exif or in_xmp


@st.composite
def pngs(draw):
    """Returns a PNG of any colour type and depth, and the levels that it shows."""
    kind, depth = draw(st.sampled_from([(k, depth) for k in DEPTHS for depth in DEPTHS[k]]))
    random, white, tables = draw(RANDOM), 2**depth - 1, b""
    values = random.integers(0, white + 1, (*SHAPE, BANDS[kind]))
    colours, opacity = values / white, np.ones((*SHAPE, 1))
    if kind in (GREY_ALPHA, RGB_ALPHA):
        colours, opacity = colours[..., :-1], colours[..., -1:]
    if kind == PALETTE:
        palette = random.integers(0, 256, (white + 1, 4), np.uint8)
        tables, colours = (
            chunk(b"PLTE", palette[:, :3].tobytes()),
            palette[values[..., 0], :3] / 255,
        )
        if draw(st.booleans()):
            tables += chunk(b"tRNS", palette[:, 3].tobytes())
            opacity = palette[values, 3] / 255
    if kind in (GREY, RGB) and draw(st.booleans()):
        tables = chunk(b"tRNS", values[0, 0].astype(">u2").tobytes())
        opacity = (values != values[0, 0]).any(axis=2, keepdims=True)
    metadata, orientation = draw(orientation_chunks())
    before, after = draw(st.permutations([metadata, b""]))
    shown = np.broadcast_to(255 * (1 - (1 - colours) * opacity), (*SHAPE, 3))
    return png(values, kind, depth, tables + before, after), upright(shown, orientation)


@st.composite
def jpegs(draw):
    image = Image.fromarray(draw(RANDOM).integers(0, 256, (*SHAPE, 3), np.uint8))
    image, orientation = (
        image.convert(draw(st.sampled_from(["L", "RGB", "CMYK"]))),
        draw(ORIENTATIONS),
    )
    options = {"quality": 100, "keep_rgb": True, "progressive": draw(st.booleans())}
    content = encoded(image, "JPEG", exif=exif(orientation), subsampling=0, **options)
    return content, upright(np.asarray(image.convert("RGB")), orientation)


@st.composite
def gifs(draw):
    random, count = draw(RANDOM), 2 ** draw(st.integers(1, 8))
    image = Image.fromarray(indices := random.integers(0, count, SHAPE, np.uint8))
    image.putpalette((palette := random.integers(0, 256, (count, 3), np.uint8)).tobytes())
    if draw(st.booleans()):
        image.info["transparency"], palette[1] = 1, 255
    return encoded(image, "GIF"), palette[indices]


@settings(max_examples=200)
@given(st.sampled_from([pngs, pngs, pngs, pngs, jpegs, gifs]).flatmap(lambda kind: kind()))
def test_both_paths_show_the_picture_that_was_written(photo):
    content, shown = photo
    trained_on = load_photo(content, OWN_SIZE)
    np.testing.assert_allclose(trained_on, shown, atol=3)
    np.testing.assert_allclose(graph()(content), trained_on, atol=0.01)


@pytest.mark.parametrize(
    "metadata",
    [
        chunk(b"zTXt", XMP + b"\0\0not zlib"),
        chunk(b"zTXt", XMP + b"\0\0"),
        chunk(b"iTXt", XMP + b"\0\1"),
        chunk(b"iCCP", b"name\0\0profile")[:-1] + b"?",
        text_chunk("tEXt", b"Raw profile type exif", b"\nexif\n3\n\xff no hex"),
        chunk(b"eXIf", b"no TIFF"),
        text_chunk("zTXt", XMP, bytes(2**24 + 1)),
    ],
    ids=range(7),
)
def test_damaged_metadata_costs_neither_path_the_photo(metadata):
    levels = np.random.default_rng(0).integers(0, 256, (*SHAPE, 3))
    content = png(levels, before=metadata)
    np.testing.assert_allclose(graph()(content), levels, atol=0.01)
    np.testing.assert_allclose(load_photo(content, OWN_SIZE), levels, atol=0.01)
