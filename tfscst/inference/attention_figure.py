"""Draws where the model looked for each word of a caption."""

import math
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfscst.config.encoder import EncoderSettings
from tfscst.data.pixels.photo import Photo
from tfscst.data.pixels.pictures import DEFAULT_SETTINGS, thumbnail
from tfscst.inference.caption_writer import Caption
from tfscst.support.terminal import printable
from tfscst.text.characters import split_words
from tfscst.text.tokenizer import Tokenizer

_COLUMNS, _INCHES_A_PANEL, _DARKEST = 5, 2.4, 0.8
_SHOWN_SIDE = 384  # the pixels along the tallest panel


def attention_by_word(tokenizer: Tokenizer, caption: Caption, attention: np.ndarray) -> np.ndarray:
    """Maps each token's attention [positions, regions] to each word's mean, [words, regions]."""
    words = split_words(caption.text)
    by_word: list[list[np.ndarray]] = [[] for _ in words]
    pending: list[np.ndarray] = []
    before: list[str] = []
    for position in np.flatnonzero(caption.mask > 0):
        pending.append(attention[position])
        # A token that adds no text, such as a space or a character's first byte, joins the next.
        if (written := split_words(tokenizer.decode(caption.ids[: position + 1]))) != before:
            by_word[len(written) - 1] += pending
            pending, before = [], written
    for index in reversed(range(len(words))):  # one token may write several characters
        by_word[index] = by_word[index] or by_word[index + 1][:1]
    return np.reshape([np.mean(rows, axis=0) for rows in by_word], (-1, attention.shape[1]))


def draw_attention(
    photo: Photo,
    caption: str,
    attention: np.ndarray,
    path: Path,
    settings: EncoderSettings = DEFAULT_SETTINGS,
) -> None:
    """Writes a PNG: the photo, and then a copy for each word, dark where the model did not look.

    Args:
        attention: [words, cells of a square grid].
        settings: those of the encoder, so that the photo is shown as it was read.
    """
    pixels, words = np.asarray(thumbnail(photo, _SHOWN_SIDE, settings)), split_words(caption)
    (height, width, _), grid = pixels.shape, math.isqrt(attention.shape[1])
    columns, rows = min(_COLUMNS, len(words) + 1), len(words) // _COLUMNS + 1
    panel_height = _INCHES_A_PANEL * np.clip(height / width, 0.3, 2) + 0.35
    figure = Figure((_INCHES_A_PANEL * columns, panel_height * rows), layout="constrained")
    for index, weights in enumerate([None, *attention]):
        panel = figure.add_subplot(rows, columns, index + 1)
        panel.set_axis_off()
        panel.imshow(pixels, extent=(0, width, height, 0))
        if weights is not None:
            shade = np.zeros((grid, grid, 4))
            shade[..., 3] = _DARKEST * (1 - weights / weights.max()).reshape(grid, grid)
            panel.imshow(shade, extent=(0, width, height, 0), interpolation="bilinear")
            panel.set_title(printable(words[index - 1]), parse_math=False, fontsize=14)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such words are drawn as boxes
        figure.savefig(path, format="png", dpi=80)
