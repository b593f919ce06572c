"""Tells which photos are copies of each other, and which are frames of one burst.

docs/data.md describes the method. Photos are decoded here by Pillow alone, and not by a run's pixel
rules, so that a dataset's split does not depend on the encoder's settings.
"""

import base64
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from tfscst.data.pixels.photo import MOST_PIXELS
from tfscst.support.cache_folder import memoized
from tfscst.support.files import natural_order
from tfscst.support.terminal import progress

pillow_heif.register_heif_opener()

_SIDE = 64  # of the picture from which a sketch is made
_GRID = 16
_COLOUR_GRID = 4
_QUANTILES = 16
# These are the parts of a sketch.
_BRIGHTNESS = slice(0, _GRID**2)
_THUMBNAIL = slice(0, _GRID**2 + 2 * _COLOUR_GRID**2)
_PALETTE = slice(_THUMBNAIL.stop, None)
SKETCH_SIZE = _THUMBNAIL.stop + 4 * _QUANTILES
_PALETTE_WEIGHTS = np.repeat([1, 3, 3, 3], _QUANTILES)  # colour and texture vary less than light
_ROWS_AT_ONCE = 256
_NEAR_IN_BRIGHTNESS = 3_000

_LEAST_EDGE = 1.0  # in grey levels; the edges of a flatter photo are rounding errors
_COPY_CORRELATION = 0.95
_COPY_LEVELS = 6
_MOST_COPIES = 10
_OVERLAP_CORRELATION = 0.6
_SHIFTS = range(-2, 3)
_SHIFTED_CANDIDATES = 4
# These are distances of palettes, as shares of the median distance between any two photos.
_SEQUENCE_MEDIAN = 0.7
_NEXT_FRAME_IN_A_SEQUENCE = 0.8
_NEXT_FRAME = 0.3

BURST_SHARE = 0.5
"""The `most_share` of `copies` where no leak may be missed, since one burst may be that long."""

Pair = tuple[int, int]


def sketch_photos(photos: Sequence[Path], cache_root: Path) -> np.ndarray:
    """Returns a sketch of each photo: uint8 [photos, SKETCH_SIZE], all 0 if it cannot be read.

    A sketch is a tiny thumbnail, and then a palette: the quantiles of the photo's brightness,
    colour and texture, which change little when the camera moves.
    """
    found = memoized(_sketch, photos, cache_root / "sketches", "Comparing photos")
    stored = (base64.b64decode(found.get(photo, "")).ljust(SKETCH_SIZE, b"\0") for photo in photos)
    return np.frombuffer(b"".join(stored), np.uint8).reshape(-1, SKETCH_SIZE)


def copies(these: np.ndarray, those: np.ndarray, most_share: float = 0.02) -> Iterator[Pair]:
    """Yields the indices of two sketches wherever they show one picture, resized or saved anew.

    Args:
        most_share: a photo that matches more than this share of `those`, and over ten, is no copy.
            Pages of one form, or parts under one camera, differ in details that a sketch lacks.
    """
    most = max(_MOST_COPIES, most_share * len(those))
    other_edges = _edges(those)
    for rows, columns in _comparable(these, those):
        by_row = _edges(these[rows]) @ other_edges[columns].T
        for index, correlations in zip(rows.tolist(), by_row, strict=True):
            alike = columns[correlations > _COPY_CORRELATION]
            differences = np.abs(those[alike, _THUMBNAIL].astype(int) - these[index, _THUMBNAIL])
            same = alike[differences.max(axis=1) <= _COPY_LEVELS]
            if len(same) <= most:
                yield from ((index, other) for other in same.tolist())


def related(photos: Sequence[Path], sketches: np.ndarray, first_sought: int = 0) -> list[Pair]:
    """Returns the pairs of photos that seem to show one scene, the most alike first.

    Those are edited copies and slightly moved frames, whatever their names, and photos that follow
    each other by name and have like palettes. A photo of one flat colour shows no scene.

    Args:
        first_sought: each photo's overlaps are sought among the photos from this index on.
    """
    detailed = np.flatnonzero(_edges(sketches).any(axis=1)).tolist()
    if len(detailed) < 2:
        return []
    photos = [photos[index] for index in detailed]
    sketches = sketches[detailed]
    palettes = (sketches[:, _PALETTE] * _PALETTE_WEIGHTS).astype("f4")
    pairs = [
        *_overlapping(sketches, palettes, bisect_left(detailed, first_sought)),
        *_next_frames(photos, palettes),
    ]
    return [(detailed[first], detailed[second]) for first, second in pairs]


def _overlapping(sketches: np.ndarray, palettes: np.ndarray, first_sought: int) -> list[Pair]:
    """Returns the pairs whose edges match, as they are or after a small shift."""
    edges = _edges(sketches)
    squares = np.square(palettes).sum(axis=1)
    count = min(_SHIFTED_CANDIDATES, len(sketches) - max(1, first_sought))
    if not count:
        return []
    found: list[tuple[float, int, int]] = []
    for rows, sought in _comparable(sketches, sketches[first_sought:]):
        columns = sought + first_sought
        is_itself = rows[:, None] == columns
        correlations = np.where(is_itself, -np.inf, edges[rows] @ edges[columns].T)
        distances = squares[columns] - 2 * palettes[rows] @ palettes[columns].T
        # Trying every shift on every pair would be too slow. So each photo is tried against the
        # few with the nearest palettes, and the one whose edges match best without a shift.
        nearest = np.argpartition(np.where(is_itself, np.inf, distances), count - 1)[:, :count]
        seconds = columns[np.column_stack([nearest, correlations.argmax(axis=1)])].ravel()
        firsts = np.repeat(rows, count + 1)
        by_shift = [
            _edges(sketches[firsts], down, across) * _edges(sketches[seconds], -down, -across)
            for down, across in product(_SHIFTS, repeat=2)
        ]
        best = np.max([products.sum(axis=1) for products in by_shift], axis=0)
        found += zip(best.tolist(), firsts.tolist(), seconds.tolist(), strict=True)
    ranked = sorted(found, reverse=True)
    return [(first, second) for match, first, second in ranked if match > _OVERLAP_CORRELATION]


def _next_frames(photos: Sequence[Path], palettes: np.ndarray) -> list[Pair]:
    """Returns the neighbours by name that are much more alike than most photos are."""
    order = sorted(range(len(photos)), key=lambda index: natural_order(str(photos[index])))
    neighbours = [(a, b) for a, b in pairwise(order) if photos[a].parent == photos[b].parent]
    if not neighbours:
        return []

    def distances(pairs: Sequence[Pair] | np.ndarray) -> np.ndarray:
        firsts, seconds = np.transpose(pairs)
        return np.linalg.norm(palettes[firsts] - palettes[seconds], axis=1)

    usual = np.median(distances(np.random.RandomState(0).randint(len(photos), size=(10_000, 2))))
    apart = distances(neighbours)
    is_sequence = np.median(apart) < _SEQUENCE_MEDIAN * usual
    limit = usual * (_NEXT_FRAME_IN_A_SEQUENCE if is_sequence else _NEXT_FRAME)
    return [neighbours[index] for index in np.argsort(apart, kind="stable") if apart[index] < limit]


def _comparable(these: np.ndarray, those: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the indices of a few of `these` sketches, and of `those` to compare them with.

    Those are the ones that are about as bright, and some thousands on either side, so that only a
    small dataset is compared in all its pairs.
    """
    brightness = these[:, _BRIGHTNESS].mean(axis=1)
    other_brightness = those[:, _BRIGHTNESS].mean(axis=1)
    order = np.argsort(brightness, kind="stable")
    other_order = np.argsort(other_brightness, kind="stable")
    with progress("Finding copies and bursts", len(these)) as bar:
        for start in range(0, len(these), _ROWS_AT_ONCE):
            rows = order[start : start + _ROWS_AT_ONCE]
            bounds = [brightness[rows[0]] - 1, brightness[rows[-1]] + 1]
            low, high = np.searchsorted(other_brightness[other_order], bounds)
            yield rows, other_order[max(0, low - _NEAR_IN_BRIGHTNESS) : high + _NEAR_IN_BRIGHTNESS]
            bar.advance(len(rows))


def _edges(sketches: np.ndarray, down: int = 0, across: int = 0) -> np.ndarray:
    """Returns the gradients of brightness at unit length, [sketches, values], or 0 if flat.

    They cover the cells that stay in view after a shift by `down` and `across` cells.
    """
    grids = sketches[:, _BRIGHTNESS].reshape(-1, _GRID, _GRID).astype("f4")
    grids = grids[:, max(0, down) : _GRID + down, max(0, across) : _GRID + across]
    steps = [np.diff(grids, axis=axis) for axis in (1, 2)]
    edges = np.hstack([step.reshape(len(step), step.shape[1] * step.shape[2]) for step in steps])
    lengths = np.linalg.norm(edges, axis=1, keepdims=True)
    return edges / np.where(lengths > _LEAST_EDGE * edges.shape[1] ** 0.5, lengths, np.inf)


def _sketch(photo: Path) -> str:
    """Returns a photo's sketch in Base64, which is empty if Pillow cannot read the photo."""
    try:
        levels = np.asarray(_small_picture(photo).convert("YCbCr"), "f4")
    except Exception:  # Pillow raises errors of many kinds, and feature extraction reports them
        return ""

    def pooled(planes: np.ndarray, grid: int) -> np.ndarray:
        return planes.reshape(grid, _SIDE // grid, grid, _SIDE // grid, -1).mean(axis=(1, 3))

    texture = np.hypot(*np.gradient(levels[..., 0]))
    ranked = np.sort(np.dstack([levels, texture]).reshape(-1, 4), axis=0)
    step = len(ranked) // _QUANTILES
    parts = [
        pooled(levels[..., :1], _GRID),
        pooled(levels[..., 1:], _COLOUR_GRID),
        ranked[step // 2 :: step].T,
    ]
    sketch = np.concatenate(parts, axis=None).round().clip(0, 255).astype(np.uint8)
    return base64.b64encode(sketch.tobytes()).decode()


def _small_picture(photo: Path) -> Image.Image:
    """Returns the photo upright and on white, squashed to a small square."""
    with Image.open(photo) as stored:
        if stored.width * stored.height > MOST_PIXELS:
            raise ValueError("too large")
        stored.draft("RGB", (2 * _SIDE, 2 * _SIDE))
        is_deep = stored.mode.startswith(("I", "F"))
        colour_mode = "RGBA" if stored.has_transparency_data else "RGB"
        mode = "F" if is_deep else colour_mode
        whole = stored if stored.mode == mode else stored.convert(mode)
        small = whole.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
        small.getexif().update(stored.getexif())
    small = ImageOps.exif_transpose(small)
    if is_deep:
        values = np.nan_to_num(np.asarray(small))
        small = Image.fromarray(np.interp(values, (values.min(), values.max()), (0, 255)))
    white = Image.new("RGBA", small.size, "white")
    return Image.alpha_composite(white, small.convert("RGBA")).convert("RGB")
