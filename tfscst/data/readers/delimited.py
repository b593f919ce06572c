"""Text with a photo on each line: CSV and its common breaches, and Flickr's token file."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from tfscst.data.examples import Skipped
from tfscst.data.names import URL, is_photo_name
from tfscst.data.readers.base import (
    COLUMN_OPTIONS,
    UNKNOWN,
    AnnotationFile,
    Contents,
    Entries,
    Fit,
    Record,
)
from tfscst.data.readers.rows import read_table
from tfscst.data.readers.tables import HEADER_ROWS, Columns, Header, Rows, Table, find_header
from tfscst.support.errors import InputError

_DELIMITERS = "\t|;,"  # a tie goes to the earlier one, which is rarer in captions
_MOST_LINES_A_ROW = 100
_MOST_COLUMNS = 2**14  # as in Excel
_NUMBER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(\S.*)")

_LINES_JUDGED = 20
_TOKEN = re.compile(r"([^\t]+?)(?<! )(?:#[a-z]+)?#\d+(?:\s(.*))?")
_CAPTION = r":?\s++(?=.*[^\W\d_])([^\t]*)"  # with a letter, so that `a.jpg 3` is no caption
_FILE_NAME = re.compile(rf"([^\t]{{1,255}}?\.(?i:jpe?g|png|gif|bmp|webp|tiff?|heic)){_CAPTION}")
_ID = re.compile(rf"((?=\S*[\d_])[^\s:]++){_CAPTION}")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_LINE_FORMS = (
    ("Flickr token file", Fit.SURE, _TOKEN, "name.jpg#0 caption"),
    ("Names and captions on lines", Fit.WEAK, _FILE_NAME, "name.jpg caption"),
    ("Ids and captions on lines", Fit.WEAK, _ID, "id caption"),
)


def open_lines(file: AnnotationFile, text: str) -> Contents:
    """Opens lines of a name or id, a space or tab, and a caption, if half of the first are such."""
    first = text[: 2**20].lstrip().split("\n", _LINES_JUDGED)[:_LINES_JUDGED]
    lines = [line.strip()[:1000] for line in first if line.strip()]
    for layout, fit, form, example in _LINE_FORMS:
        if lines and 2 * sum(bool(form.fullmatch(line)) for line in lines) >= len(lines):
            return Contents(layout, fit, partial(_read_lines, file, text, form, example))
    return UNKNOWN


def _read_lines(file: AnnotationFile, text: str, form: re.Pattern[str], example: str) -> Entries:
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        match = form.fullmatch(line)
        if match:
            photo, caption = match.groups()
            if caption and file.settings.token_cells:
                caption = _caption_among_cells(caption)
            yield Record(f"{file.name}, line {number}", photo, (caption,))
        elif line:
            yield Skipped(f"{file.name}, line {number}", f"not of the form `{example}`")


def _caption_among_cells(text: str) -> str:
    """Returns the caption in the rest of a line, without a spreadsheet's quotes and other cells."""
    cell = max(text.split("\t"), key=lambda cell: len(cell.split())) if "\t" in text else text
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def open_delimited(file: AnnotationFile, text: str) -> Contents:
    """Opens a table by the delimiter that gives it the most convincing header."""
    head = text[: 2**20].split("\n")[: 10 * HEADER_ROWS]
    ranked = []
    for delimiter in _DELIMITERS:
        rows = [cells for _, _, cells in islice(_split(head, delimiter), HEADER_ROWS)]
        header = find_header(rows, file.settings)
        rank: tuple[int, ...] = (header.fit, -header.start)
        if header.fit == Fit.NO:
            rank = (header.fit, len(header.names))
        elif file.rules.weighs_contents:
            # A wrong delimiter may leave a URL joined to a caption's start, which looks like a URL.
            cells = (cell.strip() for row in rows for cell in row)
            num_joined = sum(1 for cell in cells if URL.match(cell) and len(cell.split()) > 1)
            rank = (header.fit, -num_joined, -header.start, header.is_written)
        ranked.append((rank, delimiter, header))
    _, delimiter, header = max(ranked, key=lambda entry: entry[0])
    fit = header.fit
    if fit == Fit.NO and file.path.suffix.lower() in (".csv", ".tsv") and len(header.names) > 1:
        fit = Fit.PERHAPS  # so that the user can be asked to name the columns
    return Contents("Delimited text", fit, _Csv(file, text, delimiter, header).read, COLUMN_OPTIONS)


class _Csv:
    """A table in text. Rows with too many or too few cells are repaired, if that is safe."""

    def __init__(self, file: AnnotationFile, text: str, delimiter: str, header: Header) -> None:
        self._file = file
        self._text = text
        self._delimiter = delimiter
        self._header = header
        self._width = len(header.names)
        self._last = max((index for index, name in enumerate(header.names) if name), default=0)
        self._quotes_captions = '"\n' in text

    def read(self) -> Entries:
        if self._width > _MOST_COLUMNS and self._file.rules.is_strict:
            raise InputError(
                f"{self._file.path}: the table is wider than the limit of {_MOST_COLUMNS:,} "
                "columns. Keep those of the photos, captions and splits."
            )
        lines = self._text.split("\n")

        def rows(columns: Columns | None) -> Rows:
            return self._header.rows_below(self._rows(lines, columns), self._file.rules)

        return read_table(self._file, Table(self._header.names, rows, caveat=self._header.caveat))

    def _rows(self, lines: list[str], columns: Columns | None) -> Rows:
        rows = _split(lines, self._delimiter, self._file.path)
        for index, (line, written, cells) in enumerate(rows):
            where = f"{self._file.name}, line {line}"
            if not columns or index < self._header.start or len(cells) == self._width:
                yield where, cells
            elif len(cells) < self._width:
                yield where, self._short_row(cells, columns)
            else:
                yield from self._long_row(where, written, cells, columns)

    def _short_row(self, cells: list[str], columns: Columns) -> list[str]:
        """Parts a number from the caption after it, since one row of Flickr30k lacks that bar."""
        lacks_only_caption = columns.captions == [self._last] and len(cells) == self._last
        match = _NUMBER_AND_CAPTION.fullmatch(cells[-1])
        if match and lacks_only_caption and columns.photo != self._last - 1:
            return [*cells[:-1], *match.groups()]
        return cells

    def _long_row(self, where: str, written: str, cells: list[str], columns: Columns) -> Rows:
        """Joins the extra cells to a caption in the last column, or says what is left out."""
        last = self._last
        delimiter = self._delimiter
        if not any(cell.strip() for cell in cells[last + 1 :]):
            return [(where, cells)]
        if columns.captions == [last]:
            delimiters_before = last + sum(cell.count(delimiter) for cell in cells[:last])
            rest = written.split(delimiter, delimiters_before)[-1].rstrip()
            rest = rest.removesuffix(delimiter * (self._width - last - 1))
            if self._file.rules.cleans_cells and self._ends_at_its_quote(cells[last], rest):
                extra = Skipped(where, "the cells after its quoted caption have no column")
                return [(where, cells), extra]
            # Without a header, the extra cells may be more captions, unless they are split at ", ".
            if self._header.is_written or delimiter not in rest.replace(", ", ""):
                return [(where, [*cells[:last], rest])]
        counts = f"{len(cells)} cells for {self._width} columns"
        return [Skipped(where, f"it has {counts}; put a caption with {delimiter!r} in quotes")]

    def _ends_at_its_quote(self, cell: str, rest: str) -> bool:
        """Returns whether the first `cell` of the `rest` of a row is a whole, quoted caption."""
        if rest.split(self._delimiter, 1)[0].strip() == cell.strip():
            return False
        # `"Stop", says the sign` is one caption, unless the file puts quotes around its others.
        is_prose = "," not in cell and rest.lstrip().startswith(f'"{cell}", ')
        return self._quotes_captions or not is_prose


def _split(
    lines: Sequence[str], delimiter: str, path: Path | None = None
) -> Iterator[tuple[int, str, list[str]]]:
    """Yields the first line's number, the text and the cells of each row that is not blank.

    In a line that breaks CSV's rules, as `"Stop" on a sign` does, quotes are ordinary characters.
    With `path`, a quoted cell that is past the limit on lines raises `InputError`.
    """
    start = 0
    while start < len(lines):
        written = lines[start]
        cells = written.split(delimiter)
        if '"' in written:
            unquoted, taken = _read_quoted(lines[start : start + _MOST_LINES_A_ROW], delimiter)
            rows = [line.split(delimiter) for line in taken if line.strip()]
            if _obeys_csv(taken, delimiter):
                if not _swallows_photos(rows):
                    written = "\n".join(taken)
                    cells = unquoted
            elif path and len(taken) == _MOST_LINES_A_ROW and not _look_like_rows(rows):
                raise InputError(
                    f"{path}, line {start + 1}: a quoted cell runs past the limit of "
                    f"{_MOST_LINES_A_ROW} lines. Shorten it, or close its quote."
                )
        if written.strip():
            yield start + 1, written, cells
        start += 1 + written.count("\n")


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
    has_name = (any(" " not in cell.strip() for cell in row) for row in rows if len(row) > 1)
    return 2 * sum(has_name) > len(rows) or _swallows_photos(rows)
