"""Writes small ICC profiles, and works out with NumPy what a viewer shows for them."""

import itertools
import struct

import numpy as np

# These map linear RGB to XYZ. They follow from the standards' primaries and their white, D65.
_SRGB = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
_P3 = np.array([[0.4866, 0.2657, 0.1982], [0.2290, 0.6917, 0.0793], [0.0000, 0.0451, 1.0439]])
# Bradford's adaptation from D65 to D50, the white of every profile.
_TO_D50 = np.array(
    [[1.0478, 0.0229, -0.0501], [0.0295, 0.9905, -0.0170], [-0.0092, 0.0150, 0.7521]]
)
_D50 = (0.9642, 1, 0.8249)


def _linear(values):
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def _levels(linear):
    linear = linear.clip(0, 1)
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def shown_p3(levels):
    """Returns the sRGB levels of Display P3 ones [..., 3]."""
    return _levels(_linear(np.asarray(levels) / 255) @ (np.linalg.inv(_SRGB) @ _P3).T)


def shown_linear_grey(levels):
    """Returns the sRGB levels [..., 3] of greys that are in proportion to light."""
    return _levels(np.asarray(levels) / 255)[..., None].repeat(3, axis=-1)


def shown_black_ink(inks):
    """Returns the sRGB levels [..., 3] of inks [..., 4] under `BLACK_INK`, which prints K alone."""
    lightness = 100 * (1 - np.asarray(inks)[..., 3] / 255)
    luminance = np.where(lightness > 8, ((lightness + 16) / 116) ** 3, lightness / 903.3)
    return shown_linear_grey(255 * luminance)


def _fixed(numbers):
    return np.round(65_536 * np.ravel(numbers)).astype(">i4").tobytes()


def _xyz(colour):
    return b"XYZ \0\0\0\0" + _fixed(colour)


def _curve(values):
    table = np.round(65_535 * np.asarray(values)).astype(">u2")
    return b"curv\0\0\0\0" + struct.pack(">I", len(table)) + table.tobytes()


def _profile(kinds, tags):
    """`kinds` names the device, its colours and the connecting colours, in four bytes each."""
    tags = tags | {b"wtpt": _xyz(_D50)}
    start, table, data = 132 + 12 * len(tags), b"", b""
    for name, content in tags.items():
        table += name + struct.pack(">II", start + len(data), len(content))
        data += content
    head = struct.pack(">I4xI12s12x4s28x", start + len(data), 0x02100000, kinds, b"acsp")
    return (head + _fixed(_D50)).ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + data


def _rgb_profile(to_xyz, curve):
    tags = {}
    for name, primary in zip((b"r", b"g", b"b"), (_TO_D50 @ to_xyz).T, strict=True):
        tags |= {name + b"XYZ": _xyz(primary), name + b"TRC": _curve(curve)}
    return _profile(b"mntrRGB XYZ ", tags)


def _black_ink_table():
    corners = [(255 * (1 - k), 128, 128) for *_, k in itertools.product((0, 1), repeat=4)]
    head, ramp = b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + _fixed(np.eye(3)), bytes(range(256))
    return head + 4 * ramp + np.array(corners, "u1").tobytes() + 3 * ramp


_SRGB_CURVE = _linear(np.linspace(0, 1, 256))
SRGB, DISPLAY_P3 = _rgb_profile(_SRGB, _SRGB_CURVE), _rgb_profile(_P3, _SRGB_CURVE)
ALL_BLACK = _rgb_profile(_P3, [0, 0])
LINEAR_GREY = _profile(b"mntrGRAYXYZ ", {b"kTRC": _curve([0, 1])})
BLACK_INK = _profile(b"prtrCMYKLab ", {b"A2B0": _black_ink_table()})
