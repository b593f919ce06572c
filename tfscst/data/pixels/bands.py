"""Reads the photos that Pillow refuses or misreads: deep TIFFs, and those with more bands."""

import logging
import math
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from tfscst.data.pixels.levels import extent_of, guess_range, sample_of
from tfscst.data.pixels.photo import Unreadable

logging.getLogger("tifffile").disabled = True  # a photo that cannot be read is reported anyway

Alpha = Literal["straight", "premultiplied"] | None

_GREY_OR_RGB = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_MOST_BYTES_KEPT = 600_000_000
_MOST_BYTES_A_SEGMENT = 1_200_000_000
_BYTES_A_READ = 2**24


class Bands(NamedTuple):
    """A photo's values as its file holds them."""

    values: np.ndarray
    """[height, width, bands]: one or three colours, and then the opacity if there is `alpha`."""
    alpha: Alpha = None
    full_opacity: float = 65_535
    is_negative: bool = False
    """Whether the lowest value is white."""
    doubt: str | None = None
    """Why the last band may have been misread."""

    @property
    def colours(self) -> np.ndarray:
        return self.values[..., :-1] if self.alpha else self.values


def as_bands(values: np.ndarray) -> Bands:
    """Returns [height, width] or [height, width, bands], with a second or fourth band as alpha."""
    values = np.atleast_3d(values)
    return Bands(values, "straight" if values.shape[2] in (2, 4) else None)


def with_checked_alpha(bands: Bands) -> Bands:
    """Finds the value of full opacity, or leaves the last band out if it does not look like alpha.

    TIFF writers call a fourth band alpha by default, so only its values tell it from near-infrared.
    """
    if not bands.alpha:
        return bands
    last = bands.values[..., -1:]
    full_opacity = 255 if last.itemsize == 1 else guess_range(extent_of(last))[1]
    bands = bands._replace(full_opacity=full_opacity)
    opacity = sample_of(last)[..., 0] / full_opacity
    is_mask = 2 * (opacity >= 1).sum() >= (opacity > 0).sum()  # half of what shows is opaque
    if bands.alpha == "premultiplied" or is_mask:
        return bands
    steepest = max(np.abs(np.diff(opacity, axis=axis)).max(initial=0) for axis in (0, 1))
    is_fade = steepest <= 1 / 16 and opacity.max() > 0.95
    if steepest == 0 or is_fade:
        return bands._replace(
            doubt="its last band was taken for transparency. If it is a measurement, such as "
            "near-infrared, save the photo without it"
        )
    return bands._replace(
        values=bands.colours,
        alpha=None,
        doubt="its last band looks like a measurement, such as near-infrared, and was left out. If "
        "it is transparency, save the photo as a PNG",
    )


def pillow_misreads(page: TiffPage) -> bool:
    """Returns whether Pillow would lose bits or bands of this image, or might see a false alpha."""
    if page.photometric not in _GREY_OR_RGB or page.bitspersample < 8:
        return False
    has_grey_bands = page.photometric != PHOTOMETRIC.RGB and page.samplesperpixel >= 3
    return page.bitspersample > 8 or has_grey_bands or _declared_alpha(page) == "straight"


def read_tiff(file: BinaryIO) -> Bands:
    """Returns the colours of a TIFF's first image, and its opacity if it has any."""
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        alpha = _declared_alpha(page)
        values = _first_bands(page, colour_count(page) + (1 if alpha else 0))
        is_negative = page.photometric == PHOTOMETRIC.MINISWHITE
        bands = with_checked_alpha(Bands(values, alpha, is_negative=is_negative))
        # A map's further bands are usually measurements, so leaving one out needs no warning.
        return bands._replace(doubt=None) if page.is_geotiff and not bands.alpha else bands


def colour_count(page: TiffPage) -> int:
    """Returns how many of the first bands are read as colours: RGB, or grey."""
    return 3 if page.samplesperpixel >= 3 else 1


def _declared_alpha(page: TiffPage) -> Alpha:
    """Returns what the tags make of the band after the colours. Without a tag, it may be alpha."""
    further_bands = page.samplesperpixel - colour_count(page)
    tag = page.extrasamples[-further_bands:][:1]
    if not further_bands or tag == (EXTRASAMPLE.UNSPECIFIED,):
        return None
    return "premultiplied" if tag == (EXTRASAMPLE.ASSOCALPHA,) else "straight"


def _first_bands(page: TiffPage, band_count: int) -> np.ndarray:
    """Returns [height, width, band_count]. `page.asarray` would hold all of a file's many bands.

    Of an image too large to hold, only every second or third row and column is kept. That still
    leaves thousands of pixels a side.
    """
    assert page.dtype is not None
    size = page.imagelength * page.imagewidth * band_count * page.dtype.itemsize
    step = math.ceil(math.sqrt(size / _MOST_BYTES_KEPT))
    shape = (math.ceil(page.imagelength / step), math.ceil(page.imagewidth / step), band_count)
    values = np.zeros(shape, page.dtype)
    for first_band, top, left, piece in _pieces(page):
        kept = piece[-top % step :: step, -left % step :: step]
        room = values[math.ceil(top / step) :, math.ceil(left / step) :, first_band:]
        # Tiles may overhang the image, and bands after the wanted ones have no room.
        rows, columns, bands = np.minimum(kept.shape, room.shape)
        room[:rows, :columns, :bands] = kept[:rows, :columns, :bands]
    return values


def _pieces(page: TiffPage) -> Iterator[tuple[int, int, int, np.ndarray]]:
    """Yields the first band, top and left of each piece, and its values [height, width, bands]."""
    assert page.dtype is not None
    planes, depth, height, width, bands = page.shaped
    if page.is_final and depth == 1:  # an uncompressed image is often one huge strip
        file = page.parent.filehandle
        file.seek(page.dataoffsets[0])
        dtype = page.parent.byteorder + page.dtype.char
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
    segments = page.segments(maxworkers=1, buffersize=_BYTES_A_READ)
    for piece, (plane, layer, top, left, _), _ in segments:
        if piece is not None and layer == 0:
            yield plane, top, left, piece[0]
