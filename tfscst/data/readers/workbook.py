"""An Excel workbook, of which one sheet is read as a table."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from tfscst.data.examples import Skipped
from tfscst.data.names import is_photo_name
from tfscst.data.readers.base import LAYOUT_OPTIONS, AnnotationFile, Contents, Fit, Record, Unusable
from tfscst.data.readers.headers import HEADER_ROWS, Header, find_header
from tfscst.data.readers.rows import Table
from tfscst.data.readers.tables import table_records
from tfscst.data.readers.workbook_archive import plain_copy
from tfscst.support.errors import InputError, some, suggest

_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_MOST_ROWS, _MOST_COLUMNS = 2**20, 256  # the limit on rows is Excel's own
_UNCOMPUTED = Unusable("a formula has no stored value; open the workbook in Excel and save it")
_PAST_THE_LIMIT = Unusable("it stands for the filled cells after the last column that is read")

Sheet = dict[int, list[Any]]
"""A sheet's rows that are not empty, by row number."""
Decode = Callable[[str], str]


def open_workbook(file: AnnotationFile) -> Contents:
    def read_sheets(name: str | None) -> dict[str, Sheet]:
        with _explaining(file.path):
            return _read_sheets(archive, name, _unescaped if decodes_escapes else _as_in_rules_1)

    def records() -> Iterator[Record | Skipped]:
        name, header = _choose_sheet(file, headers)
        sheet = read_sheets(name)[name]
        place, caveat = f", sheet {name!r}", header.caveat
        file.notes.append(f"The sheet {name!r} is read.")
        if any(_PAST_THE_LIMIT in cells for cells in sheet.values()):
            caveat = f"The sheet is wider than the limit: only {_MOST_COLUMNS} columns are read."
            file.notes.append(caveat)
        rows = [(f"{file.name}{place}, row {n}", row[:_MOST_COLUMNS]) for n, row in sheet.items()]
        table = Table(header.names, lambda _: header.data(rows), place, caveat)
        yield from table_records(file, table)

    decodes_escapes = file.settings.rules > 1
    with _explaining(file.path):
        archive = plain_copy(file.path, decodes_escapes)
    headers = {
        name: find_header([row[:_MOST_COLUMNS] for row in sheet.values()], file.settings)
        for name, sheet in read_sheets(None).items()
        if sheet
    }
    fit = max([Fit.PERHAPS, *(header.fit for header in headers.values())])
    return Contents("Excel workbook", fit, records(), LAYOUT_OPTIONS)


def _choose_sheet(file: AnnotationFile, headers: dict[str, Header]) -> tuple[str, Header]:
    if not headers:
        raise InputError(f"{file.path}: the workbook is empty. Check the file.")
    if wanted := file.settings.sheet:
        names = [name for name in headers if name.strip().lower() == wanted.strip().lower()]
        if not names:
            raise InputError(
                f"{file.path} has no filled sheet '{wanted}' for data.sheet. "
                + suggest(wanted, headers)
            )
    else:
        best = max(header.fit for header in headers.values())
        names = [name for name, header in headers.items() if header.fit == best]
    if len(names) > 1:
        raise InputError(
            f"{file.path}: it is not clear which sheet holds the captions. Choose from "
            f"{some(map(repr, names), shown=12)} with --set data.sheet=NAME."
        )
    return names[0], headers[names[0]]


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception:  # zipfile, the XML parser and openpyxl all raise their own
        raise InputError(
            f"{path}: not a whole .xlsx workbook, or it has a password. Save it again, or as CSV."
        ) from None


def _read_sheets(archive: IO[bytes], sheet_name: str | None, decode: Decode) -> dict[str, Sheet]:
    """Reads all of the sheet `sheet_name`, or the first rows of every sheet if that is None.

    A formula is replaced by the value that the workbook stores for it.
    """
    sheets = _load(archive, sheet_name, stored=False)
    rows = [(name, number, row) for name, sheet in sheets.items() for number, row in sheet.items()]
    has_formulas = any(cell is _UNCOMPUTED for _, _, row in rows for cell in row)
    stored = _load(archive, sheet_name, stored=True) if has_formulas else sheets
    for name, number, row in rows:
        for index, value in enumerate(stored[name].get(number, [])):
            if value is not None:
                row[index] = decode(value) if isinstance(value, str) else value
    return sheets


def _load(archive: IO[bytes], sheet_name: str | None, stored: bool) -> dict[str, Sheet]:
    """Reads sheets with openpyxl. Formulas give their values if `stored`, or else `_UNCOMPUTED`."""
    import openpyxl  # slow to import

    with (
        warnings.catch_warnings(action="ignore"),  # openpyxl warns of styles that it ignores
        closing(openpyxl.load_workbook(archive, read_only=True, data_only=stored)) as book,
    ):
        return {
            sheet.title: dict(islice(_rows(sheet), None if sheet_name else HEADER_ROWS))
            for sheet in book.worksheets
            if sheet_name in (None, sheet.title)
        }


def _rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # some programs write wrong ones
    for number, row in enumerate(islice(sheet.iter_rows(), _MOST_ROWS), start=1):
        cells = list(map(_value, row[:_MOST_COLUMNS]))
        if any(cell.value is not None for cell in reversed(row[_MOST_COLUMNS:])):
            cells.append(_PAST_THE_LIMIT)
        if any(cell is not None for cell in cells):
            yield number, cells


def _value(cell: Any) -> Any:
    if cell.data_type == "f":
        return _UNCOMPUTED
    if cell.data_type == "e":
        return Unusable(f"a cell holds the error {cell.value}")
    if cell.data_type == "str":  # a formula whose stored value is empty text
        return cell.value or ""
    return cell.value


def _unescaped(text: str) -> str:
    """Decodes Excel's escapes, such as `_x000B_`, each of which is a unit of UTF-16."""
    if is_photo_name(text):  # other programs write a name such as `tile_x0012_y0034.jpg` as it is
        return text.replace("_x005f_", "_")
    units = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\r\n", "\n")


def _as_in_rules_1(text: str) -> str:
    return text.replace("_x000D_", "\r").replace("\r\n", "\n")
