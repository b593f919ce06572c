"""PNGs whose metadata Pillow would refuse."""

import tracemalloc

import numpy as np
import pytest
from photo_kinds import picture
from PIL import Image
from written_png import chunk, png, text_chunk

from tfscst.data.pixels.pictures import thumbnail

PLAIN = picture()
SIDEWAYS = PLAIN.transpose(Image.Transpose.ROTATE_90)
XMP = b"XML:com.adobe.xmp"
TURNED_BY_XMP = text_chunk("zTXt", XMP, bytes(2**21) + b'tiff:Orientation="6"')
BOMB = text_chunk("zTXt", b"Comment", bytes(2**24 + 1))
BAD_METADATA = {
    "only large": b"",
    "too large": BOMB,
    "a wrong checksum": chunk(b"iCCP", b"name\0\0profile")[:-1] + b"?",
    "an unknown method": chunk(b"iCCP", b"name\0\7profile"),
    "cut short": chunk(b"iCCP", b"name\0"),
}


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("name", BAD_METADATA)
def test_large_or_damaged_metadata_does_not_lose_a_png(name, place):
    metadata, levels = {place: BAD_METADATA[name] + TURNED_BY_XMP}, np.asarray(SIDEWAYS)
    for content in (png(levels, **metadata), png(levels * np.uint16(257), depth=16, **metadata)):
        np.testing.assert_array_equal(thumbnail(content, 60), PLAIN)


def test_a_png_of_gigabytes_of_metadata_is_read_in_little_memory():
    content = png(np.asarray(PLAIN), before=200 * BOMB)
    tracemalloc.start()
    try:
        np.testing.assert_array_equal(thumbnail(content, 60), PLAIN)
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()
