"""Reads any photo as the 8-bit sRGB picture that it shows, by a run's rules."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tfscst.config.settings import EncoderSettings
from tfscst.data.pixels import photo_files
from tfscst.data.pixels.colour_profiles import to_srgb
from tfscst.data.pixels.levels import extent_of, guess_range, range_doubt, to_levels
from tfscst.data.pixels.photo import MOST_PIXELS_AT_FULL_SIZE, Photo, Unreadable, as_image
from tfscst.data.pixels.photo_files import Header
from tfscst.runs.older_formats import pixels as older

DEFAULT_SETTINGS = EncoderSettings()
_HIGH_BYTE_FORMATS = ("JPEG2000", "PPM", "SGI")  # Pillow keeps 8 bits of their 16-bit colours


@dataclass
class Picture:
    """A decoded photo."""

    image: Image.Image
    orientation: int
    """The EXIF orientation, from 1 to 8, which is still to be applied."""
    doubts: list[str] = field(default_factory=list)
    """Each says why the picture may be wrong, and what settles it."""
    doubt_if_dark: str | None = None
    """A further doubt, which applies if the picture turns out nearly black."""


def read_picture(
    photo: Photo, header: Header, settings: EncoderSettings, draft_side: int | None = None
) -> Picture:
    """Decodes a photo, within the block of `photo_files.opened`, or raises `Unreadable`.

    The image's mode is L, RGB or RGBA. Beyond `MOST_PIXELS_AT_FULL_SIZE`, its sides are halved.

    Args:
        draft_side: lets a JPEG's file be decoded at a smaller size, of at least this side.
    """
    rules = older.pixel_rules(settings)
    if not rules.converts_colours:
        header = replace(header, to_srgb=None, clear_grey=None)
    if not header.has_bands:
        picture = Picture(*photo_files.decode_image(photo, header, draft_side))
        if header.format in _HIGH_BYTE_FORMATS:
            picture.doubt_if_dark = (
                "it is nearly black. If it has more than 8 bits, save it as a TIFF or a PNG, to "
                "which encoder.pixel_range applies"
            )
    elif rules.reads_all_bits:
        picture = _from_bands(photo, header, settings)
    else:
        picture = _by_first_rules(photo, header) or _from_bands(photo, header, settings)
    # Each step replaces the image, so that at most two copies of it are held.
    with photo_files.explaining_damage():
        picture.image = _in_plain_mode(picture.image, keeps_cmyk=header.to_srgb is not None)
        picture.image = _halved_if_huge(picture.image)
        picture.image = to_srgb(picture.image, header.to_srgb)
    return picture


def first_rules_that_differ(photo: Photo) -> int | None:
    """Returns the lowest `pixel_rules` that may give the photo other pixels than the first do.

    That is None for an ordinary photo, and `DEEP_PHOTOS_SINCE` wherever `pixel_range` applies.
    """
    with suppress(Unreadable):
        header = photo_files.read_header(photo)
        if header.is_deep:
            return older.DEEP_PHOTOS_SINCE
        if header.has_bands:
            with photo_files.opened(photo):
                if not photo_files.decode_bands(photo, header)[0].alpha:
                    return older.DEEP_PHOTOS_SINCE
        if header.to_srgb or header.clear_grey is not None:
            return older.COLOUR_PROFILES_SINCE
    return None


def thumbnail(photo: Photo, side: int, settings: EncoderSettings = DEFAULT_SETTINGS) -> Image.Image:
    """Returns the photo for display: upright RGB on white, of at most `side` pixels a side.

    Raises:
        Unreadable: if the file is missing, damaged, too large or not a photo.
    """
    photo = photo_files.as_stored(photo)
    with photo_files.opened(photo) as header:
        picture = read_picture(photo, header, settings, draft_side=2 * side)
        picture.image = picture.image.copy()  # it may be the caller's own
        picture.image.thumbnail((side, side))
    white = Image.new("RGBA", picture.image.size, "white")
    shown = Image.alpha_composite(white, picture.image.convert("RGBA"))
    shown.getexif()[ExifTags.Base.Orientation] = picture.orientation
    return ImageOps.exif_transpose(shown).convert("RGB")


def _from_bands(photo: Photo, header: Header, settings: EncoderSettings) -> Picture:
    """Reads a deep photo, or a TIFF with further bands, and brings its values to 8 bits."""
    bands, orientation = photo_files.decode_bands(photo, header)
    doubts = [bands.doubt]
    pixel_range = (0.0, 255.0)
    if header.is_deep:
        extent = extent_of(bands.colours)
        given = settings.pixel_range
        would_be_black = given and given[1] >= 255 and extent.is_fractions
        if would_be_black and older.pixel_rules(settings).fractions_keep_own_range:
            given = None
        pixel_range = given or guess_range(extent)
        doubts.insert(0, range_doubt(extent, given))
    if bands.values[..., 0].size > MOST_PIXELS_AT_FULL_SIZE:
        bands = bands._replace(values=bands.values[::2, ::2])
    levels = to_levels(bands.colours, pixel_range)
    if bands.is_negative:
        levels = 255 - levels
    if bands.alpha:
        opacity = to_levels(bands.values[..., -1:], (0, bands.full_opacity))
        if bands.alpha == "premultiplied":  # so only the white behind it is left to add
            levels = np.minimum(levels, opacity) + (255 - opacity)
        else:
            levels = np.concatenate([levels, opacity], axis=2)
    del bands  # to make room for the image
    return Picture(as_image(levels), orientation, list(filter(None, doubts)))


def _by_first_rules(photo: Photo, header: Header) -> Picture | None:
    """Reads a photo with bands by Pillow alone, as the first runs did, or else returns None."""
    try:
        picture = Picture(*photo_files.decode_image(photo, header))
    except Unreadable:
        return None
    remedy = "Runs with encoder.pixel_rules: 1 read it so. Set that to 3"
    picture.doubt_if_dark = f"it is nearly black. {remedy}, and encoder.pixel_range if need be"
    if header.format == "TIFF" and picture.image.has_transparency_data:
        doubt = f"its last band was taken for transparency. {remedy} if it is a measurement"
        picture.doubts.append(doubt)
    if photo_files.is_deep_grey(picture.image):
        picture.image = Image.fromarray(older.grey_levels_by_first_rules(np.asarray(picture.image)))
    return picture


def _in_plain_mode(image: Image.Image, keeps_cmyk: bool) -> Image.Image:
    """Returns the image as L, RGB or RGBA. CMYK can be left for a colour profile to convert."""
    if image.has_transparency_data:
        return image if image.mode == "RGBA" else image.convert("RGBA")
    is_plain = image.mode in ("L", "RGB") or (image.mode == "CMYK" and keeps_cmyk)
    return image if is_plain else image.convert("RGB")


def _halved_if_huge(image: Image.Image) -> Image.Image:
    if image.width * image.height <= MOST_PIXELS_AT_FULL_SIZE:
        return image
    # Band by band, because `reduce` would first copy the whole of an RGBA image.
    return Image.merge(image.mode, [image.getchannel(band).reduce(2) for band in image.getbands()])
