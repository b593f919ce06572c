"""Converts photos with Pillow to what a viewer shows. Importing this lets Pillow read HEIC."""

import warnings

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

pillow_heif.register_heif_opener()
# Pillow warns of large photos and odd metadata. Photos that cannot be read are reported anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")


def upright_rgba(photo: Image.Image) -> Image.Image:
    """Returns the photo as 8-bit RGBA, turned and mirrored as its EXIF orientation says."""
    upright = ImageOps.exif_transpose(photo)
    if upright.mode.startswith("I;16"):  # Pillow would clip these at 255 instead of scaling
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    elif upright.mode in ("I", "F"):  # these do not say which value is white
        values = np.nan_to_num(np.asarray(upright, np.float32)).clip(0)
        white = next((top for top in (1, 255, 65_535) if values.max() <= top), values.max())
        upright = Image.fromarray((values / white * 255).round().astype(np.uint8))
    return upright.convert("RGBA")
