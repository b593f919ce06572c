"""The file of `caption --output`, which grows as photos are captioned.

Its receipt has a line for each photo, with the photo's rows and a stamp of what they came from. So
a later command can tell which photos are done, and write the table again with some rows replaced.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np
from filelock import FileLock, Timeout

from tfscst.data.pixels.photo import Unreadable
from tfscst.inference.photo_stream import NamedPhoto
from tfscst.runs.outputs import Output, receipt_line
from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.memos import change_stamp
from tfscst.support.signals import interrupts_deferred
from tfscst.support.tables import Row, closing_bytes, row_bytes
from tfscst.support.terminal import log

Record = Mapping[str, Any]


class _Entry(TypedDict):
    """One photo's line of the receipt."""

    photo: str
    """A hash that stands for the photo, however its path is spelt."""
    stamp: str
    """A hash of the photo's version, the model and the options."""
    rows: list[Row]


def rows_of(record: Record) -> list[Row]:
    """Returns a row for each caption of one of `predict`'s records."""
    photo_columns = {
        key: record[key] for key in ("image_id", "unfamiliar", "attention") if key in record
    }
    own = {key: value for key, value in record.items() if key not in ("image", *photo_columns)}
    return [
        {"image": record["image"], **each, **photo_columns} for each in record.get("top", [own])
    ]


class CaptionFile(Output):
    """An output that holds each photo once, with the rows of its latest captioning."""

    def is_unchanged(self) -> bool:
        """Also accepts what a killed command left, which is any first part of its rows."""
        if "rows" in self.last_entry() and self.target.is_file():
            return self._begins_with_its_rows()
        return super().is_unchanged()

    @contextmanager
    def adding(self, job: object, listed: Sequence[NamedPhoto]) -> Iterator["CaptionTable"]:
        """Keeps other commands out, and leaves a whole file however the block ends.

        Args:
            job: everything but the photos that decides the rows.
            listed: the photos to be captioned, if they are known beforehand.
        """
        with self._locked():
            self.check_replaceable()
            table = CaptionTable(self, job, listed)
            try:
                yield table
                table.finish()
            except KeyboardInterrupt:
                log.info(f"Stopped. The same command goes on from where {self.path} ends.")
                raise
            finally:
                table.sign()

    def entries(self) -> Iterator[_Entry]:
        """Yields the receipt's line for each photo."""
        return (cast(_Entry, entry) for entry in self.receipt_entries() if "rows" in entry)

    def row_bytes(
        self, entries: Iterable[_Entry], columns: Iterable[str], is_first: bool
    ) -> Iterator[bytes]:
        """Yields what each of the entries' rows adds to the file."""
        for entry in entries:
            for row in entry["rows"]:
                yield row_bytes(self.path, {key: row.get(key) for key in columns}, is_first)
                is_first = False

    def _begins_with_its_rows(self) -> bool:
        closing = closing_bytes(self.path, is_empty=False)
        with self.target.open("rb") as file:
            for row in self.row_bytes(self.entries(), _columns_of(self.entries()), True):
                if (found := file.read(len(row))) != row:
                    return row.startswith(found) or closing.startswith(found)
            return closing.startswith(file.read(len(closing) + 1))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.target.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(f"{self.receipt}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another command is writing {self.path}. Let it finish.") from None
        try:
            yield
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()


class CaptionTable:
    """One command's work on a `CaptionFile`. Call `add` for the photos that are not `is_done`."""

    def __init__(self, file: CaptionFile, job: object, listed: Sequence[NamedPhoto]) -> None:
        self._file, self._job = file, files.json_digest(job)
        self._real_folder = cache(os.path.realpath)
        self._listed = {self._key(named): named for named in listed}
        self._columns: dict[str, None] = {}
        self._hash = hashlib.sha256()  # of the rows that this command has written
        self._written: str | None = None  # the file's `change_stamp` after that
        self._stamps: dict[str, str] = {}
        self._owners: dict[tuple[str, object], str] = {}
        if file.target.is_file() and file.target.stat().st_size and file.is_unchanged():
            self._note(file.entries())
        self._finished = dict(self._stamps)
        if file.overwrite:
            self._finished = {key: self._stamps[key] for key in self._stamps.keys() & self._listed}
            self._owners = {}
        # These rows go only once there are new ones, so a command that fails at once loses nothing.
        self._outdated = self._stamps.keys() - self._finished.keys()
        self._outdated |= {
            key for key in self._stamps.keys() & self._listed if not self.is_done(self._listed[key])
        }

    def is_done(self, named: NamedPhoto) -> bool:
        """Returns whether an earlier command wrote the rows that this one would give the photo."""
        return self._finished.get(self._key(named)) == self._stamp(named)

    def distinct(self, named: NamedPhoto) -> NamedPhoto:
        """Returns the photo with an id and a path that no other photo in the table has."""
        if not isinstance(named.photo, Path):
            return named
        key, real = self._key(named), self._real(named.photo)
        if self._owners.get(("image", named.path), key) != key:
            named = named._replace(photo=real)
        if self._owners.get(("image_id", named.image_id), key) != key:
            place = os.path.relpath(real, self._file.target.parent)
            named = named._replace(image_id=place, name=place)
        return named

    def add(self, photos: Sequence[NamedPhoto], records: Sequence[Record]) -> None:
        """Writes these photos' rows, in place of any that they had."""
        by_key = {
            self._key(named): (self._stamp(named), rows_of(record))
            for named, record in zip(photos, records, strict=True)
        }
        new = [_Entry(photo=key, stamp=stamp, rows=rows) for key, (stamp, rows) in by_key.items()]
        if not new:
            return
        if self._written and self._written != change_stamp(self._file.target):
            raise InputError(
                f"{self._file.path} was changed while captions were being added, so it is left "
                "as it is. Caption the other photos into another file."
            )
        self._outdated |= by_key.keys() & self._stamps.keys()
        with interrupts_deferred():
            if self._written and not self._outdated and _columns_of(new).keys() <= {*self._columns}:
                self._append(new)
            else:
                self._rewrite(new)

    def finish(self) -> None:
        """Mends what a kill or `overwrite` has left to do, if there were no photos to add."""
        if self._stamps and not self._written:
            self._rewrite([])

    def sign(self) -> None:
        """Adds the hash of all that this command wrote, after which any change to it is noticed."""
        if self._written:
            self._hash.update(closing_bytes(self._file.path, is_empty=False))
            with suppress(OSError), self._file.receipt.open("ab") as receipt:
                receipt.write(receipt_line({"digests": [self._hash.hexdigest()[:32]]}))

    def _append(self, new: Sequence[_Entry]) -> None:
        """The receipt is written first, so that it accounts for whatever reaches the table."""
        rows = b"".join(self._file.row_bytes(new, self._columns, is_first=False))
        closing, self._written = closing_bytes(self._file.path, is_empty=False), None
        with self._file.receipt.open("ab") as receipt:
            receipt.writelines(map(receipt_line, new))
        with self._file.target.open("r+b") as file:
            file.seek(-len(closing), os.SEEK_END)
            file.write(rows + closing)
        self._hash.update(rows)
        self._note_written(new)

    def _rewrite(self, new: Sequence[_Entry]) -> None:
        def entries() -> Iterator[_Entry]:
            for entry in self._file.entries():
                key = entry["photo"]
                if key in self._stamps and key not in self._outdated:
                    yield self._respelt(entry)
            yield from new

        self._columns, self._hash = _columns_of(entries()), hashlib.sha256()
        if not self._columns:
            return
        with self._file.replacing(entries()) as scratch, scratch.open("wb") as file:
            for row in self._file.row_bytes(entries(), self._columns, is_first=True):
                file.write(row)
                self._hash.update(row)
            file.write(closing_bytes(self._file.path, is_empty=False))
        self._stamps = {key: self._stamps[key] for key in self._stamps.keys() - self._outdated}
        self._outdated = set()
        self._note_written(new)

    def _respelt(self, entry: _Entry) -> _Entry:
        """Gives a finished photo's rows its path as the present command spells it."""
        if entry["photo"] not in self._listed:
            return entry
        path = self.distinct(self._listed[entry["photo"]]).path
        return entry | {"rows": [{**row, "image": path} for row in entry["rows"]]}

    def _note_written(self, new: Sequence[_Entry]) -> None:
        self._note(new)
        self._written = change_stamp(self._file.target)

    def _note(self, entries: Iterable[_Entry]) -> None:
        """Remembers that the table has these photos, and which ids and paths they have taken."""
        for entry in entries:
            self._stamps[entry["photo"]] = entry["stamp"]
            for column in ("image", "image_id"):
                self._owners[column, entry["rows"][0].get(column)] = entry["photo"]

    def _key(self, named: NamedPhoto) -> str:
        if isinstance(named.photo, Unreadable):
            return ""
        if not isinstance(named.photo, Path):
            content = named.photo if isinstance(named.photo, bytes) else np.asarray(named.photo)
            return f"{named.name} {files.bytes_digest(bytes(content))}"
        path = self._real(named.photo)
        # A folder with both the photos and the table may move.
        is_beside = path.is_relative_to(self._file.target.parent)
        return files.json_digest(
            str(path.relative_to(self._file.target.parent) if is_beside else path)
        )

    def _real(self, photo: Path) -> Path:
        """Follows links among the folders. Two links to one file are still two photos."""
        return Path(self._real_folder(photo.parent), photo.name)

    def _stamp(self, named: NamedPhoto) -> str:
        version = None
        if isinstance(named.photo, Path):
            with suppress(OSError):
                version = (status := named.photo.stat()).st_size, status.st_mtime_ns
        return files.json_digest([self._job, version])[:16]


def _columns_of(entries: Iterable[_Entry]) -> dict[str, None]:
    """Returns the rows' keys, in order. Other models and options give other columns."""
    return dict.fromkeys(key for entry in entries for row in entry["rows"] for key in row)
