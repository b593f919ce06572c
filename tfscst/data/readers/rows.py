"""A table as every format with named columns or keys gives it, and the roles of its columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from tfscst.data.readers.base import Unusable, as_text

ROWS_SAMPLED = 16  # this many rows show what kind of value a column holds
ROWS_JUDGED = 200  # this many show what only some rows have

Row = tuple[str, Sequence[Any] | Unusable]
"""A row's place in the file, and its cells."""


class Columns(NamedTuple):
    """The indices of the columns that have each role. None means that no column has it."""

    photo: int
    captions: list[int]
    split: int | None = None
    image_id: int | None = None
    group: int | None = None
    file_name: int | None = None
    """A column of names, for photos that come as bytes without one."""
    folder: int | None = None
    """A column of the photos' folders, if their names alone do not tell them apart."""

    @property
    def used(self) -> list[int]:
        indices = {self.photo, *self.captions, *self[2:]}
        return sorted(index for index in indices if index is not None)


class Table(NamedTuple):
    """Rows with named columns."""

    names: Sequence[str]
    rows: Callable[[Columns | None], Iterable[Row]]
    """Yields the rows. Given the columns that matter, it may repair those, or leave out others."""
    place: str = ""
    """The table's place in its file, such as `, sheet 'Birds'`, for messages."""
    caveat: str = ""
    """A sentence on a limit that may be why the columns were not recognized."""

    def filled_rows(self, most: int | None = None) -> Iterator[Sequence[Any]]:
        """Yields the first `most` rows that can be read and are not empty, or all of them."""
        readable = (cells for _, cells in self.rows(None) if not isinstance(cells, Unusable))
        filled = (cells for cells in readable if any(map(is_filled, cells)))
        return map(self.padded, islice(filled, most))

    def padded(self, cells: Sequence[Any]) -> list[Any]:
        """Returns a row with exactly one cell for each column."""
        width = len(self.names)
        return [*cells[:width], *[None] * (width - len(cells))]


def cell_at(cells: Sequence[Any], index: int | None) -> Any:
    """Returns `cells[index]`, or None if `index` is None or the row is too short."""
    return cells[index] if index is not None and index < len(cells) else None


def is_filled(cell: Any) -> bool:
    return isinstance(cell, bytes | dict | list) or bool(as_text(cell))
