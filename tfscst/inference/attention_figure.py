"""Finds and draws where the model looked for each word of a caption."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfscst.config.settings import EncoderSettings
from tfscst.data.pixels.photo import Unreadable
from tfscst.inference.photo_stream import NamedPhoto, PhotoStream
from tfscst.runs.outputs import Output, check_harmless, check_writable
from tfscst.support.files import short_name
from tfscst.support.terminal import printable
from tfscst.text.characters import split_words
from tfscst.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tfscst.inference.caption_writer import Caption

_COLUMNS = 5
_PANEL_INCHES = 2.4
_PANEL_PIXELS = 384
_DARKEST_SHADE = 0.8


@dataclass
class FigureFolder:
    """The folder of `caption --attention`, which gets a figure for each photo."""

    path: Path
    encoder: EncoderSettings
    """With these settings, a photo is shown as the model read it."""
    overwrite: bool

    def check(self, stream: PhotoStream) -> None:
        """Refuses the figures of the listed photos if writing them would fail or lose anything."""
        check_writable(self.path / "figure.png", "--attention")
        figures = [self._output(named) for named in stream.listed]
        check_harmless((figure.path for figure in figures), "--attention", stream.paths)
        for figure in figures:
            figure.check_replaceable()

    def draw(self, named: NamedPhoto, caption: str, attention: np.ndarray) -> str:
        """Writes a photo's figure, and returns its path. `attention` is [words, regions]."""
        from tfscst.data.pixels.pictures import thumbnail  # slow to import

        assert not isinstance(named.photo, Unreadable)
        pixels = np.asarray(thumbnail(named.photo, _PANEL_PIXELS, self.encoder))
        figure = self._output(named)
        with figure.replacing() as scratch:
            _draw_panels(pixels, split_words(caption), attention, scratch)
        return str(figure.path)

    def _output(self, named: NamedPhoto) -> Output:
        # A name may be a whole path, and must not lead out of the folder.
        name = Path(named.name.replace("..", "__") + ".png")
        folder = self.path / name.parent.relative_to(name.anchor)
        return Output(folder / short_name(name.name), "--attention", self.overwrite)


def attention_by_word(
    tokenizer: Tokenizer, caption: "Caption", attention: np.ndarray
) -> np.ndarray:
    """Maps each token's attention [positions, regions] to each word's mean, [words, regions]."""
    by_word: list[list[np.ndarray]] = [[] for _ in split_words(caption.text)]
    pending = []
    words_before: list[str] = []
    for position in np.flatnonzero(caption.mask > 0):
        pending.append(attention[position])
        words = split_words(tokenizer.decode(caption.ids[: position + 1]))
        # A token that adds no text, such as a space or a character's first byte, joins the next.
        if words != words_before:
            by_word[len(words) - 1] += pending
            pending = []
            words_before = words
    # One token may write several words, such as Chinese characters. They all get its attention.
    for index in reversed(range(len(by_word))):
        by_word[index] = by_word[index] or by_word[index + 1][:1]
    return np.reshape([np.mean(rows, axis=0) for rows in by_word], (-1, attention.shape[1]))


def _draw_panels(pixels: np.ndarray, words: list[str], attention: np.ndarray, path: Path) -> None:
    """Writes a PNG: the photo, and then a copy for each word, dark where the model did not look."""
    from matplotlib.figure import Figure  # slow to import

    height, width, _ = pixels.shape
    grid = math.isqrt(attention.shape[1])
    columns = min(_COLUMNS, len(words) + 1)
    rows = math.ceil((len(words) + 1) / _COLUMNS)
    panel_height = _PANEL_INCHES * np.clip(height / width, 0.3, 2) + 0.35
    figure = Figure((_PANEL_INCHES * columns, panel_height * rows), layout="constrained")
    for index, weights in enumerate([None, *attention]):
        panel = figure.add_subplot(rows, columns, index + 1)
        panel.set_axis_off()
        panel.imshow(pixels, extent=(0, width, height, 0))
        if weights is not None:
            shade = np.zeros((grid, grid, 4))
            shade[..., 3] = _DARKEST_SHADE * (1 - weights / weights.max()).reshape(grid, grid)
            panel.imshow(shade, extent=(0, width, height, 0), interpolation="bilinear")
            panel.set_title(printable(words[index - 1]), parse_math=False, fontsize=14)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such words are drawn as boxes
        figure.savefig(path, format="png", dpi=80)
