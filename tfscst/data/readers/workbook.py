"""An Excel workbook, of which one sheet is read as a table."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from tfscst.data.names import is_photo_name
from tfscst.data.readers.base import (
    LAYOUT_OPTIONS,
    AnnotationFile,
    Contents,
    Entries,
    Fit,
    Unusable,
)
from tfscst.data.readers.rows import read_table
from tfscst.data.readers.tables import HEADER_ROWS, Header, Table, find_header
from tfscst.support.errors import InputError, short_list, suggest

_MOST_ROWS = 2**20  # as in Excel
_MOST_COLUMNS = 256
_LARGEST_UNPACKED = 500 * 10**6
_BLOCK_BYTES = 2**23
_UNCOMPUTED = Unusable("a formula has no stored value; open the workbook in Excel and save it")
_PAST_THE_LIMIT = Unusable("it stands for the filled cells after the last column that is read")
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_STRICT_NAMESPACE = re.compile(rb'"http://purl\.oclc\.org/ooxml/(\w+)/')
_USUAL_NAMESPACE = rb'"http://schemas.openxmlformats.org/\1/2006/'
# A run of empty elements, and what follows it if that is an end or states its own place.
_EMPTY = r"(?P<last><{0} [^>]{{0,999}}+(?:(?<=/)>|></{0}>)\s*)+(?=(?P<independent><{0} r=|</)?)"
_EMPTY_CELLS = re.compile(_EMPTY.format(r"(?:\w+:)?c").encode())
_EMPTY_ROWS = re.compile(_EMPTY.format(r"(?:\w+:)?row").encode())

_Sheet = dict[int, list[Any]]
"""A sheet's rows that are not empty, by row number."""


def open_workbook(file: AnnotationFile) -> Contents:
    def read() -> Entries:
        name = _choose_sheet(file, headers)
        header = headers[name]
        with _explaining(file.path):
            sheet = _read_sheets(file, archive, name)[name]
        file.note(f"The sheet {name!r} is read.")
        caveat = header.caveat
        if any(_PAST_THE_LIMIT in cells for cells in sheet.values()):
            caveat = f"The sheet is wider than the limit: only {_MOST_COLUMNS} columns are read."
            file.note(caveat)
        place = f", sheet {name!r}"
        rows = [(f"{file.name}{place}, row {n}", row[:_MOST_COLUMNS]) for n, row in sheet.items()]
        table = Table(header.names, lambda _: header.rows_below(rows, file.rules), place, caveat)
        yield from read_table(file, table)

    with _explaining(file.path):
        archive = plain_copy(file.path, keeps_escapes=file.rules.cleans_cells)
        sheets = _read_sheets(file, archive, only=None)
    headers = {
        name: find_header([row[:_MOST_COLUMNS] for row in sheet.values()], file.settings)
        for name, sheet in sheets.items()
        if sheet
    }
    fit = max([Fit.PERHAPS, *(header.fit for header in headers.values())])
    return Contents("Excel workbook", fit, read, LAYOUT_OPTIONS)


def _choose_sheet(file: AnnotationFile, headers: dict[str, Header]) -> str:
    if not headers:
        raise InputError(f"{file.path}: the workbook is empty. Check the file.")
    wanted = file.settings.sheet
    if wanted:
        names = [name for name in headers if name.strip().lower() == wanted.strip().lower()]
        if not names:
            hint = suggest(wanted, headers)
            raise InputError(f"{file.path} has no filled sheet '{wanted}' for data.sheet. {hint}")
    else:
        best = max(header.fit for header in headers.values())
        names = [name for name, header in headers.items() if header.fit == best]
    if len(names) > 1:
        raise InputError(
            f"{file.path}: it is not clear which sheet holds the captions. Choose from "
            f"{short_list(map(repr, names), shown=12)} with --set data.sheet=NAME."
        )
    return names[0]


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


def _read_sheets(file: AnnotationFile, archive: IO[bytes], only: str | None) -> dict[str, _Sheet]:
    """Reads all of the sheet `only`, or the first rows of every sheet if that is None.

    A formula is replaced by the value that the workbook stores for it.
    """
    sheets = _load(archive, only, computed=False)
    rows = [(name, number, row) for name, sheet in sheets.items() for number, row in sheet.items()]
    has_formulas = any(_UNCOMPUTED in row for _, _, row in rows)
    computed = _load(archive, only, computed=True) if has_formulas else sheets
    for name, number, row in rows:
        for index, value in enumerate(computed[name].get(number, [])):
            if value is not None:
                row[index] = _unescaped(value, file) if isinstance(value, str) else value
    return sheets


def _load(archive: IO[bytes], only: str | None, computed: bool) -> dict[str, _Sheet]:
    """Reads sheets with openpyxl. Formulas give their values if `computed`, else `_UNCOMPUTED`."""
    import openpyxl  # slow to import

    with (
        warnings.catch_warnings(action="ignore"),  # openpyxl warns of styles that it ignores
        closing(openpyxl.load_workbook(archive, read_only=True, data_only=computed)) as book,
    ):
        if only:
            return {only: dict(_rows(book[only]))}
        return {sheet.title: dict(islice(_rows(sheet), HEADER_ROWS)) for sheet in book.worksheets}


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


def _unescaped(text: str, file: AnnotationFile) -> str:
    """Decodes Excel's escapes, such as `_x000B_`, each of which is a unit of UTF-16."""
    if not file.rules.cleans_cells:
        return text.replace("_x000D_", "\r").replace("\r\n", "\n")
    if is_photo_name(text):  # other programs write a name such as `tile_x0012_y0034.jpg` as it is
        return text.replace("_x005f_", "_")
    units = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\r\n", "\n")


def plain_copy(path: Path, keeps_escapes: bool) -> io.BytesIO:
    """Returns a workbook without pictures or empty cells, and in the usual Open XML, not Strict.

    Formatting whole rows can write 16,384 empty cells for each, all of which openpyxl would parse.

    Args:
        keeps_escapes: Whether to hide `_x005F_`, the escape of an underscore, from openpyxl. It
            undoes that one alone, after which text that looks like an escape passes for one.
    """
    copy = io.BytesIO()
    with (
        zipfile.ZipFile(path) as source,
        zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        sizes = {part.filename: part.file_size for part in source.infolist()}
        pictures = {name for name in sizes if "/media/" in name}
        if sum(sizes[name] for name in sizes.keys() - pictures) > _LARGEST_UNPACKED:
            raise InputError(f"{path} unpacks to over the limit of 500 MB. Save it as CSV.")
        for name in sizes:
            with source.open(name) as part, target.open(name, "w") as rewritten:
                for xml in () if name in pictures else _blocks(part):
                    xml = _STRICT_NAMESPACE.sub(_USUAL_NAMESPACE, xml)
                    xml = _EMPTY_ROWS.sub(_needed_part, _EMPTY_CELLS.sub(_needed_part, xml))
                    rewritten.write(xml.replace(b"_x005F_", b"_x005f_") if keeps_escapes else xml)
    return copy


def _blocks(part: IO[bytes]) -> Iterator[bytes]:
    """Yields a part in blocks, each of which ends with a whole tag if it has one."""
    rest = b""
    while block := part.read(_BLOCK_BYTES):
        block = rest + block
        end = block.rfind(b">") + 1 or len(block)
        yield block[:end]
        rest = block[end:]
    yield rest


def _needed_part(run: re.Match[bytes]) -> bytes:
    """Returns what must stay of a run, since an element without `r` lies next to the one before."""
    if run["independent"]:
        return b""
    return run["last"] if b" r=" in run["last"] else run[0]
