"""Leaves out the metadata for which Pillow would refuse a whole PNG, though viewers show it."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from PIL import PngImagePlugin

SIGNATURE = b"\x89PNG\r\n\x1a\n"
CHUNK_OVERHEAD = 12  # a chunk's length, name and checksum take four bytes each
MOST_METADATA_BYTES = 2**24
"""What one chunk may unpack to. Profiles and editors' XMP can exceed Pillow's default of 1 MB."""
_METADATA = (b"iCCP", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_MOST_REFUSALS = 4

PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MOST_METADATA_BYTES)


def without_bad_metadata(file: BinaryIO) -> BinaryIO:
    """Returns a copy of a PNG without its damaged or oversized metadata, or else the file."""
    file.seek(0)
    refused = list(_refused_chunks(file)) if file.read(len(SIGNATURE)) == SIGNATURE else []
    file.seek(0)
    if not refused:
        return file
    copy = io.BytesIO()
    for start, end in refused:
        copy.write(file.read(start - file.tell()))
        file.seek(end)
    copy.write(file.read())
    copy.seek(0)
    return copy


def _refused_chunks(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each chunk of metadata that Pillow cannot read."""
    stream, refusals = PngImagePlugin.PngStream(file), 0

    def is_readable(name: bytes, length: int) -> bool:
        # Finding that a chunk is too large takes time, and a file may hold thousands of them.
        if refusals < _MOST_REFUSALS or name == b"eXIf":
            with suppress(IndexError, OSError, SyntaxError, ValueError):
                stream.crc(name, stream.call(name, file.tell(), length))
                return True
        return False

    start, name = file.tell(), b""
    while name != b"IEND" and len(head := file.read(8)) == 8:
        length, name = struct.unpack(">I4s", head)
        end = start + length + CHUNK_OVERHEAD
        if name in _METADATA and not is_readable(name, length):
            refusals += 1
            yield start, end
        start = file.seek(end)
