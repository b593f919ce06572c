"""Reads any photo as the 8-bit picture that it shows, by a run's rules. Needs no TensorFlow."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tfscst.config.encoder import EncoderSettings
from tfscst.data.pixels import photo_files
from tfscst.data.pixels.bands import Bands
from tfscst.data.pixels.colour_profiles import to_srgb
from tfscst.data.pixels.levels import extent_of, guess_range, range_doubt, to_levels
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.data.pixels.photo_files import STRIP_PIXELS, Header

Crop = Callable[[slice, slice], np.ndarray]
"""Maps some rows and columns to uint8 [rows, columns, bands]: grey or RGB, and maybe opacity."""

DEFAULT_SETTINGS = EncoderSettings()
_HIGH_BYTE_FORMATS = ("JPEG2000", "PPM", "SGI")  # Pillow keeps 8 bits of their 16-bit colours


class Picture(NamedTuple):
    """A decoded photo. It is converted a crop at a time, since a whole copy may not fit."""

    height: int
    width: int
    crop: Crop
    orientation: int
    """The EXIF orientation, from 1 to 8, which is still to be applied."""
    doubts: tuple[str | None, ...] = ()
    """Each of these that is not None says why the picture may be wrong, and what settles it."""
    doubt_if_dark: str | None = None
    """A further doubt, which applies if the picture turns out nearly black."""


def read_picture(
    photo: Photo, header: Header, settings: EncoderSettings, draft_side: int | None = None
) -> Picture:
    """Decodes a photo, within the block of `photo_files.opened`, or raises `Unreadable`.

    Args:
        draft_side: lets a JPEG's file be decoded at a smaller size, of at least this side.
    """
    header = header.under(settings.pixel_rules)
    stored = _in_own_colours(photo, header, settings, draft_side)
    return stored._replace(crop=lambda *place: to_srgb(stored.crop(*place), header.to_srgb))


def first_rules_that_differ(photo: Photo) -> int | None:
    """Returns the lowest `pixel_rules` that may give the photo other pixels than rules 1 do.

    That is None for an ordinary photo, and 2 for all those that `pixel_range` applies to.
    """
    with suppress(Unreadable):
        header = photo_files.read_header(photo)
        if header.is_deep:
            return 2
        if header.has_bands:
            with photo_files.opened(photo):
                if not photo_files.decode_bands(photo, header)[0].alpha:
                    return 2
        if header != header.under(2):
            return 3
    return None


def thumbnail(photo: Photo, side: int, settings: EncoderSettings = DEFAULT_SETTINGS) -> Image.Image:
    """Returns the photo for display: upright RGB on white, of at most `side` pixels a side.

    Raises:
        Unreadable: if the file is missing, damaged, too large or not a photo.
    """
    with photo_files.opened(photo := photo_files.as_stored(photo)) as header:
        picture = read_picture(photo, header, settings, draft_side=2 * side)
        step = math.ceil(max(picture.height, picture.width) / (4 * side))
        strips = [
            picture.crop(slice(None), columns)[::step, ::step].copy()
            for columns in _column_strips(picture.height, picture.width, step)
        ]
        orientation = picture.orientation
        del picture  # before its memory is given to another thread
    levels = np.concatenate(strips, axis=1)
    image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    image.thumbnail((side, side))
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    shown.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(shown).convert("RGB")


def _in_own_colours(
    photo: Photo, header: Header, settings: EncoderSettings, draft_side: int | None
) -> Picture:
    """Decodes a photo to the levels that its colour profile describes, which may be CMYK."""
    if header.has_bands:
        if settings.pixel_rules == 1 and (as_before := _by_rules_1(photo, header)):
            return as_before
        return _from_bands(*photo_files.decode_bands(photo, header), header.is_deep, settings)
    if huge := photo_files.decode_huge(photo, header):
        levels, orientation = huge
        return Picture(len(levels), levels.shape[1], lambda *place: levels[place], orientation)
    image, orientation = photo_files.decode_image(photo, header, draft_side)
    picture = _from_image(image, orientation, keeps_cmyk=header.to_srgb is not None)
    if header.format not in _HIGH_BYTE_FORMATS:
        return picture
    return picture._replace(
        doubt_if_dark="it is nearly black. If it has more than 8 bits, save it as a TIFF or a "
        "PNG, to which encoder.pixel_range applies"
    )


def _from_image(image: Image.Image, orientation: int, keeps_cmyk: bool = False) -> Picture:
    plain_modes = ("L", "RGB", "CMYK") if keeps_cmyk else ("L", "RGB")

    def crop(rows: slice, columns: slice) -> np.ndarray:
        with photo_files.explaining_damage():
            part = _part(image, rows, columns)
            is_plain = part.mode in plain_modes and not part.has_transparency_data
            return np.atleast_3d(part if is_plain else part.convert("RGBA"))  # type: ignore[call-overload]

    return Picture(image.height, image.width, crop, orientation)


def _from_bands(
    bands: Bands, orientation: int, is_deep: bool, settings: EncoderSettings
) -> Picture:
    pixel_range, doubt = (0.0, 255.0), None
    if is_deep:
        extent, given = extent_of(bands.colours), settings.pixel_range
        if given and given[1] >= 255 and extent.is_fractions and settings.pixel_rules >= 3:
            given = None  # it is for whole numbers, and this photo would be black in it
        pixel_range, doubt = given or guess_range(extent), range_doubt(extent, given)

    def crop(rows: slice, columns: slice) -> np.ndarray:
        colours = to_levels(bands.colours[rows, columns], pixel_range)
        colours = 255 - colours if bands.is_negative else colours
        if not bands.alpha:
            return colours
        opacity = to_levels(bands.values[rows, columns, -1:], (0, bands.opaque))
        if bands.alpha == "premultiplied":  # so only the white behind it is left to add
            return np.minimum(colours, opacity) + (255 - opacity)
        return np.concatenate([colours, opacity], axis=2)

    height, width, _ = bands.values.shape
    return Picture(height, width, crop, orientation, (doubt, bands.doubt))


def _by_rules_1(photo: Photo, header: Header) -> Picture | None:
    """Reads a photo with bands as `pixel_rules: 1` does. Returns None if those cannot read it."""
    try:
        image, orientation = photo_files.decode_image(photo, header)
    except Unreadable:
        return None
    picture = _from_image(image, orientation)
    remedy = "Runs with encoder.pixel_rules: 1 read it so. Set that to 3"
    if header.format == "TIFF" and image.has_transparency_data:
        picture = picture._replace(
            doubts=(f"its last band was taken for transparency. {remedy} if it is a measurement",)
        )
    if photo_files.is_deep_grey(image):
        picture = picture._replace(crop=_grey_by_rules_1(image))
    return picture._replace(
        doubt_if_dark=f"it is nearly black. {remedy}, and encoder.pixel_range if need be"
    )


def _grey_by_rules_1(image: Image.Image) -> Crop:
    """Keeps the high byte of 16 bits, and scales other values by a white above the highest."""
    if image.mode.startswith("I;16"):
        return lambda *place: (np.atleast_3d(np.asarray(_part(image, *place))) >> 8).astype("u1")

    def values(rows: slice, columns: slice) -> np.ndarray:
        part = np.asarray(_part(image, rows, columns), np.float32)
        return np.nan_to_num(part).clip(0)[..., None]

    strips = _column_strips(image.height, image.width)
    highest = max(values(slice(None), columns).max() for columns in strips)
    white = next((top for top in (1, 255, 65_535) if highest <= top), highest)
    return lambda *place: (values(*place) / white * 255).round().astype(np.uint8)


def _part(image: Image.Image, rows: slice, columns: slice) -> Image.Image:
    (top, bottom, _), (left, right, _) = rows.indices(image.height), columns.indices(image.width)
    return image.crop((left, top, right, bottom))


def _column_strips(height: int, width: int, multiple: int = 1) -> Iterator[slice]:
    """Splits a photo's columns into strips, whose width is a multiple of the given one."""
    columns = multiple * max(1, STRIP_PIXELS // (height * multiple))
    return (slice(left, left + columns) for left in range(0, width, columns))
