"""Writes PNGs chunk by chunk from the specification, since no library writes every kind."""

import struct
import zlib

import numpy as np

GREY, RGB, PALETTE, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
BANDS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGB_ALPHA: 4}
DEPTHS = {
    GREY: (1, 2, 4, 8, 16),
    RGB: (8, 16),
    PALETTE: (1, 2, 4, 8),
    GREY_ALPHA: (8, 16),
    RGB_ALPHA: (8, 16),
}


def chunk(name, content):
    checksum = struct.pack(">I", zlib.crc32(name + content))
    return struct.pack(">I", len(content)) + name + content + checksum


def text_chunk(form, keyword, text):
    """Returns a chunk of the form `tEXt`, `zTXt`, `iTXt` or `iTXt, compressed`."""
    head = {"tEXt": b"", "zTXt": b"\0", "iTXt": b"\0\0en\0\0", "iTXt, compressed": b"\1\0\0\0"}
    if form in ("zTXt", "iTXt, compressed"):
        text = zlib.compress(text)
    return chunk(form[:4].encode(), keyword + b"\0" + head[form] + text)


def png(values, colour_type=RGB, depth=8, before=b"", after=b""):
    """Returns a PNG of `values` [height, width, bands], with chunks before and after its pixels."""
    height, width, _ = values.shape
    bits = (values.reshape(height, -1, 1) >> np.arange(depth)[::-1]) & 1
    rows = np.packbits(bits.reshape(height, -1), axis=1)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes()))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + chunk(b"IEND", b"")
