"""Decodes a photo with the library that suits it, in bounded memory. Needs no TensorFlow."""

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import (
    ExifTags,
    Image,
    ImageFile,
    Jpeg2KImagePlugin,
    TiffImagePlugin,
    UnidentifiedImageError,
)
from PIL.ImageCms import ImageCmsTransform

from tfscst.data.pixels.bands import Bands, with_checked_alpha
from tfscst.data.pixels.colour_profiles import avif_codes, profile_of, srgb_transform
from tfscst.data.pixels.memory_budget import MemoryBudget
from tfscst.data.pixels.photo import Photo, Unreadable, why_unopenable
from tfscst.data.pixels.png_metadata import without_bad_metadata
from tfscst.data.pixels.tiff_bands import colour_count, needs_band_reader, read_bands, read_plain

pillow_heif.register_heif_opener()
# Pillow warns of large photos and odd metadata. Photos that cannot be read are reported anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")

MOST_PIXELS, LONGEST_SIDE = 150_000_000, 1_000_000
STRIP_PIXELS = 2**19
"""A decoded photo is converted and resized this many pixels at a time."""
DAMAGED = "it is truncated or damaged"
UPRIGHT = 1
_ORIENTATION = ExifTags.Base.Orientation

_BUDGET = MemoryBudget(400_000_000)  # for all the photos that the process decodes at once
# These are bytes a pixel, at the peak of decoding a plain JPEG or any other file, and of resizing.
_JPEG_BYTES, _OTHER_BYTES, _STRIP_BYTES = 4, 16, 64
# Beyond this many pixels, the usual way to decode a format would take over a gigabyte.
_HUGE_PIXELS, _HUGE_PROGRESSIVE_PIXELS = 50_000_000, 80_000_000
_LOADING = threading.Lock()  # a caller may give one Pillow image twice


class Header(NamedTuple):
    """What a file says of its photo, before any pixel is decoded."""

    format: str
    """Pillow's name for the file's format, such as `JPEG`. It is empty for decoded pixels."""
    height: int
    width: int
    is_deep: bool
    """Whether its values have more than 8 bits, and `decode_bands` gives them all."""
    has_bands: bool
    """Whether `decode_bands` reads it: it is deep, or a TIFF whose bands Pillow may misread."""
    needed_bytes: int
    """Roughly the memory that decoding takes."""
    orientation: int = UPRIGHT
    """The EXIF orientation, for a JPEG or a TIFF with bands. Other files may give it later."""
    is_shrunk: bool = False
    """Whether it is decoded at a half or a quarter of its size, as a few huge kinds must be."""
    to_srgb: ImageCmsTransform | None = None
    """The conversion of its colours, if its profile changes them."""
    clear_grey: int | None = None
    """The transparent level of a grey PNG of 2 or 4 bits, which Pillow does not scale to 8 bits."""

    def under(self, pixel_rules: int) -> "Header":
        """Returns the header without what these rules ignore."""
        return self if pixel_rules >= 3 else self._replace(to_srgb=None, clear_grey=None)


def as_stored(photo: Photo) -> Photo:
    """Returns the file of an image that Pillow has not yet decoded, or else the photo itself.

    The file may hold more bits than Pillow would keep.
    """
    is_unread = isinstance(photo, ImageFile.ImageFile) and photo.tile and photo.tell() == 0
    if is_unread and (path := Path(str(getattr(photo, "filename", "")))).is_file():
        return path
    return photo


@contextmanager
def opened(photo: Photo) -> Iterator[Header]:
    """Yields the photo's header, once there is memory to decode it within the block.

    Raises:
        Unreadable: as `read_header` does.
    """
    header = read_header(photo)
    strip_bytes = _STRIP_BYTES * min(STRIP_PIXELS, header.height * header.width)
    with _BUDGET.reserve(header.needed_bytes + strip_bytes):
        yield header


def read_header(photo: Photo) -> Header:
    """Returns a photo's header. Raises `Unreadable` if it is missing, too large or not a photo."""
    with explaining_damage():
        if isinstance(photo, np.ndarray):
            header = _array_header(photo)
        elif isinstance(photo, Image.Image):
            header = _image_header(photo, "", is_deep_grey(photo))
        else:
            header = _file_header(photo)
        if header.height * header.width > MOST_PIXELS:
            raise Image.DecompressionBombError
    if not header.height * header.width:
        raise Unreadable("it has no pixels")
    if max(header.height, header.width) > LONGEST_SIDE:
        raise Unreadable(f"it has a side of more than {LONGEST_SIDE:,} pixels")
    return header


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
def decode_image(
    photo: Photo, header: Header, draft_side: int | None = None
) -> tuple[Image.Image, int]:
    """Returns a photo as Pillow reads it, and the orientation that is still to be applied.

    Args:
        draft_side: lets a JPEG's file be decoded at a smaller size, of at least this side.
    """
    if isinstance(photo, np.ndarray):
        return Image.fromarray(photo[..., 0] if photo.shape[2:] == (1,) else photo), UPRIGHT
    if isinstance(photo, Image.Image):
        with _LOADING:
            photo.load()
            return photo, _orientation(photo)
    with _open(photo) as file:
        if (image := Image.open(file)).format == "PNG" and image.mode in ("RGB", "RGBA"):
            image.verify()  # decoding checks no checksum
            image = Image.open(file)
        if draft_side and header.format == "JPEG":
            image.draft(None, (draft_side, draft_side))
        elif header.is_shrunk and isinstance(image, Jpeg2KImagePlugin.Jpeg2KImageFile):
            image.reduce = 1
        elif header.is_shrunk and header.format == "JPEG":
            image.draft(None, (header.width // 4, header.height // 4))
        image.load()
        if header.clear_grey:
            image.info["transparency"] = header.clear_grey
        is_jpeg = header.format == "JPEG"
        return image, header.orientation if is_jpeg else _orientation(image)


@explaining_damage()
def decode_huge(photo: Photo, header: Header) -> tuple[np.ndarray, int] | None:
    """Returns a huge 8-bit photo's levels [height, width, bands], and its orientation.

    These are what `decode_image` gives, but Pillow would hold two to four copies of them. For
    any other photo, or a format that Pillow reads thriftily, this returns None.
    """
    if not isinstance(photo, Path | bytes) or header.height * header.width <= _HUGE_PIXELS:
        return None
    if header.format not in ("AVIF", "HEIF", "TIFF", "WEBP"):
        return None
    with _open(photo) as file:
        orientation = _orientation(Image.open(file))
        if header.format == "TIFF":
            levels = read_plain(file)
        elif header.format == "HEIF":
            levels = np.asarray(pillow_heif.open_heif(file))
        else:
            levels = imagecodecs.imread(photo, header.format.lower(), index=0)
    if levels is None or levels.dtype != np.uint8:
        return None
    return np.atleast_3d(levels), orientation


@explaining_damage()
def decode_bands(photo: Photo, header: Header) -> tuple[Bands, int]:
    """Returns the stored values of a photo that `has_bands`, and its orientation."""
    if isinstance(photo, np.ndarray):
        return with_checked_alpha(_as_bands(photo)), UPRIGHT
    if isinstance(photo, Image.Image) or header.format not in ("TIFF", "PNG"):
        image, orientation = decode_image(photo, header)
        return _as_bands(_as_array(image)), orientation
    with _open(photo) as file:
        if header.format == "TIFF":
            return read_bands(file), header.orientation
        if header.is_shrunk:
            return _halved_png(file)
        orientation = _orientation(Image.open(file))
        file.seek(0)
        return _as_bands(imagecodecs.png_decode(file.read())), orientation


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


@contextmanager
def _open(photo: Path | bytes) -> Iterator[BinaryIO]:
    if isinstance(photo, Path) and (reason := why_unopenable(photo)):
        raise Unreadable(reason)
    with photo.open("rb") if isinstance(photo, Path) else io.BytesIO(photo) as file:
        yield without_bad_metadata(file)


def _halved_png(file: BinaryIO) -> tuple[Bands, int]:
    """Returns every second row and column of a 16-bit colour PNG, and its orientation.

    The whole would not fit. Pillow keeps one byte of each value, and can be asked for either.
    """
    image = Image.open(file)
    values = np.zeros((-(-image.height // 2), -(-image.width // 2), len(image.mode)), np.uint16)
    for byte_order in (";16B", ";16L"):
        image = Image.open(file)
        image.tile = [tile._replace(args=image.mode + byte_order) for tile in image.tile]
        for top, row in zip(range(0, image.height, 2), values, strict=True):
            row[:] = row << 8 | np.asarray(image.crop((0, top, image.width, top + 1)))[0, ::2]
    return _as_bands(values), _orientation(image)


def _as_array(image: Image.Image) -> np.ndarray:
    """Copies a grey image by strips, since `np.asarray` would make a second copy on the way."""
    width, height = image.size
    values = np.empty((height, width), np.asarray(image.crop((0, 0, 1, 1))).dtype)
    for top in range(0, height, rows := max(1, STRIP_PIXELS // width)):
        values[top : top + rows] = image.crop((0, top, width, min(height, top + rows)))
    return values


def _as_bands(values: np.ndarray) -> Bands:
    values = np.atleast_3d(values)
    return Bands(values, None if values.shape[2] % 2 else "straight")


def _array_header(values: np.ndarray) -> Header:
    has_shape = values.ndim == 2 or (values.ndim == 3 and 1 <= values.shape[2] <= 4)
    if not has_shape or values.dtype.kind not in "uif":
        raise Unreadable(
            f"it is an array {list(values.shape)} of {values.dtype}. Give numbers as "
            "[height, width] or [height, width, bands], with up to 4 bands"
        )
    (height, width, *_), is_deep = values.shape, values.dtype != np.uint8
    return Header("", height, width, is_deep, is_deep, _OTHER_BYTES * height * width)


def _image_header(image: Image.Image, name: str, is_deep: bool) -> Header:
    width, height = image.size
    needed = _OTHER_BYTES * height * width
    to_srgb = srgb_transform(profile_of(image), image.mode)
    return Header(name, height, width, is_deep, is_deep, needed, to_srgb=to_srgb)


def _file_header(photo: Path | bytes) -> Header:
    # Some decoders hold the whole file and a copy, even to open it.
    file_bytes = 2 * (photo.stat().st_size if isinstance(photo, Path) else len(photo))
    with _BUDGET.reserve(file_bytes), _open(photo) as file:
        header = _tiff_header(file) or _pillow_header(file)
    return header._replace(needed_bytes=header.needed_bytes + file_bytes)


def _tiff_header(file: BinaryIO) -> Header | None:
    """Returns the header of a TIFF that needs `read_bands`, and None for any other file."""
    if file.read(4) not in TiffImagePlugin.PREFIXES:
        return None
    # Pillow tolerates some odd headers, and explains the others.
    with suppress(Exception), tifffile.TiffFile(file, offset=0) as tiff:
        if needs_band_reader(page := tiff.pages.first):
            height, width = page.imagelength, page.imagewidth
            needed = _OTHER_BYTES * height * width + page.nbytes
            orientation = _valid_orientation(page.tags.valueof(_ORIENTATION))
            is_deep = page.bitspersample > 8
            to_srgb = srgb_transform(page.iccprofile, "RGB" if colour_count(page) == 3 else "L")
            return Header(
                "TIFF", height, width, is_deep, True, needed, orientation, to_srgb=to_srgb
            )
    return None


def _pillow_header(file: BinaryIO) -> Header:
    image = Image.open(file)
    if image.format == "AVIF":
        image.info["nclx_profile"] = avif_codes(file)
    pixel_count = image.height * image.width
    if image.format == "PNG":
        return _png_header(image)
    if image.format not in ("JPEG", "MPO"):
        header = _image_header(image, str(image.format), is_deep_grey(image))
        return header._replace(is_shrunk=image.format == "JPEG2000" and pixel_count > _HUGE_PIXELS)
    header = _image_header(image, "JPEG", is_deep=False)
    if "progressive" in image.info:
        header = header._replace(is_shrunk=pixel_count > _HUGE_PROGRESSIVE_PIXELS)
    else:
        header = header._replace(needed_bytes=_JPEG_BYTES * pixel_count)
    with suppress(Exception):  # damaged metadata does not spoil the photo
        exif = Image.Exif()  # `getexif` would also heed XMP, which an export does not
        exif.load(image.info.get("exif", b""))
        header = header._replace(orientation=_valid_orientation(exif.get(_ORIENTATION)))
    return header


def _png_header(image: ImageFile.ImageFile) -> Header:
    layout = str(image.tile[0].args)
    header = _image_header(image, "PNG", is_deep=";16" in layout)
    if layout in ("RGB;16B", "RGBA;16B"):
        return header._replace(is_shrunk=image.height * image.width > _HUGE_PIXELS)
    if layout == "LA;16B":  # which Pillow calls RGBA
        return header._replace(to_srgb=srgb_transform(profile_of(image), "LA"))
    if layout in ("L;2", "L;4") and image.info.get("transparency"):
        white = 3 if layout == "L;2" else 15
        return header._replace(clear_grey=(image.info["transparency"] & white) * 255 // white)
    return header


def _orientation(image: Image.Image) -> int:
    with suppress(SyntaxError, ValueError, struct.error):  # which damaged EXIF raises
        return _valid_orientation(image.getexif().get(_ORIENTATION))
    return UPRIGHT


def _valid_orientation(orientation: object) -> int:
    return int(orientation) if isinstance(orientation, int) and 1 <= orientation <= 8 else UPRIGHT
