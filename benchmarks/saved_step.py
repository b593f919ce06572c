"""The files of a training step that `save_step.py` writes and `run_step.py` reads.

Both sides import this, so it needs only NumPy.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

_VALUES_COMPARED = 2000  # of each result


@dataclass
class Input:
    """One argument of the program. A matrix is drawn from a seed, so that it need not travel."""

    name: str
    dtype: str
    shape: list[int]
    values: list[float] | None = None
    mean: float = 0.0
    deviation: float = 0.0
    seed: int = 0

    @classmethod
    def like(cls, name: str, array: np.ndarray, seed: int) -> Self:
        form = name, array.dtype.name, list(array.shape)
        if array.ndim < 2 or array.dtype.kind != "f":
            return cls(*form, array.ravel().tolist())
        return cls(*form, None, float(array.mean(dtype="f8")), float(array.std(dtype="f8")), seed)

    def array(self) -> np.ndarray:
        if self.values is not None:
            return np.array(self.values, self.dtype).reshape(self.shape)
        # Unlike NumPy's newer generators, this one draws the same numbers in every version.
        drawn = np.random.RandomState(self.seed).normal(self.mean, self.deviation, self.shape)
        return drawn.astype(self.dtype)


@dataclass
class Result:
    """One result of the program: a logged figure, or the new value of a variable."""

    name: str
    kind: str
    """`log`, `weight`, `momentum`, `velocity` or `counter`."""
    replaces: int | None
    """The index of the input that is this variable's old value."""
    expected: list[float]
    """The `sample` of what TensorFlow computed on a CPU."""


@dataclass
class SavedStep:
    inputs: list[Input]
    results: list[Result]
    programs: dict[str, str]
    """StableHLO text. `float32` has exact products, and `default` lets a GPU use TF32 for them."""

    def write(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self), allow_nan=False))

    @classmethod
    def read(cls, file: Path) -> Self:
        stored = json.loads(file.read_text())
        return cls(
            [Input(**fields) for fields in stored["inputs"]],
            [Result(**fields) for fields in stored["results"]],
            stored["programs"],
        )


def sample(array: np.ndarray) -> np.ndarray:
    """Returns the values of an array that are compared: all of a small one, some of a large one."""
    values = np.ravel(array)
    if values.size > _VALUES_COMPARED:
        values = values[np.random.RandomState(0).randint(values.size, size=_VALUES_COMPARED)]
    return values.astype(np.float64)
