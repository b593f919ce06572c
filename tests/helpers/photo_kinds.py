"""One picture in each form that an export reads, and bytes that it must refuse."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

_ORIENTATION = 0x0112


def picture(size=(60, 40)):
    blots = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8)
    return Image.fromarray(blots).resize(size, Image.Resampling.NEAREST)


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tiff(values, **options):
    """Returns a TIFF's bytes. Three or more bands are RGB, unless the options say otherwise."""
    colours = {"photometric": "rgb"} if values.ndim == 3 else {}
    tifffile.imwrite(file := io.BytesIO(), values, **colours | options)
    return file.getvalue()


def readable():
    """Returns bytes by file name."""
    plain, turned, faded = picture(), Image.Exif(), picture()
    turned[_ORIENTATION] = 6
    faded.putalpha(Image.linear_gradient("L").resize(plain.size))
    palette, deep = plain.quantize(6), Image.fromarray(np.asarray(plain)[..., 0].astype("u2") * 257)
    frames = {"save_all": True, "append_images": [palette.rotate(90)], "loop": 0, "comment": b"x"}
    return {
        "plain.jpg": encoded(plain, "JPEG"),
        "large.jpg": encoded(picture((1500, 700)), "JPEG", progressive=True),
        "grey.jpg": encoded(plain.convert("L"), "JPEG"),
        "cmyk.jpg": encoded(plain.convert("CMYK"), "JPEG"),
        "turned.jpg": encoded(plain, "JPEG", exif=turned),
        "dot.png": encoded(picture((1, 1)), "PNG"),
        "faded.png": encoded(faded, "PNG"),
        "grey_faded.png": encoded(faded.convert("LA"), "PNG"),
        "palette.png": encoded(palette, "PNG", transparency=2),
        "deep.png": encoded(deep, "PNG"),
        "twelve_bits.png": imagecodecs.png_encode(np.asarray(plain).astype("u2") * 16),
        "deep_faded.png": imagecodecs.png_encode(np.asarray(faded).astype("u2") * 257),
        "large_faded.png": encoded(faded.resize((1300, 900)), "PNG", compress_level=1),
        "turned.png": encoded(plain, "PNG", exif=turned),
        "plain.gif": encoded(palette, "GIF"),
        "clear.gif": encoded(palette, "GIF", transparency=2),
        "moving.gif": encoded(palette, "GIF", transparency=1, **frames),
    }


def unreadable():
    good = readable()
    jpeg, png, gif = good["large.jpg"], good["faded.png"], good["plain.gif"]
    header, frame = (
        b"IHDR" + struct.pack(">II", 13_000, 13_000) + png[24:29],
        jpeg.index(b"\xff\xc2"),
    )
    return {
        "empty": b"",
        "text": b"not a photo",
        **{f"half a {data[:3]}": data[: len(data) // 2] for data in (jpeg, png, gif)},
        **{f"the start of a {data[:3]}": data[:9] for data in (jpeg, png, gif)},
        **{kind: encoded(picture().quantize(6), kind) for kind in ("BMP", "WEBP", "TIFF")},
        "huge PNG": png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        "huge JPEG": jpeg[: frame + 5] + struct.pack(">HH", 13_000, 13_000) + jpeg[frame + 9 :],
        "huge GIF": gif[:6] + struct.pack("<HH", 13_000, 13_000) + gif[10:],
    }
