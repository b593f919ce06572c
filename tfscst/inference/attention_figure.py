"""Draws where the model looked for each word of a caption."""

import math
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfscst.features.preprocessing import OWN_SIZE, load_photo
from tfscst.inference.caption_writer import Caption
from tfscst.support import files
from tfscst.support.terminal import printable
from tfscst.text.characters import split_words
from tfscst.text.tokenizer import Tokenizer

_COLUMNS, _INCHES_A_PANEL, _DARKEST = 5, 2.4, 0.8


def attention_by_word(tokenizer: Tokenizer, caption: Caption, attention: np.ndarray) -> np.ndarray:
    """Maps each token's attention [positions, regions] to each word's mean, [words, regions]."""
    words = split_words(caption.text)
    by_word: list[list[np.ndarray]] = [[] for _ in words]
    for position, token in enumerate(caption.ids[caption.mask > 0]):
        written = len(split_words(tokenizer.decode(caption.ids[: position + 1])))
        if written and token != tokenizer.special_tokens.eos:
            by_word[written - 1].append(attention[position])
    for index in reversed(range(len(words))):  # one token may write several characters
        by_word[index] = by_word[index] or by_word[index + 1][:1]
    return np.reshape([np.mean(rows, axis=0) for rows in by_word], (-1, attention.shape[1]))


def draw_attention(photo: Path, caption: str, attention: np.ndarray, path: Path) -> None:
    """Writes a PNG: the photo, and then a copy for each word, dark where the model did not look.

    Args:
        attention: [words, cells of a square grid].
    """
    pixels, words = load_photo(photo, OWN_SIZE) / 255, split_words(caption)
    (height, width, _), grid = pixels.shape, math.isqrt(attention.shape[1])
    columns, rows = min(_COLUMNS, len(words) + 1), len(words) // _COLUMNS + 1
    panel_height = _INCHES_A_PANEL * np.clip(height / width, 0.3, 2) + 0.35
    figure = Figure((_INCHES_A_PANEL * columns, panel_height * rows), layout="constrained")
    for index, weights in enumerate([None, *attention]):
        panel = figure.add_subplot(rows, columns, index + 1)
        panel.set_axis_off()
        panel.imshow(pixels.clip(0, 1), extent=(0, width, height, 0))
        if weights is not None:
            shade = np.zeros((grid, grid, 4))
            shade[..., 3] = _DARKEST * (1 - weights / weights.max()).reshape(grid, grid)
            panel.imshow(shade, extent=(0, width, height, 0), interpolation="bilinear")
            panel.set_title(printable(words[index - 1]), parse_math=False, fontsize=14)
    with files.atomic(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such words are drawn as boxes
        figure.savefig(scratch, format="png", dpi=80)
