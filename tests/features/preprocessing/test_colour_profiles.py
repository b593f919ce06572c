"""Photos with a colour profile, against NumPy's reading of the published matrices."""

import io
import zlib

import imagecodecs
import numpy as np
import pytest
import written_png
from photo_kinds import encoded, picture, tiff
from PIL import Image
from written_png import chunk, png
from written_profiles import (
    ALL_BLACK,
    BLACK_INK,
    DISPLAY_P3,
    LINEAR_GREY,
    SRGB,
    shown_black_ink,
    shown_linear_grey,
    shown_p3,
)

from tfscst.config.settings import EncoderSettings
from tfscst.data.pixels.pictures import thumbnail
from tfscst.features.encoder import photo_keys
from tfscst.features.preprocessing import OWN_SIZE, load_photo
from tfscst.support.cache_folder import memo_path, remember
from tfscst.support.files import json_digest

PLAIN, GREY = picture(), picture().convert("L")
RGB, OPACITY = np.asarray(PLAIN), np.asarray(GREY)[::-1, ::-1]
INKS = Image.merge("CMYK", [*PLAIN.split(), GREY])


def profiled(image, kind, profile=DISPLAY_P3, **options):
    return encoded(image, kind, icc_profile=profile, quality=100, **options)


def faded(image):
    return Image.fromarray(np.dstack([image, OPACITY]))


def on_white(levels):
    return 255 - (255 - levels) * (OPACITY[..., None] / 255)


def iccp(profile):
    return chunk(b"iCCP", b"name\0\0" + zlib.compress(profile))


def stored(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


LOSSY = {kind: profiled(PLAIN, kind) for kind in ("JPEG", "WEBP", "HEIF", "AVIF")}
LOSSY["HEIF with codes"] = profiled(
    PLAIN, "HEIF", None, color_primaries=12, transfer_characteristics=13
)
LOSSY["AVIF with codes"] = imagecodecs.avif_encode(RGB, primaries=12, transfer=13)
DEEP_GREY = np.asarray(faded(GREY)).astype("u2") * 257
# By kind: the bytes, and what a viewer shows.
KINDS = {
    **{kind: (content, shown_p3(stored(content))) for kind, content in LOSSY.items()},
    **{kind: (profiled(PLAIN, kind), shown_p3(RGB)) for kind in ("PNG", "TIFF")},
    "alpha": (profiled(faded(PLAIN), "PNG"), on_white(shown_p3(RGB))),
    "palette": (profiled(PLAIN.quantize(6), "PNG"), shown_p3(RGB)),
    "a profile of 2 MB": (profiled(PLAIN, "PNG", DISPLAY_P3 + bytes(2**21)), shown_p3(RGB)),
    "grey": (profiled(GREY, "PNG", LINEAR_GREY), shown_linear_grey(GREY)),
    "grey with alpha": (
        profiled(faded(GREY), "PNG", LINEAR_GREY),
        on_white(shown_linear_grey(GREY)),
    ),
    "CMYK TIFF": (profiled(INKS, "TIFF", BLACK_INK), shown_black_ink(INKS)),
    "CMYK JPEG": (profiled(INKS, "JPEG", BLACK_INK), shown_black_ink(INKS)),
    "deep PNG": (png(RGB.astype("u2") * 257, depth=16, before=iccp(DISPLAY_P3)), shown_p3(RGB)),
    "deep TIFF": (tiff(RGB.astype("u2") * 257, iccprofile=DISPLAY_P3), shown_p3(RGB)),
    "deep grey with alpha": (
        png(DEEP_GREY, written_png.GREY_ALPHA, 16, iccp(LINEAR_GREY)),
        on_white(shown_linear_grey(GREY)),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_profile_is_converted_to_srgb_but_not_by_earlier_rules(kind):
    content, shown = KINDS[kind]
    is_lost_by_pillow = "deep" in kind or kind == "AVIF with codes"
    photos = [content] if is_lost_by_pillow else [content, Image.open(io.BytesIO(content)).copy()]
    for photo in photos:
        np.testing.assert_allclose(load_photo(photo, OWN_SIZE), shown, atol=2.5)
        np.testing.assert_allclose(thumbnail(photo, 60), shown, atol=2.5)
    first, second = (
        load_photo(content, OWN_SIZE, settings=EncoderSettings(pixel_rules=rules))
        for rules in (1, 2)
    )
    np.testing.assert_array_equal(first, second)
    assert np.abs(second - shown).max() > 10


IGNORED = {
    "sRGB": SRGB,
    "cut short": DISPLAY_P3[:300],
    "noise": bytes(range(256)),
    "flat curves": ALL_BLACK,
    "for grey": LINEAR_GREY,
    "for inks": BLACK_INK,
}


@pytest.mark.parametrize("name", IGNORED)
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_profile_that_is_srgb_damaged_or_unfit_changes_nothing(kind, name):
    np.testing.assert_array_equal(
        load_photo(profiled(PLAIN, kind, IGNORED[name]), 32),
        load_photo(profiled(PLAIN, kind, None), 32),
    )


def test_only_photos_whose_colours_change_leave_the_released_cache(tmp_path):
    files = {"none": profiled(PLAIN, "JPEG", None), "srgb": profiled(PLAIN, "JPEG", SRGB)}
    for name, content in (files | {"p3": LOSSY["JPEG"]}).items():
        (tmp_path / name).write_bytes(content)
    digests = {tmp_path / name: name for name in ("none", "srgb", "p3")}
    released_memo = memo_path(f"pixel-rules/{json_digest(sorted(digests.values()))}", tmp_path)
    remember(released_memo, [])

    def keys(**settings):
        return list(photo_keys(digests, EncoderSettings(**settings), tmp_path).values())

    assert keys(pixel_rules=1) == keys(pixel_rules=2) == ["none", "srgb", "p3"]
    assert keys()[:2] == ["none", "srgb"]
    assert keys()[2] != "p3"
    assert keys(pixel_range=(0, 4095)) == keys()
