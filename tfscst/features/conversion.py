"""Photos as a viewer shows them, by Pillow. Importing this adds HEIC to the formats it reads."""

import warnings

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

pillow_heif.register_heif_opener()
# Of large photos and odd metadata. What cannot be read is reported by name.
warnings.filterwarnings("ignore", module=r"PIL\.")


def upright_rgba(photo: Image.Image) -> Image.Image:
    upright = ImageOps.exif_transpose(photo)
    if upright.mode.startswith("I;16"):  # Pillow would clip these at 255 instead of scaling
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    elif upright.mode in ("I", "F"):  # these do not say which value is white
        values = np.nan_to_num(np.asarray(upright, np.float32)).clip(0)
        white = next((it for it in (1, 255, 65_535) if values.max() <= it), values.max())
        upright = Image.fromarray((values / white * 255).round().astype(np.uint8))
    return upright.convert("RGBA")
