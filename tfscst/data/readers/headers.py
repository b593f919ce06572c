"""Finds the header of a grid of cells, such as delimited text or a workbook's sheet."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from tfscst.config.data import DataSettings
from tfscst.data.readers.base import Fit, Unusable, as_text
from tfscst.data.readers.cells import is_sentence, names_a_photo
from tfscst.data.readers.column_names import known_roles
from tfscst.data.readers.rows import Row

HEADER_ROWS = 50
HEADER_LIMIT = f"A table's header must be within its first {HEADER_ROWS} rows."


class Header(NamedTuple):
    """A table's column names, and how sure it is that they are those of a table of captions."""

    fit: Fit
    names: list[str]
    start: int
    """The index of the first row of data."""
    is_written: bool = True
    """Whether the file has a header row. If it has none, the columns are named 1, 2 and so on."""

    @property
    def caveat(self) -> str:
        return "" if self.fit == Fit.SURE else HEADER_LIMIT

    def data(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yields the rows of data. One above them that nevertheless names a photo is unusable."""
        rows = iter(rows)
        for where, cells in islice(rows, self.start):
            if _is_data(cells):
                yield where, Unusable("it is above the table's header, or has no caption")
        yield from rows


def find_header(rows: Sequence[Sequence[Any]], settings: DataSettings) -> Header:
    """Finds the header among a table's first rows, or returns the first with `Fit.NO`.

    A row that names both a photo column and a caption column is best, even below a title. Failing
    that, the header is the row above the first that names a photo, or the columns are numbered, as
    they are for rows of an id and a sentence. The last resort is a row that names one of the two.
    """
    texts = [list(map(as_text, row)) for row in rows[:HEADER_ROWS]]
    wide_rows = {index: row for index, row in enumerate(texts) if sum(map(bool, row)) > 1}
    roles = {
        index: known_roles(row, settings) for index, row in wide_rows.items() if not _is_data(row)
    }
    data_rows, fit = [index for index in wide_rows if index not in roles], Fit.PERHAPS
    if sure := [index for index in roles if roles[index] == 2]:
        above = [index for index in sure if data_rows and index < data_rows[0]]
        nearest = max(above, default=sure[0])
        return Header(Fit.SURE, wide_rows[nearest], nearest + 1)
    keyed = [index for index, row in wide_rows.items() if _is_id_and_sentence(row)]
    is_keyed = 2 * len(keyed) > len(texts) and keyed[0] == min(wide_rows)
    if not data_rows and is_keyed and not any(known_roles(texts[n][:1], settings) for n in keyed):
        data_rows, fit = keyed, Fit.WEAK
    if data_rows:
        if above := [index for index in roles if index < data_rows[0]]:
            return Header(fit, wide_rows[above[-1]], above[-1] + 1)
        width = min(_filled_width(wide_rows[index]) for index in data_rows)
        names = [str(number) for number in range(1, width + 1)]
        return Header(fit, names, data_rows[0], is_written=False)
    # Prose may have the word "captions" too, but between its commas it has longer phrases.
    names_in = {n: [cell for cell in wide_rows[n] if len(cell.split()) <= 3] for n in roles}
    if partly := [index for index in roles if known_roles(names_in[index], settings)]:
        return Header(Fit.PERHAPS, wide_rows[partly[0]], partly[0] + 1)
    return Header(Fit.NO, texts[0] if texts else [], 1)


def _filled_width(cells: Sequence[str]) -> int:
    """Returns the number of cells up to the last one that is not blank."""
    return max(number for number, cell in enumerate(cells, start=1) if cell)


def _is_data(cells: Sequence[Any]) -> bool:
    return any(map(names_a_photo, cells))


def _is_id_and_sentence(cells: Sequence[str]) -> bool:
    return len(cells[0].split()) == 1 and any(map(is_sentence, cells[1:]))
