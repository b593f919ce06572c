"""Writes rows as CSV, JSON Lines or JSON, whichever a file's name asks for."""

import csv
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from tfscst.support import files
from tfscst.support.errors import InputError

Row = Mapping[str, Any]
_SUFFIXES = (".csv", ".jsonl", ".json")
_FORMULA_STARTS = ("=", "+", "-", "@")


def check_table_name(path: Path, option: str) -> None:
    """Refuses a file's name unless `write_table` knows its extension."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{option} {path}: end the name in {', '.join(_SUFFIXES)}.")


def write_table(path: Path, rows: Iterable[Row]) -> None:
    """Writes the rows one by one, and atomically. A CSV file's columns are the first row's keys."""
    suffix = path.suffix.lower()
    # Without a byte order mark, Excel reads CSV in the system's code page.
    encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
    with (
        files.atomic(path) as scratch,
        scratch.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        {".csv": _write_csv, ".jsonl": _write_lines, ".json": write_json_list}[suffix](file, rows)


def write_json_list(file: TextIO, rows: Iterable[Row]) -> None:
    """Writes a JSON list with a row on each line."""
    file.write("[")
    for index, row in enumerate(rows):
        file.write(f"{',' * bool(index)}\n{_as_json(row)}")
    file.write("\n]\n")


def _write_lines(file: TextIO, rows: Iterable[Row]) -> None:
    file.writelines(f"{_as_json(row)}\n" for row in rows)


def _write_csv(file: TextIO, rows: Iterable[Row]) -> None:
    writer, columns = csv.writer(file), None
    for row in rows:
        if columns is None:
            writer.writerow(map(_cell, columns := list(row)))
        writer.writerow(_cell(row.get(column)) for column in columns)


def _cell(value: Any) -> Any:
    """Returns a CSV cell. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, list | tuple | dict):
        return _as_json(value)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
