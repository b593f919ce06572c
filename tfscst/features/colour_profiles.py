"""Converts a photo's colours from its ICC profile to sRGB, which encoders were trained on."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms
from PIL.ImageCms import ImageCmsTransform

_SRGB_TOLERANCE = 2  # in levels, since vendors' sRGB profiles round the standard differently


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


def to_srgb(levels: np.ndarray, transform: ImageCmsTransform | None) -> np.ndarray:
    """Converts uint8 [height, width, bands] to RGB. A last band of opacity is kept."""
    if transform is None:
        return levels
    if transform.input_mode == "CMYK":
        return np.asarray(transform.apply(_image(levels, "CMYK")))
    image = _image(levels, ("L", "LA", "RGB", "RGBA")[levels.shape[2] - 1])
    converted = transform.apply(image.convert(transform.input_mode))
    if image.has_transparency_data:
        converted.putalpha(image.getchannel("A"))
    return np.asarray(converted)


@lru_cache(maxsize=8)  # a dataset's photos share a few profiles
def _transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None
    bands = Image.getmodebands(mode)
    samples = 17 * np.indices([16] * bands, np.uint8).reshape(bands, 1, -1).T  # 0, 17, ..., 255
    converted = to_srgb(samples, transform).astype(int)
    is_srgb = mode != "CMYK" and np.abs(converted - samples).max() <= _SRGB_TOLERANCE
    is_flat = np.ptp(converted.mean(axis=2)) < 64  # a damaged curve can give every colour one value
    return None if is_srgb or is_flat else transform


def _image(levels: np.ndarray, mode: str) -> Image.Image:
    height, width, _ = levels.shape
    return Image.frombytes(mode, (width, height), levels.tobytes())
