"""Converts a photo's colours from its ICC profile to sRGB, which encoders were trained on."""

import io
import re
from functools import cache, lru_cache
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, ImageCms
from PIL.ImageCms import ImageCmsTransform

_SRGB_TOLERANCE = 2  # in levels, since vendors' sRGB profiles round the standard differently
# A HEIC or an AVIF may give codes of H.273 in place of a profile. These are the x and y of red,
# green and blue in BT.2020 and Display P3, and the codes of curves that are close to sRGB's.
_WIDE_PRIMARIES = {
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    12: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
}
_ORDINARY_CURVES = (1, 2, 6, 13, 14, 15)
_D65 = (0.3127, 0.3290)


def profile_of(image: Image.Image) -> object:
    """Returns the ICC profile that an image holds, or that its codes stand for, if any."""
    if image.info.get("icc_profile"):
        return image.info["icc_profile"]
    codes = image.info.get("nclx_profile", {})
    is_wide = codes.get("color_primaries") in _WIDE_PRIMARIES
    if is_wide and codes["transfer_characteristics"] in _ORDINARY_CURVES:
        return _wide_profile(codes["color_primaries"])
    return None


def avif_codes(file: BinaryIO) -> dict[str, int]:
    """Returns an AVIF's colour codes as pillow-heif gives a HEIC's. Pillow leaves them out."""
    file.seek(0)
    box = re.search(rb"colrnclx\0(.)\0(.)", file.read(2**14), re.DOTALL)
    return {"color_primaries": ord(box[1]), "transfer_characteristics": ord(box[2])} if box else {}


def srgb_transform(profile: object, mode: str) -> ImageCmsTransform | None:
    """Returns the conversion for a photo with this profile, in this mode of Pillow's.

    It is None if the colours stay as they are: the profile is absent or is sRGB already, or viewers
    ignore it because it is damaged or made for another mode.
    """
    if not (profile and isinstance(profile, bytes)):
        return None
    if mode != "CMYK":
        mode = "L" if Image.getmodebase(mode) == "L" else "RGB"
    return _transform(profile, mode)


def to_srgb(image: Image.Image, transform: ImageCmsTransform | None) -> Image.Image:
    """Converts an L, RGB or CMYK image to RGB, or an RGBA image to RGBA."""
    if transform is None:
        return image
    mode = transform.input_mode
    converted = transform.apply(image if image.mode == mode else image.convert(mode))
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    return converted


@lru_cache(maxsize=8)  # a dataset's photos share a few profiles
def _transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None
    # Try it on every colour whose bands are among 0, 17, ..., 255.
    bands = Image.getmodebands(mode)
    samples = 17 * np.indices([16] * bands, np.uint8).reshape(bands, 1, -1).T
    image = Image.frombytes(mode, (1, len(samples)), samples.tobytes())
    converted = np.asarray(transform.apply(image), int)
    is_srgb = mode != "CMYK" and np.abs(converted - samples).max() <= _SRGB_TOLERANCE
    is_flat = np.ptp(converted.mean(axis=2)) < 64  # a damaged curve can give every colour one value
    return None if is_srgb or is_flat else transform


@cache
def _wide_profile(primaries: int) -> bytes:
    values = np.linspace(0, 1, 256, dtype=np.float32)
    srgb_curve = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    return imagecodecs.cms_profile(
        "rgb", whitepoint=_D65, primaries=_WIDE_PRIMARIES[primaries], transferfunction=srgb_curve
    )
