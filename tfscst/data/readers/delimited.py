"""Text with commas, tabs, semicolons or bars between its cells, as programs and people write it."""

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

_DELIMITERS = "\t|;,"  # the rarer one is in captions, the earlier it is tried
_MOST_LINES_A_ROW = 100
_NUMBER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(\S.*)")


class _Record(NamedTuple):
    line: int
    text: str
    cells: list[str]


class DelimitedReader(Reader):
    layout = "Delimited text"
    options = COLUMN_OPTIONS

    def fit(self, file: AnnotationFile) -> Fit:
        found = _sniff(file) if file.json is None else None
        return found[0].fit if found else Fit.NO

    def read(self, file: AnnotationFile) -> list[Example]:
        found = _sniff(file)
        assert found
        header, delimiter, first = found
        sample = header.sample([record.cells for record in first])
        columns = choose_columns(header.names, sample, file.settings, str(file.path))
        places = ((f"{file.name}, line {it.line}", it) for it in _records(file.text, delimiter))
        skip_data_above(file, ((at, it.cells) for at, it in islice(places, header.start)))
        rows = ((at, _fitted(it, header, columns, delimiter)) for at, it in places)
        return read_rows(file, header.names, columns, rows)


def _sniff(file: AnnotationFile) -> tuple[Header, str, list[_Record]] | None:
    """Returns the header, the delimiter, and the first records."""
    found, start = [], "\n".join(file.text.split("\n", 10 * ROWS_SNIFFED)[: 10 * ROWS_SNIFFED])
    for delimiter in _DELIMITERS:
        first = list(islice(_records(start, delimiter), ROWS_SNIFFED + 1))
        if header := find_header([record.cells for record in first], file.settings):
            found.append((header, delimiter, first))
    if not found and file.path.suffix.lower() in (".csv", ".tsv"):  # its columns can be named
        delimiter = max(_DELIMITERS, key=start.lstrip().partition("\n")[0].count)
        first = list(islice(_records(start, delimiter), 2))
        if first and len(names := [it.strip() for it in first[0].cells]) > 1:
            return Header(Fit.PERHAPS, names, 1), delimiter, first
    return max(found, key=lambda it: (it[0].fit, -it[0].start), default=None)


def _records(text: str, delimiter: str) -> Iterator[_Record]:
    lines, start = text.split("\n"), 0
    while start < len(lines):
        end, line = start + 1, lines[start]
        if '"' not in line:
            cells = line.split(delimiter)
        else:
            cells, length = _quoted(lines[start : start + _MOST_LINES_A_ROW], delimiter)
            line = "\n".join(lines[start : (end := start + length)])
        if line.strip():
            yield _Record(start + 1, line, cells)
        start = end


def _quoted(lines: Sequence[str], delimiter: str) -> tuple[list[str], int]:
    """Returns the first record's cells, and its number of lines.

    Where quotes break CSV's rules, as in `"Stop" on a sign`, they belong to the caption.
    """

    def parse(lines: Sequence[str]) -> tuple[list[str], int]:
        ended = (line + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
        return next(reader), reader.line_num

    with suppress(csv.Error):
        cells, length = parse(lines)
        # A quote that was never closed would swallow the rows up to the next one.
        swallowed = (line.split(delimiter) for line in lines[1:length] if delimiter in line)
        if not any(is_photo_name(it[0].strip()) for it in swallowed):
            return cells, length
    with suppress(csv.Error):  # spaces after closing quotes
        return parse([re.sub(rf'" ++(?={re.escape(delimiter)}|$)', '"', lines[0])])
    return lines[0].split(delimiter), 1


def _fitted(
    record: _Record, header: Header, columns: Columns, delimiter: str
) -> list[str] | Unusable:
    """Mends a row with too many cells or too few, where it can mean only one thing."""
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
    before = last + sum(cell.count(delimiter) for cell in cells[:last])
    rest = record.text.split(delimiter, before)[-1].rstrip()
    rest = rest.removesuffix(delimiter * (width - last - 1))
    # Without a header, cells that follow each other closely may be several captions.
    if ends_in_caption and (header.is_written or delimiter not in rest.replace(", ", "")):
        return [*cells[:last], rest]
    return Unusable(
        f"it has {len(cells)} cells for {width} columns; put a caption with {delimiter!r} in quotes"
    )
