"""A grid of characters on which lines are drawn in braille dots."""

from itertools import groupby

import numpy as np
from textual.content import Content

_BLANK_BRAILLE = 0x2800
_DOT_BITS = np.array([[0x40, 0x80], [0x04, 0x20], [0x02, 0x10], [0x01, 0x08]])  # from the bottom


class Canvas:
    """Places count in cells, from the bottom left. Whatever is drawn later lies on top."""

    def __init__(self, width: int, height: int) -> None:
        self._dots = np.zeros((height, width), int)
        self._characters = np.full((height, width), " ", object)
        self._styles = np.full((height, width), "", object)

    def write(self, column: int, row: int, characters: str, style: str) -> None:
        """Writes characters that are each one cell wide, if they all fit."""
        height, width = self._dots.shape
        if 0 <= row < height and 0 <= column <= width - len(characters):
            self._characters[row, column : column + len(characters)] = list(characters)
            self._styles[row, column : column + len(characters)] = style

    def vertical(self, column: int, rows: range, character: str, style: str) -> None:
        for row in rows:
            self.write(column, row, character, style)

    def line(self, x: np.ndarray, y: np.ndarray, style: str) -> None:
        """Joins points by straight lines."""
        x = 2 * x  # a cell is two dots wide and four high
        y = 4 * y
        lengths = np.maximum(np.abs(np.diff(x)), np.abs(np.diff(y)))
        along = np.concatenate([[0], np.cumsum(lengths)])
        samples = np.append(np.arange(0, along[-1], 0.9), along[-1])
        x = np.floor(np.interp(samples, along, x)).astype(int)
        y = np.floor(np.interp(samples, along, y)).astype(int)
        height, width = self._dots.shape
        inside = (x >= 0) & (x < 2 * width) & (y >= 0) & (y < 4 * height)
        x = x[inside]
        y = y[inside]
        cells = y // 4, x // 2
        np.bitwise_or.at(self._dots, cells, _DOT_BITS[y % 4, x % 2])
        self._characters[cells] = [chr(_BLANK_BRAILLE + dots) for dots in self._dots[cells]]
        self._styles[cells] = style

    def rows(self) -> list[Content]:
        """Returns the rows, from the top."""
        rows = []
        for characters, styles in zip(self._characters[::-1], self._styles[::-1], strict=True):
            runs = groupby(zip(characters, styles, strict=True), key=lambda cell: cell[1])
            parts = (("".join(cell[0] for cell in cells), style) for style, cells in runs)
            rows.append(Content.assemble(*parts))
        return rows
