"""Reads the TIFFs that Pillow refuses or misreads: deep ones, and those with more bands."""

import logging
import math
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from tfscst.data.pixels.bands import Alpha, Bands, with_checked_alpha
from tfscst.data.pixels.photo import Unreadable

logging.getLogger("tifffile").disabled = True  # a photo that cannot be read is reported anyway

_GREY_OR_RGB = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_MOST_BYTES_KEPT, _MOST_BYTES_A_SEGMENT, _BYTES_A_READ = 600_000_000, 1_200_000_000, 2**24


def needs_band_reader(page: TiffPage) -> bool:
    """Returns whether Pillow would lose bits or bands of this image, or might see a false alpha."""
    if page.photometric not in _GREY_OR_RGB or page.bitspersample < 8:
        return False
    has_grey_bands = page.photometric != PHOTOMETRIC.RGB and page.samplesperpixel >= 3
    return page.bitspersample > 8 or has_grey_bands or _declared_alpha(page) == "straight"


def read_bands(file: BinaryIO) -> Bands:
    """Returns the colours of a TIFF's first image, and its opacity if it has any."""
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        alpha, is_negative = _declared_alpha(page), page.photometric == PHOTOMETRIC.MINISWHITE
        values = _read_values(page, colour_count(page) + bool(alpha))
        bands = with_checked_alpha(Bands(values, alpha, is_negative=is_negative))
        # A map's further bands are usually measurements, so leaving one out needs no warning.
        return bands._replace(doubt=None) if page.is_geotiff and not bands.alpha else bands


def read_plain(file: BinaryIO) -> np.ndarray | None:
    """Returns the values [height, width, 3] of a TIFF of plain RGB, and None for any other."""
    with tifffile.TiffFile(file, offset=0) as tiff:
        page = tiff.pages.first
        is_plain = page.photometric == PHOTOMETRIC.RGB and not _declared_alpha(page)
        return _read_values(page, 3) if is_plain else None


def colour_count(page: TiffPage) -> int:
    """Returns how many of the first bands are read as colours: RGB, or grey."""
    return 3 if page.samplesperpixel >= 3 else 1


def _declared_alpha(page: TiffPage) -> Alpha:
    """Returns what the tags make of the band after the colours. Without a tag, it may be alpha."""
    if not (further_bands := page.samplesperpixel - colour_count(page)):
        return None
    kinds = page.extrasamples[-further_bands:]
    if kinds[:1] == (EXTRASAMPLE.UNSPECIFIED,):
        return None
    return "premultiplied" if kinds[:1] == (EXTRASAMPLE.ASSOCALPHA,) else "straight"


def _read_values(page: TiffPage, band_count: int) -> np.ndarray:
    """Returns the first bands [height, width, band_count].

    Of an image too large to hold, only every second or third row and column is kept. That still
    leaves thousands of pixels a side.
    """
    assert page.dtype is not None
    height, width = page.imagelength, page.imagewidth
    size = height * width * band_count * page.dtype.itemsize
    step = math.ceil(math.sqrt(size / _MOST_BYTES_KEPT))
    values = np.zeros((math.ceil(height / step), math.ceil(width / step), band_count), page.dtype)
    for plane, top, left, piece in _pieces(page):
        first_row, first_column = math.ceil(top / step), math.ceil(left / step)
        piece = piece[-top % step :: step, -left % step :: step]
        # Tiles may overhang the image, and bands after the wanted ones have no place.
        place = values[first_row:, first_column:, plane:][tuple(map(slice, piece.shape))]
        place[:] = piece[tuple(map(slice, place.shape))]
    return values


def _pieces(page: TiffPage) -> Iterator[tuple[int, int, int, np.ndarray]]:
    """Yields the first band, top and left of each piece, and its values [height, width, bands]."""
    assert page.dtype is not None
    planes, depth, height, width, bands = page.shaped
    if page.is_final and depth == 1:  # an uncompressed image is often one huge strip
        file, dtype = page.parent.filehandle, page.parent.byteorder + page.dtype.char
        file.seek(page.dataoffsets[0])
        rows = max(1, _BYTES_A_READ // (width * bands * page.dtype.itemsize))
        for plane in range(min(planes, 4)):
            for top in range(0, height, rows):
                count = min(rows, height - top) * width * bands
                yield plane, top, 0, file.read_array(dtype, count).reshape(-1, width, bands)
        return
    if math.prod(page.chunks) * page.dtype.itemsize > _MOST_BYTES_A_SEGMENT:
        raise Unreadable(
            f"it is compressed in pieces of over {_MOST_BYTES_A_SEGMENT / 1e9} GB. Save it in tiles"
        )
    for piece, (plane, layer, top, left, _), _ in page.segments(
        maxworkers=1, buffersize=_BYTES_A_READ
    ):
        if piece is not None and layer == 0:
            yield plane, top, left, piece[0]
