"""Delimited text, with commas, tabs, semicolons or bars, including common breaches of CSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from tfscst.data.names import URL, is_photo_name
from tfscst.data.readers.base import COLUMN_OPTIONS, AnnotationFile, Contents, Fit, Unusable
from tfscst.data.readers.headers import HEADER_ROWS, Header, find_header
from tfscst.data.readers.rows import Columns, Row, Table
from tfscst.data.readers.tables import table_records
from tfscst.support.errors import InputError

_DELIMITERS = "\t|;,"  # a tie goes to the earlier one, which is rarer in captions
_MOST_LINES_A_ROW = 100
_MOST_COLUMNS = 2**14  # as in Excel
_NUMBER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(\S.*)")


def open_delimited(file: AnnotationFile, text: str) -> Contents:
    """Opens a table by the delimiter that gives it the most convincing header."""
    head = text[: 2**20].split("\n")[: 10 * HEADER_ROWS]
    first_rows = {
        delimiter: [cells for _, _, cells in islice(_split(head, delimiter), HEADER_ROWS)]
        for delimiter in _DELIMITERS
    }
    headers = {key: find_header(rows, file.settings) for key, rows in first_rows.items()}

    def rank(delimiter: str) -> tuple[int, ...]:
        header = headers[delimiter]
        if not header.fit:
            return header.fit, len(header.names)
        if file.settings.rules == 1:
            return header.fit, -header.start
        # A wrong delimiter may leave a URL joined to a caption's start, which looks like a URL.
        cells = (cell.strip() for row in first_rows[delimiter] for cell in row)
        joined = sum(1 for cell in cells if URL.match(cell) and len(cell.split()) > 1)
        return header.fit, -joined, -header.start, header.is_written

    delimiter = max(_DELIMITERS, key=rank)
    header = headers[delimiter]
    fit = header.fit
    if not fit and file.path.suffix.lower() in (".csv", ".tsv") and len(header.names) > 1:
        fit = Fit.PERHAPS  # so that the user can be asked to name the columns
    table = Table(header.names, _Rows(file, text, delimiter, header), caveat=header.caveat)
    return Contents("Delimited text", fit, table_records(file, table), COLUMN_OPTIONS)


class _Rows:
    """A table's rows. Those with too many or too few cells are repaired, if that is safe."""

    def __init__(self, file: AnnotationFile, text: str, delimiter: str, header: Header) -> None:
        self._file, self._text, self._delimiter, self._header = file, text, delimiter, header
        self._width = len(header.names)
        self._last = max((index for index, name in enumerate(header.names) if name), default=0)

    def __call__(self, columns: Columns | None) -> Iterator[Row]:
        if self._width > _MOST_COLUMNS and self._file.settings.rules > 1:
            raise InputError(
                f"{self._file.path}: the table is wider than the limit of {_MOST_COLUMNS:,} "
                "columns. Keep those of the photos, captions and splits."
            )
        return self._header.data(self._all(columns))

    def _all(self, columns: Columns | None) -> Iterator[Row]:
        rows = _split(self._text.split("\n"), self._delimiter, self._file.path)
        for index, (line, written, cells) in enumerate(rows):
            where = f"{self._file.name}, line {line}"
            if not columns or index < self._header.start or len(cells) == self._width:
                yield where, cells
            elif len(cells) < self._width:
                yield where, self._short_row(cells, columns)
            else:
                yield from ((where, row) for row in self._long_row(written, cells, columns))

    def _short_row(self, cells: list[str], columns: Columns) -> list[str]:
        """Parts a number from the caption after it, since one row of Flickr30k lacks that bar."""
        if columns.captions == [self._last] == [len(cells)] and self._last - 1 != columns.photo:
            match = _NUMBER_AND_CAPTION.fullmatch(cells[-1])
            return [*cells[:-1], *match.groups()] if match else cells
        return cells

    def _long_row(
        self, written: str, cells: list[str], columns: Columns
    ) -> list[list[str] | Unusable]:
        """Joins the extra cells to a caption in the last column, or says what is left out."""
        last, delimiter = self._last, self._delimiter
        if not any(cell.strip() for cell in cells[last + 1 :]):
            return [cells]
        if columns.captions == [last]:
            delimiters_before = last + sum(cell.count(delimiter) for cell in cells[:last])
            rest = written.split(delimiter, delimiters_before)[-1].rstrip()
            rest = rest.removesuffix(delimiter * (self._width - last - 1))
            if self._file.settings.rules > 1 and self._ends_at_its_quote(cells[last], rest):
                return [cells, Unusable("the cells after its quoted caption have no column")]
            # Without a header, the extra cells may be more captions, unless they are split at ", ".
            if self._header.is_written or delimiter not in rest.replace(", ", ""):
                return [[*cells[:last], rest]]
        counts = f"{len(cells)} cells for {self._width} columns"
        return [Unusable(f"it has {counts}; put a caption with {delimiter!r} in quotes")]

    def _ends_at_its_quote(self, cell: str, rest: str) -> bool:
        """Returns whether the first `cell` of the `rest` of a row is a whole, quoted caption."""
        if rest.split(self._delimiter, 1)[0].strip() == cell.strip():
            return False
        # `"Stop", says the sign` is one caption, unless the file puts quotes around its others.
        is_prose = "," not in cell and rest.lstrip().startswith(f'"{cell}", ')
        return self._quotes_captions or not is_prose

    @cached_property
    def _quotes_captions(self) -> bool:
        return '"\n' in self._text


def _split(
    lines: Sequence[str], delimiter: str, path: Path | None = None
) -> Iterator[tuple[int, str, list[str]]]:
    """Yields the first line's number, the text and the cells of each row that is not blank.

    In a line that breaks CSV's rules, as `"Stop" on a sign` does, quotes are ordinary characters.
    With `path`, a quoted cell that is past the limit on lines raises `InputError`.
    """
    start = 0
    while start < len(lines):
        written, length = lines[start], 1
        cells = written.split(delimiter)
        if '"' in written:
            parsed, taken = _read_quoted(lines[start : start + _MOST_LINES_A_ROW], delimiter)
            rows = [line.split(delimiter) for line in taken if line.strip()]
            if _obeys_csv(taken, delimiter):
                if not _swallows_photos(rows):
                    written, length, cells = "\n".join(taken), len(taken), parsed
            elif path and len(taken) == _MOST_LINES_A_ROW and not _look_like_rows(rows):
                raise InputError(
                    f"{path}, line {start + 1}: a quoted cell runs past the limit of "
                    f"{_MOST_LINES_A_ROW} lines. Shorten it, or close its quote."
                )
        if written.strip():
            yield start + 1, written, cells
        start += length


def _read_quoted(lines: Sequence[str], delimiter: str) -> tuple[list[str], Sequence[str]]:
    """Returns the cells of the row that starts at `lines[0]`, and the lines that it takes up."""
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        return next(reader), lines[: reader.line_num]
    except csv.Error:  # a huge cell, which is refused later by its length, if it matters
        return lines[0].split(delimiter), lines[:1]


def _obeys_csv(lines: Sequence[str], delimiter: str) -> bool:
    """Returns whether the `csv` module accepts a row, once it has no spaces around delimiters."""
    unpadded = (delimiter.join(cell.strip(" ") for cell in line.split(delimiter)) for line in lines)
    try:
        next(csv.reader(unpadded, delimiter=delimiter, strict=True))
    except csv.Error:
        return False
    return True


def _swallows_photos(rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether the lines of a quoted cell are other rows, after a quote was left open."""
    places = {0, *(index for index, cell in enumerate(rows[0]) if is_photo_name(cell.strip()))}
    others = (row for row in rows[1:] if len(row) > max(1, *places))
    return any(is_photo_name(row[index].strip()) for row in others for index in places)


def _look_like_rows(rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether most lines have several cells, of which one may be a photo's name or id."""
    is_name = (any(" " not in cell.strip() for cell in row) for row in rows if len(row) > 1)
    return 2 * sum(is_name) > len(rows) or _swallows_photos(rows)
