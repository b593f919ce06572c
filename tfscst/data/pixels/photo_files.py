"""Opens a photo's file: reads its header, refuses it if need be, and decodes it."""

import io
import math
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError
from PIL.ImageCms import ImageCmsTransform
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

from tfscst.data.photo_listing import why_unopenable
from tfscst.data.pixels import bands
from tfscst.data.pixels.colour_profiles import avif_codes, profile_of, srgb_transform
from tfscst.data.pixels.photo import (
    LONGEST_SIDE,
    MOST_PIXELS,
    MOST_PIXELS_AT_FULL_SIZE,
    UPRIGHT,
    Photo,
    Unreadable,
    as_image,
)
from tfscst.support.allocator import release_freed_memory

DAMAGED = "it is truncated or damaged"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_CHUNK_OVERHEAD = 12  # a chunk's length, name and checksum take four bytes each
MOST_METADATA_BYTES = 2**24
"""What a PNG's chunk may unpack to. Profiles and XMP can exceed Pillow's default of 1 MB."""
_PNG_METADATA = (b"iCCP", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_MOST_BAD_CHUNKS = 4
_ORIENTATION = ExifTags.Base.Orientation

_SLOT_COUNT = 16
_free_slots = threading.Semaphore(_SLOT_COUNT)
_taking_slots = threading.Lock()
_loading_given_image = threading.Lock()  # a caller may give one Pillow image twice

pillow_heif.register_heif_opener()
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MOST_METADATA_BYTES)
# Pillow warns of large photos and odd metadata. Photos that cannot be read are reported anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")


@dataclass
class Header:
    """What a file says of its photo, before any pixel is decoded."""

    format: str
    """Pillow's name for the file's format, such as `JPEG`. It is empty for decoded pixels."""
    height: int
    width: int
    is_deep: bool
    """Whether its values have more than 8 bits, and `decode_bands` gives them all."""
    has_bands: bool
    """Whether `decode_bands` reads it: it is deep, or a TIFF whose bands Pillow may misread."""
    orientation: int = UPRIGHT
    """The EXIF orientation, for a JPEG or a TIFF with bands. Other files may give it later."""
    to_srgb: ImageCmsTransform | None = None
    """The conversion of its colours, if its profile changes them."""
    clear_grey: int | None = None
    """The transparent level of a grey PNG of 2 or 4 bits, which Pillow does not scale to 8 bits."""

    @property
    def pixel_count(self) -> int:
        return self.height * self.width


def as_stored(photo: Photo) -> Photo:
    """Returns the file of an image that Pillow has not yet decoded, or else the photo itself.

    The file may hold more bits than Pillow would keep.
    """
    is_unread = isinstance(photo, ImageFile.ImageFile) and photo.tile and photo.tell() == 0
    path = Path(str(getattr(photo, "filename", "")))
    return path if is_unread and path.is_file() else photo


@contextmanager
def opened(photo: Photo) -> Iterator[Header]:
    """Yields `read_header(photo)`, once there is memory to decode the photo within the block."""
    header = read_header(photo)
    # Resizing a thin photo stretches its short side first, to at most about a thousand pixels.
    with _memory_for(max(header.height, 1024) * max(header.width, 1024)):
        yield header


@contextmanager
def _memory_for(pixel_count: int) -> Iterator[None]:
    """Makes threads take turns, so that together they hold about one full-size photo's pixels."""
    share = pixel_count / MOST_PIXELS_AT_FULL_SIZE
    slots = min(_SLOT_COUNT, 1 + math.floor(share * _SLOT_COUNT))
    with _taking_slots:  # or else two threads could each hold half of what they need, for ever
        for _ in range(slots):
            _free_slots.acquire()
    try:
        yield
    finally:
        if slots > 1:
            release_freed_memory()
        _free_slots.release(slots)


@contextmanager
def explaining_damage() -> Iterator[None]:
    """Turns whatever a decoder raises for a file into `Unreadable`."""
    try:
        yield
    except UnidentifiedImageError:
        raise Unreadable("it is empty, or not a photo in a known format") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"it has more than {MOST_PIXELS:,} pixels") from None
    except (MemoryError, Unreadable):
        raise
    except Exception as error:  # decoders raise errors of many kinds
        raise Unreadable(getattr(error, "strerror", None) or DAMAGED) from None


@explaining_damage()
def read_header(photo: Photo) -> Header:
    """Returns a photo's header. Raises `Unreadable` if it is missing, too large or not a photo."""
    if isinstance(photo, np.ndarray):
        header = _array_header(photo)
    elif isinstance(photo, Image.Image):
        header = _image_header(photo, "")
    else:
        # Some decoders hold the whole file and a copy, even to open it. A pixel takes 8 bytes.
        file_bytes = photo.stat().st_size if isinstance(photo, Path) else len(photo)
        with _memory_for(2 * file_bytes // 8), _open(photo) as file:
            header = _tiff_header(file) or _pillow_header(file)
    if header.pixel_count > MOST_PIXELS:
        raise Image.DecompressionBombError
    if not header.pixel_count:
        raise Unreadable("it has no pixels")
    if max(header.height, header.width) > LONGEST_SIDE:
        raise Unreadable(f"it has a side of more than {LONGEST_SIDE:,} pixels")
    return header


@explaining_damage()
def decode_image(
    photo: Photo, header: Header, draft_side: int | None = None
) -> tuple[Image.Image, int]:
    """Returns a photo as Pillow reads it, and the orientation that is still to be applied.

    A JPEG or a JPEG 2000 of over `MOST_PIXELS_AT_FULL_SIZE` is decoded at half its size.

    Args:
        draft_side: lets a JPEG's file be decoded at a smaller size, of at least this side.
    """
    if isinstance(photo, np.ndarray):
        return as_image(photo), UPRIGHT
    if isinstance(photo, Image.Image):
        with _loading_given_image:
            photo.load()
            return photo, _orientation(photo)
    with _open(photo) as file:
        image = Image.open(file)
        if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
            image.verify()  # decoding checks no checksum
            image = Image.open(file)
        if header.format == "JPEG" and draft_side:
            image.draft(None, (draft_side, draft_side))
        elif header.pixel_count > MOST_PIXELS_AT_FULL_SIZE:
            if header.format == "JPEG":
                image.draft(None, (header.width // 2, header.height // 2))
            elif isinstance(image, Jpeg2KImageFile):
                image.reduce = 1
        image.load()
        if header.clear_grey:
            image.info["transparency"] = header.clear_grey
        return image, header.orientation if header.format == "JPEG" else _orientation(image)


@explaining_damage()
def decode_bands(photo: Photo, header: Header) -> tuple[bands.Bands, int]:
    """Returns the stored values of a photo that `has_bands`, and its orientation."""
    if isinstance(photo, np.ndarray):
        return bands.with_checked_alpha(bands.as_bands(photo)), UPRIGHT
    if isinstance(photo, Image.Image) or header.format not in ("TIFF", "PNG"):
        image, orientation = decode_image(photo, header)
        return bands.as_bands(np.asarray(image)), orientation
    with _open(photo) as file:
        if header.format == "TIFF":
            return bands.read_tiff(file), header.orientation
        orientation = _orientation(Image.open(file))
        file.seek(0)
        return bands.as_bands(imagecodecs.png_decode(file.read())), orientation


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


@contextmanager
def _open(photo: Path | bytes) -> Iterator[BinaryIO]:
    """Opens the file, without the metadata for which Pillow, unlike viewers, refuses a PNG."""
    reason = why_unopenable(photo) if isinstance(photo, Path) else None
    if reason:
        raise Unreadable(reason)
    with photo.open("rb") if isinstance(photo, Path) else io.BytesIO(photo) as file:
        is_png = file.read(len(PNG_SIGNATURE)) == PNG_SIGNATURE
        bad_chunks = _bad_png_chunks(file) if is_png else []
        file.seek(0)
        if not bad_chunks:
            yield file
            return
        kept = []
        for start, end in bad_chunks:
            kept.append(file.read(start - file.tell()))
            file.seek(end)
        yield io.BytesIO(b"".join([*kept, file.read()]))


def _bad_png_chunks(file: BinaryIO) -> list[tuple[int, int]]:
    """Returns the start and end of each damaged or oversized chunk of metadata."""
    stream = PngImagePlugin.PngStream(file)
    bad_chunks: list[tuple[int, int]] = []

    def is_readable(name: bytes, length: int) -> bool:
        # Finding that a chunk is too large takes time, and a file may hold thousands of them.
        if len(bad_chunks) < _MOST_BAD_CHUNKS or name == b"eXIf":
            with suppress(IndexError, OSError, SyntaxError, ValueError):
                stream.crc(name, stream.call(name, file.tell(), length))
                return True
        return False

    while True:
        start = file.tell()
        head = file.read(8)
        if len(head) < 8 or head.endswith(b"IEND"):
            return bad_chunks
        length, name = struct.unpack(">I4s", head)
        end = start + length + PNG_CHUNK_OVERHEAD
        if name in _PNG_METADATA and not is_readable(name, length):
            bad_chunks.append((start, end))
        file.seek(end)


def _array_header(values: np.ndarray) -> Header:
    has_shape = values.ndim == 2 or (values.ndim == 3 and 1 <= values.shape[2] <= 4)
    if not has_shape or values.dtype.kind not in "uif":
        raise Unreadable(
            f"it is an array {list(values.shape)} of {values.dtype}. Give numbers as "
            "[height, width] or [height, width, bands], with up to 4 bands"
        )
    is_deep = values.dtype != np.uint8
    return Header("", values.shape[0], values.shape[1], is_deep=is_deep, has_bands=is_deep)


def _image_header(image: Image.Image, format_name: str) -> Header:
    is_deep = is_deep_grey(image)
    header = Header(format_name, image.height, image.width, is_deep=is_deep, has_bands=is_deep)
    header.to_srgb = srgb_transform(profile_of(image), image.mode)
    return header


def _tiff_header(file: BinaryIO) -> Header | None:
    """Returns the header of a TIFF that Pillow would misread, and None for any other file."""
    if file.read(4) not in TiffImagePlugin.PREFIXES:
        return None
    # Pillow tolerates some odd headers, and explains the others.
    with suppress(Exception), tifffile.TiffFile(file, offset=0) as tiff:
        page = tiff.pages.first
        if bands.pillow_misreads(page):
            mode = "RGB" if bands.colour_count(page) == 3 else "L"
            return Header(
                format="TIFF",
                height=page.imagelength,
                width=page.imagewidth,
                is_deep=page.bitspersample > 8,
                has_bands=True,
                orientation=_valid_orientation(page.tags.valueof(_ORIENTATION)),
                to_srgb=srgb_transform(page.iccprofile, mode),
            )
    return None


def _pillow_header(file: BinaryIO) -> Header:
    image = Image.open(file)
    if image.format == "AVIF":
        image.info["nclx_profile"] = avif_codes(file)
    header = _image_header(image, "JPEG" if image.format == "MPO" else str(image.format))
    if header.format == "JPEG":
        with suppress(Exception):  # damaged metadata does not spoil the photo
            exif = Image.Exif()  # `getexif` would also heed XMP, which an export does not
            exif.load(image.info.get("exif", b""))
            header.orientation = _valid_orientation(exif.get(_ORIENTATION))
    elif header.format == "PNG":
        stored_mode = str(image.tile[0].args)
        header.is_deep = header.has_bands = ";16" in stored_mode
        if stored_mode == "LA;16B":  # which Pillow calls RGBA
            header.to_srgb = srgb_transform(profile_of(image), "LA")
        if stored_mode in ("L;2", "L;4") and image.info.get("transparency"):
            white = 3 if stored_mode == "L;2" else 15
            header.clear_grey = (image.info["transparency"] & white) * 255 // white
    return header


def _orientation(image: Image.Image) -> int:
    with suppress(SyntaxError, ValueError, struct.error):  # which damaged EXIF raises
        return _valid_orientation(image.getexif().get(_ORIENTATION))
    return UPRIGHT


def _valid_orientation(orientation: object) -> int:
    return int(orientation) if isinstance(orientation, int) and 1 <= orientation <= 8 else UPRIGHT
