"""Writes rows as CSV, JSON Lines or JSON, whichever a file's name asks for."""

import csv
import io
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfscst.support import files
from tfscst.support.errors import InputError

Row = Mapping[str, Any]
_SUFFIXES = (".csv", ".jsonl", ".json")
# Apostrophes before a formula count as part of it, so that removing one always undoes the guard.
_FORMULA = re.compile(r"'*\s*[=+@-]")


def check_table_name(path: Path, option: str) -> None:
    """Refuses a file's name unless `write_table` knows its extension."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{option} {path}: end the name in {', '.join(_SUFFIXES)}.")


def write_table(path: Path, rows: Iterable[Row]) -> None:
    """Writes rows that all have the same keys, one by one and atomically."""
    with files.atomic(path) as scratch, scratch.open("wb") as file:
        for row in rows:
            file.write(row_bytes(path, row, is_first=not file.tell()))
        file.write(closing_bytes(path, is_empty=not file.tell()))


def row_bytes(path: Path, row: Row, is_first: bool) -> bytes:
    """Returns what a row adds to the file `path`. The first one also opens the table.

    A row with a caption in both forms gains a `checksum`, which shows which form a user corrects.
    """
    if "caption" in row and "text" in row:
        # The letters keep a spreadsheet from taking it for a number or a date.
        row = {**row, "checksum": f"c{cell_checksum(row['caption'])}t{cell_checksum(row['text'])}"}
    match path.suffix.lower():
        case ".csv":
            text = _csv_line(row.values())
            if is_first:
                # Without a byte order mark, Excel reads CSV in the system's code page.
                text = "\ufeff" + _csv_line(row.keys()) + text
        case ".json":
            text = ("[\n" if is_first else ",\n") + _as_json(row)
        case _:
            text = f"{_as_json(row)}\n"
    return text.encode(errors="backslashreplace")


def closing_bytes(path: Path, is_empty: bool) -> bytes:
    """Returns what follows the last row."""
    if path.suffix.lower() != ".json":
        return b""
    return b"[\n]\n" if is_empty else b"\n]\n"


def cell_checksum(text: str) -> str:
    """Returns eight hexadecimal digits that change with a text, but not with its spacing."""
    return f"{zlib.crc32(' '.join(text.split()).encode(errors='backslashreplace')):08x}"


def unguarded(cell: Any) -> Any:
    """Returns a cell without the apostrophe that kept a spreadsheet from running it."""
    is_guarded = isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell)
    return cell[1:] if is_guarded else cell


def _csv_line(values: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: Any) -> Any:
    """Returns a CSV cell. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, list | tuple | dict):
        return _as_json(value)
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
