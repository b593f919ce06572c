"""Delimited text, with commas, tabs, semicolons or bars, including common breaches of CSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from tfscst.data.names import is_photo_name
from tfscst.data.readers.base import COLUMN_OPTIONS, AnnotationFile, Contents, Fit, Unusable
from tfscst.data.readers.columns import Columns
from tfscst.data.readers.headers import HEADER_ROWS, Header, find_header
from tfscst.data.readers.tables import Row, Table, table_records
from tfscst.support.errors import InputError

_DELIMITERS = "\t|;,"  # a tie goes to the earlier one, which is rarer in captions
_MOST_LINES_A_ROW = 100
_NUMBER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(\S.*)")
_CELL = r'(?: *+"(?:[^"]|"")*+" *+|(?! *+")[^{0}\n]*+)'
_WELL_QUOTED = {
    delimiter: re.compile(f"{_CELL}(?:[{{0}}]{_CELL})*+".format(delimiter))
    for delimiter in _DELIMITERS
}


def open_delimited(file: AnnotationFile, text: str) -> Contents:
    """Opens a table by the delimiter that gives it the most convincing header."""
    head = text[: 2**20].split("\n")[: 10 * HEADER_ROWS]

    def header_by(delimiter: str) -> Header:
        first = islice(_split(head, delimiter), HEADER_ROWS)
        return find_header([cells for _, _, cells in first], file.settings)

    def rank(delimiter: str) -> tuple[Fit, int]:
        header = headers[delimiter]
        return header.fit, -header.start if header.fit else len(header.names)

    def rows(columns: Columns | None) -> Iterator[Row]:
        for line, written, cells in _split(text.split("\n"), delimiter, file.path):
            row: list[str] | Unusable = cells
            if columns and len(cells) != len(header.names):
                row = _repaired(written, cells, header, columns, delimiter)
            yield f"{file.name}, line {line}", row

    headers = {delimiter: header_by(delimiter) for delimiter in _DELIMITERS}
    header = headers[delimiter := max(_DELIMITERS, key=rank)]
    fit = header.fit
    if not fit and file.path.suffix.lower() in (".csv", ".tsv") and len(header.names) > 1:
        fit = Fit.PERHAPS  # so that the user can be asked to name the columns
    table = Table(header.names, lambda columns: header.data(rows(columns)), caveat=header.caveat)
    return Contents("Delimited text", fit, table_records(file, table), COLUMN_OPTIONS)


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
            if _WELL_QUOTED[delimiter].fullmatch(whole := "\n".join(taken)):
                if not _swallows_photos(rows):
                    written, length, cells = whole, len(taken), parsed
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


def _swallows_photos(rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether the lines of a quoted cell are other rows, after a quote was left open."""
    places = {0, *(index for index, cell in enumerate(rows[0]) if is_photo_name(cell.strip()))}
    others = (row for row in rows[1:] if len(row) > max(1, *places))
    return any(is_photo_name(row[index].strip()) for row in others for index in places)


def _look_like_rows(rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether most lines have several cells, of which one may be a photo's name or id."""
    is_name = (any(" " not in cell.strip() for cell in row) for row in rows if len(row) > 1)
    return 2 * sum(is_name) > len(rows) or _swallows_photos(rows)


def _repaired(
    written: str, cells: list[str], header: Header, columns: Columns, delimiter: str
) -> list[str] | Unusable:
    """Repairs a row with too many or too few cells, if its meaning is clear."""
    width = len(header.names)
    last = max(index for index, name in enumerate(header.names) if name)
    ends_in_caption = columns.captions == [last]
    if len(cells) < width:
        # One row of Flickr30k lacks the bar after its number.
        if ends_in_caption and len(cells) == last and last - 1 != columns.photo:
            match = _NUMBER_AND_CAPTION.fullmatch(cells[-1])
            return [*cells[:-1], *match.groups()] if match else cells
        return cells
    if not any(cell.strip() for cell in cells[last + 1 :]):
        return cells
    delimiters_before = last + sum(cell.count(delimiter) for cell in cells[:last])
    rest = written.split(delimiter, delimiters_before)[-1].rstrip()
    rest = rest.removesuffix(delimiter * (width - last - 1))
    # Without a header, the extra cells may be more captions, unless they are split at ", ".
    if ends_in_caption and (header.is_written or delimiter not in rest.replace(", ", "")):
        return [*cells[:last], rest]
    return Unusable(
        f"it has {len(cells)} cells for {width} columns; put a caption with {delimiter!r} in quotes"
    )
