"""Makes the thumbnails that the page holds, smaller as they grow in number."""

import base64
import io
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfscst.config.encoder import EncoderSettings
from tfscst.data.pixels.photo import Unreadable
from tfscst.data.pixels.pictures import thumbnail
from tfscst.support.terminal import progress

MOST_THUMBNAILS = 10_000
_LARGEST_SIDE, _ALL_PIXELS = 256, 5_000 * 128**2
_THREADS = min(8, os.cpu_count() or 1)  # `thumbnail` keeps their memory within one budget


def make_thumbnails(photos: Mapping[int, Path], settings: EncoderSettings) -> dict[int, str]:
    """Returns a data URL for each photo that can be read, with the pixels that `settings` give."""
    side = min(_LARGEST_SIDE, math.isqrt(_ALL_PIXELS // max(1, len(photos))))
    urls, pool = {}, ThreadPoolExecutor(_THREADS)
    try:
        made = pool.map(lambda path: _data_url(path, side, settings), photos.values())
        with progress("Thumbnails", len(photos)) as bar:
            for key, url in zip(photos, made, strict=True):
                if url:
                    urls[key] = url
                bar.advance()
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for all the rest
    return urls


def _data_url(path: Path, side: int, settings: EncoderSettings) -> str | None:
    try:
        picture = thumbnail(path, side, settings)
    except Unreadable:
        return None
    picture.save(encoded := io.BytesIO(), "WEBP", quality=60, method=2)
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
