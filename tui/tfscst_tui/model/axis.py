"""Lays a range of values over a row or column of the terminal's cells."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

_Values = TypeVar("_Values", float, np.ndarray)
_ROUND_STEPS = (1, 2, 2.5, 5)
_CANDIDATES = 3


class Axis(NamedTuple):
    """A scale whose ticks are round numbers, and a whole number of cells apart."""

    cells: int
    first: int
    """The value in the middle of the first cell, in units of `per_cell`."""
    step: float
    """The difference between two ticks' values."""
    gap: int
    """The number of cells from one tick to the next."""

    @classmethod
    def fit(cls, low: float, high: float, cells: int, min_gap: int, whole: bool) -> "Axis":
        """Returns the axis that `low` to `high` fills best. With `whole`, ticks are integers."""
        if high - low <= 1e-6 * abs(high):
            margin = 1 if whole else 0.05 * abs(high) or 1
            low = low - margin
            high = high + margin
        per_cell = (high - low) / max(1, cells - 1)
        exponent = math.floor(math.log10(per_cell * min_gap))
        steps = [
            size * 10.0**power for power in range(exponent, exponent + 3) for size in _ROUND_STEPS
        ]
        if whole:
            steps = [step for step in steps if step >= 1 and step == int(step)] or [1]
        axes = []
        for step in steps:
            gap = math.floor(step / per_cell + 1e-9)
            while gap >= min_gap and round(high * gap / step) - round(low * gap / step) >= cells:
                gap -= 1
            if gap >= min_gap:
                axes.append(cls(cells, round(low * gap / step), step, gap))
        readable = [axis for axis in axes[:_CANDIDATES] if len(axis.ticks()) > 2] or axes[:1]
        return min(readable, key=lambda axis: round(axis.per_cell / per_cell, 1))

    @property
    def per_cell(self) -> float:
        return self.step / self.gap

    def place(self, values: _Values) -> _Values:
        """Returns where values lie, in cells from the axis's start."""
        return values / self.per_cell - self.first + 0.5

    def value_at(self, cell: int) -> float:
        return (self.first + cell) * self.per_cell

    def ticks(self) -> dict[int, str]:
        """Returns the label of each cell that has a tick."""
        cells = range(-self.first % self.gap, self.cells, self.gap)
        return {cell: _label(self.value_at(cell)) for cell in cells}


def _label(value: float) -> str:
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if abs(value) >= 10 * size:
            return f"{value / size:.5g}{unit}"
    return f"{value:.5g}".replace("e-0", "e-")
