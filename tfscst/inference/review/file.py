"""The file of reviewed captions, which is on disk whole after every decision."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from tfscst.data.reviews import REVIEW_COLUMN, Reviewed, reviewed_photo
from tfscst.runs.outputs import Output, check_writable
from tfscst.support import files
from tfscst.support.cache_folder import change_stamp
from tfscst.support.errors import InputError
from tfscst.support.tables import row_bytes, unguarded

_COLUMNS = ("image", "caption", "decision", "model", REVIEW_COLUMN)
Row = dict[str, str]


def read_rows(path: Path) -> list[Row]:
    """Returns a review's rows, with any columns that its user has added."""
    text = files.read_text(path) if path.exists() else ""
    if not text.strip():
        return []
    header = text.partition("\n")[0]
    reader = csv.DictReader(io.StringIO(text), delimiter=max(",;\t", key=header.count), restval="")
    rows = []
    try:
        if not {"image", "caption", REVIEW_COLUMN} <= set(reader.fieldnames or ()):
            raise InputError(
                f"--output {path}: the file exists and is no review, so it is left as it is. "
                "Choose another path."
            )
        for row in reader:
            if None in row:
                raise csv.Error("it has more cells than there are columns")
            rows.append({name: unguarded(cell) for name, cell in row.items()})
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Mend that line.") from None
    return rows


def reviewed_model(path: Path) -> str | None:
    """Returns the model whose captions a file reviewed last, if it is a review that names one."""
    with suppress(InputError):
        if path.suffix.lower() == ".csv":
            return next(filter(None, (row.get("model") for row in reversed(read_rows(path)))), None)
    return None


class ReviewFile(Output):
    """The rows by the key of what they review, and beside them the keys that were skipped.

    A change that someone else makes to the file meanwhile is taken up, and not overwritten.
    """

    rows: dict[str, Row]
    skipped: list[str]

    @contextmanager
    def opened(self, inputs: Iterable[str | Path]) -> Iterator[None]:
        """Reads the file, and keeps other commands out of it. It may be none of `inputs`."""
        if self.path.suffix.lower() != ".csv":
            raise InputError(f"{self.option} {self.path}: end the name in .csv.")
        check_writable(self.path, self.option, inputs)
        self._real_folder = cache(os.path.realpath)
        self._stamp: str | None = ""
        with self.locked():
            self.skipped = []
            with suppress(InputError, KeyError, TypeError):
                self.skipped = list(files.read_json(self._skips_file)["skipped"])
            self.refresh()
            yield

    def key(self, photo: Path, shown: Reviewed | None = None) -> str:
        """Returns what stands for a photo, or for one of a dataset's captions of it."""
        checksum = shown.checksum if shown and shown.source == "dataset" else ""
        return files.json_digest([self._written_path(photo), checksum])[:16]

    def refresh(self) -> None:
        """Reads the file again if it has changed."""
        stamp = change_stamp(self.target) if self.target.exists() else None
        if stamp == self._stamp:
            return
        rows = {}
        for number, row in enumerate(read_rows(self.target), start=2):
            cell = row[REVIEW_COLUMN]
            shown = Reviewed.parse(cell, f"{self.path}, row {number}") if cell else None
            key = self.key(reviewed_photo(self.target, row["image"]), shown)
            rows[f"{key}-{number}" if key in rows else key] = row
        self.rows = rows
        self._stamp = stamp

    def set_caption(self, key: str, photo: Path, cells: Row | None) -> None:
        """Writes these cells into the key's row, or removes that row."""
        rows = dict(self.rows)
        if cells is not None:
            rows[key] = rows.get(key, {"image": self._written_path(photo)}) | cells
        elif rows.pop(key, None) is None:
            return
        columns = dict.fromkeys([*_COLUMNS, *(name for row in rows.values() for name in row)])
        lines = [
            row_bytes(self.path, {name: row.get(name, "") for name in columns}, is_first=not index)
            for index, row in enumerate(rows.values())
        ]
        files.write_durably(self.target, b"".join(lines) or f"{','.join(columns)}\r\n".encode())
        self.rows = rows
        self._stamp = change_stamp(self.target)

    def set_skipped(self, key: str, is_skipped: bool) -> None:
        if is_skipped != (key in self.skipped):
            skipped = [*self.skipped, key] if is_skipped else [k for k in self.skipped if k != key]
            files.write_durably(self._skips_file, json.dumps({"skipped": skipped}).encode())
            self.skipped = skipped

    @property
    def _skips_file(self) -> Path:
        return self.receipt.with_suffix(".skipped")

    def _written_path(self, photo: Path) -> str:
        """Returns a photo's path from the file's folder if it lies near, so that both can move."""
        path = Path(self._real_folder(photo.parent), photo.name)
        folder = self.target.parent
        is_near = path.is_relative_to(folder.parent)
        return os.path.relpath(path, folder) if is_near else str(path)
