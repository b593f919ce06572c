"""Delimited text, with commas, tabs, semicolons or bars, including common breaches of CSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from tfscst.data.examples import Example
from tfscst.data.names import is_photo_name
from tfscst.data.readers.base import COLUMN_OPTIONS, AnnotationFile, Fit, Reader, Unusable
from tfscst.data.readers.columns import Columns, choose_columns
from tfscst.data.readers.rows import ROWS_SNIFFED, Header, find_header, read_rows, skip_data_above

_DELIMITERS = "\t|;,"  # a tie goes to the earlier one, which is rarer in captions
_MOST_LINES_A_ROW = 100
_NUMBER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(\S.*)")


class _Record(NamedTuple):
    """One row of the table: the number of its first line, its raw text and its cells."""

    line: int
    text: str
    cells: list[str]


class DelimitedReader(Reader):
    layout = "Delimited text"
    options = COLUMN_OPTIONS

    def fit(self, file: AnnotationFile) -> Fit:
        sniffed = _sniff(file) if file.json is None else None
        return sniffed[0].fit if sniffed else Fit.NO

    def read(self, file: AnnotationFile) -> list[Example]:
        sniffed = _sniff(file)
        assert sniffed
        header, delimiter, first_records = sniffed
        sample = header.sample([record.cells for record in first_records])
        columns = choose_columns(header.names, sample, file.settings, str(file.path))
        records = (
            (f"{file.name}, line {record.line}", record)
            for record in _records(file.text, delimiter)
        )
        above = islice(records, header.start)
        skip_data_above(file, ((where, record.cells) for where, record in above))
        rows = (
            (where, _repaired_cells(record, header, columns, delimiter))
            for where, record in records
        )
        return read_rows(file, header.names, columns, rows)


def _sniff(file: AnnotationFile) -> tuple[Header, str, list[_Record]] | None:
    """Guesses the format. Returns the header, the delimiter and the first records, or None."""
    guesses = []
    head = "\n".join(file.text.split("\n", 10 * ROWS_SNIFFED)[: 10 * ROWS_SNIFFED])
    for delimiter in _DELIMITERS:
        first = list(islice(_records(head, delimiter), ROWS_SNIFFED + 1))
        if header := find_header([record.cells for record in first], file.settings):
            guesses.append((header, delimiter, first))
    if not guesses and file.path.suffix.lower() in (".csv", ".tsv"):
        # Take the first row as the header, so that the user can be asked to name the columns.
        delimiter = max(_DELIMITERS, key=head.lstrip().partition("\n")[0].count)
        first = list(islice(_records(head, delimiter), 2))
        if first and len(names := [cell.strip() for cell in first[0].cells]) > 1:
            return Header(Fit.PERHAPS, names, 1), delimiter, first
    return max(guesses, key=lambda guess: (guess[0].fit, -guess[0].start), default=None)


def _records(text: str, delimiter: str) -> Iterator[_Record]:
    """Yields the rows that are not blank. A row with quotes may span several lines."""
    lines, start = text.split("\n"), 0
    while start < len(lines):
        end, line = start + 1, lines[start]
        if '"' not in line:
            cells = line.split(delimiter)
        else:
            cells, length = _parse_quoted(lines[start : start + _MOST_LINES_A_ROW], delimiter)
            line = "\n".join(lines[start : (end := start + length)])
        if line.strip():
            yield _Record(start + 1, line, cells)
        start = end


def _parse_quoted(lines: Sequence[str], delimiter: str) -> tuple[list[str], int]:
    """Parses the record that starts at `lines[0]`. Returns its cells and its number of lines.

    Quotes that break CSV's rules, as in `"Stop" on a sign`, are kept as part of the caption.
    """

    def parse(lines: Sequence[str]) -> tuple[list[str], int]:
        terminated = (line + "\n" for line in lines)
        reader = csv.reader(terminated, delimiter=delimiter, skipinitialspace=True, strict=True)
        return next(reader), reader.line_num

    with suppress(csv.Error):
        cells, length = parse(lines)
        # A quote that was never closed would swallow the rows up to the next one.
        swallowed = (line.split(delimiter) for line in lines[1:length] if delimiter in line)
        if not any(is_photo_name(row[0].strip()) for row in swallowed):
            return cells, length
    with suppress(csv.Error):  # try again without the spaces after closing quotes
        return parse([re.sub(rf'" ++(?={re.escape(delimiter)}|$)', '"', lines[0])])
    return lines[0].split(delimiter), 1


def _repaired_cells(
    record: _Record, header: Header, columns: Columns, delimiter: str
) -> list[str] | Unusable:
    """Returns a row's cells, repairing a row with too many or too few if its meaning is clear."""
    cells, width = record.cells, len(header.names)
    if len(cells) == width:
        return cells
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
    rest = record.text.split(delimiter, delimiters_before)[-1].rstrip()
    rest = rest.removesuffix(delimiter * (width - last - 1))
    # Without a header, the extra cells may be more captions, unless they are split at ", ".
    if ends_in_caption and (header.is_written or delimiter not in rest.replace(", ", "")):
        return [*cells[:last], rest]
    return Unusable(
        f"it has {len(cells)} cells for {width} columns; put a caption with {delimiter!r} in quotes"
    )
