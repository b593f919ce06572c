"""An Excel workbook, of which one sheet is read as a table."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from tfscst.data.examples import Skipped
from tfscst.data.readers.base import LAYOUT_OPTIONS, AnnotationFile, Contents, Fit, Record, Unusable
from tfscst.data.readers.headers import HEADER_ROWS, Header, find_header
from tfscst.data.readers.tables import Table, table_records
from tfscst.support.errors import InputError, some, suggest

_LARGEST_UNPACKED = 500 * 10**6
_MOST_ROWS, _MOST_COLUMNS = 2**20, 256  # the limit on rows is Excel's own
_UNCOMPUTED = Unusable("a formula has no stored value; open the workbook in Excel and save it")
_PAST_THE_LIMIT = Unusable("it stands for the filled cells after the last column that is read")

Sheet = dict[int, list[Any]]
"""A sheet's rows that are not empty, by row number."""


def open_workbook(file: AnnotationFile) -> Contents:
    def records() -> Iterator[Record | Skipped]:
        name, header = _choose_sheet(file, headers)
        sheet = _read_sheets(file.path, name)[name]
        place, caveat = f", sheet {name!r}", header.caveat
        file.notes.append(f"The sheet {name!r} is read.")
        if any(_PAST_THE_LIMIT in cells for cells in sheet.values()):
            caveat = f"The sheet is wider than the limit: only {_MOST_COLUMNS} columns are read."
            file.notes.append(caveat)
        rows = [(f"{file.name}{place}, row {n}", row[:_MOST_COLUMNS]) for n, row in sheet.items()]
        table = Table(header.names, lambda _: header.data(rows), place, caveat)
        yield from table_records(file, table)

    headers = {
        name: find_header([row[:_MOST_COLUMNS] for row in sheet.values()], file.settings)
        for name, sheet in _read_sheets(file.path, None).items()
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


def _read_sheets(path: Path, sheet_name: str | None) -> dict[str, Sheet]:
    """Reads all of the sheet `sheet_name`, or the first rows of every sheet if that is None.

    A formula is replaced by the value that the workbook stores for it.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            parts = (part for part in archive.infolist() if "/media/" not in part.filename)
            if sum(part.file_size for part in parts) > _LARGEST_UNPACKED:
                raise InputError(f"{path} unpacks to over the limit of 500 MB. Save it as CSV.")
        sheets = _load(path, sheet_name, stored=False)
        formula_rows = [
            (name, number, row)
            for name, sheet in sheets.items()
            for number, row in sheet.items()
            if any(cell is _UNCOMPUTED for cell in row)
        ]
        if formula_rows:
            stored = _load(path, sheet_name, stored=True)
            for name, number, row in formula_rows:
                for index, value in enumerate(stored[name].get(number, [])):
                    row[index] = row[index] if value is None else value
        return sheets
    except InputError:
        raise
    except Exception:  # zipfile, the XML parser and openpyxl all raise their own
        raise InputError(
            f"{path}: not a whole .xlsx workbook, or it has a password. Save it again, or as CSV."
        ) from None


def _load(path: Path, sheet_name: str | None, stored: bool) -> dict[str, Sheet]:
    """Reads sheets with openpyxl. Formulas give their values if `stored`, or else `_UNCOMPUTED`."""
    import openpyxl  # slow to import

    with (
        warnings.catch_warnings(action="ignore"),  # openpyxl warns of styles that it ignores
        closing(openpyxl.load_workbook(path, read_only=True, data_only=stored)) as book,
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
        if any(cell.value is not None for cell in row[_MOST_COLUMNS:]):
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
    if isinstance(cell.value, str):
        return cell.value.replace("_x000D_", "\r").replace("\r\n", "\n")
    return cell.value
