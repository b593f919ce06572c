"""The file of `caption --output`, which grows as photos are captioned.

Its receipt has a line for each photo, with the photo's rows and a stamp of what they came from. So
a later command can tell which photos are done, and write the table again with some rows replaced.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np

from tfscst.data.pixels.photo import Unreadable
from tfscst.inference.photo_stream import NamedPhoto
from tfscst.runs.outputs import Output, receipt_line
from tfscst.support import files
from tfscst.support.cache_folder import change_stamp
from tfscst.support.errors import InputError
from tfscst.support.signals import interrupts_deferred
from tfscst.support.tables import Row, closing_bytes, row_bytes
from tfscst.support.terminal import log

Record = dict[str, Any]
"""What `CaptionEstimator.predict` returns for one photo."""
_PHOTO_COLUMNS = ("image_id", "unfamiliar", "attention")


class _Entry(TypedDict):
    """One photo's line of the receipt."""

    photo: str
    """The photo's key: a hash that stands for it, however its path is spelt."""
    stamp: str
    """A hash of the photo's version, the model and the options."""
    rows: list[Row]


class CaptionFile(Output):
    """An output that holds each photo once, with the rows of its latest captioning."""

    @contextmanager
    def adding(self, job: object, listed: Sequence[NamedPhoto]) -> Iterator["CaptionTable"]:
        """Keeps other commands out, and leaves a whole file however the block ends.

        Args:
            job: everything but the photos that decides the rows.
            listed: the photos to be captioned, if they are known beforehand.
        """
        with self.locked():
            self.check_replaceable()
            table = CaptionTable(self, job, listed)
            try:
                yield table
                table.finish()
            except KeyboardInterrupt:
                log.info(f"Stopped. The same command goes on from where {self.path} ends.")
                raise
            finally:
                table.record_digest()

    def is_unchanged(self) -> bool:
        """Also accepts what a killed command left, which is any first part of its rows."""
        was_killed = "rows" in self.last_entry() and self.target.is_file()
        if not was_killed:
            return super().is_unchanged()
        with self.target.open("rb") as file:
            for row in self.encode(self.entries(), _columns_of(self.entries()), is_first=True):
                found = file.read(len(row))
                if found != row:
                    return row.startswith(found) or self.closing.startswith(found)
            return self.closing.startswith(file.read(len(self.closing) + 1))

    @property
    def closing(self) -> bytes:
        """What follows the last row."""
        return closing_bytes(self.path, is_empty=False)

    def entries(self) -> Iterator[_Entry]:
        """Yields the receipt's line for each photo."""
        return (cast(_Entry, entry) for entry in self.receipt_entries() if "rows" in entry)

    def encode(
        self, entries: Iterable[_Entry], columns: list[str], is_first: bool
    ) -> Iterator[bytes]:
        """Yields what each of the entries' rows adds to the file."""
        for entry in entries:
            for row in entry["rows"]:
                yield row_bytes(self.path, {key: row.get(key) for key in columns}, is_first)
                is_first = False


class CaptionTable:
    """One command's work on a `CaptionFile`. Call `add` for the photos that are not `is_done`."""

    def __init__(self, file: CaptionFile, job: object, listed: Sequence[NamedPhoto]) -> None:
        self._file = file
        self._job = files.json_digest(job)
        self._real_folder = cache(os.path.realpath)
        self._listed = {self._key(named): named for named in listed}
        self._columns: list[str] = []
        self._rows_hash = hashlib.sha256()  # of the file before its closing, as written here
        self._last_write: str | None = None  # the file's `change_stamp` after this command wrote
        self._stamps: dict[str, str] = {}  # of the photos in the file, by key
        self._owners: dict[tuple[str, object], str] = {}  # the key that has taken a path or an id
        if file.target.is_file() and file.target.stat().st_size and file.is_unchanged():
            self._remember(file.entries())
        self._earlier_stamps = dict(self._stamps)
        # These rows go only once there are new ones, so a command that fails at once loses nothing.
        self._outdated = {key for key, named in self._listed.items() if not self.is_done(named)}
        if file.overwrite:
            self._outdated |= self._stamps.keys() - self._listed.keys()
            self._owners = {}
        for key in self._outdated:
            self._earlier_stamps.pop(key, None)

    def is_done(self, named: NamedPhoto) -> bool:
        """Returns whether an earlier command wrote the rows that this one would give the photo."""
        return self._earlier_stamps.get(self._key(named)) == self._stamp(named)

    def distinct(self, named: NamedPhoto) -> NamedPhoto:
        """Returns the photo with an id and a path that no other photo in the table has."""
        if not isinstance(named.photo, Path):
            return named
        key = self._key(named)
        real_path = self._real_path(named.photo)
        if self._owners.get(("image", named.path), key) != key:
            named = named._replace(photo=real_path)
        if self._owners.get(("image_id", named.image_id), key) != key:
            name = os.path.relpath(real_path, self._file.target.parent)
            named = named._replace(image_id=name, name=name)
        return named

    def add(self, photos: Sequence[NamedPhoto], records: Sequence[Record]) -> None:
        """Writes the rows of those photos that were read, in place of any that they had."""
        new = {}
        for named, record in zip(photos, records, strict=True):
            if "error" not in record:
                key = self._key(named)
                new[key] = _Entry(photo=key, stamp=self._stamp(named), rows=_rows_of(record))
        if not new:
            return
        if self._last_write and self._was_edited():
            raise InputError(
                f"{self._file.path} was changed while captions were being added, so it is left "
                "as it is. Caption the other photos into another file."
            )
        self._outdated |= new.keys() & self._stamps.keys()
        entries = list(new.values())
        has_columns = set(_columns_of(entries)) <= set(self._columns)
        with interrupts_deferred():
            if self._last_write and has_columns and not self._outdated:
                self._append(entries)
            else:
                self._rewrite(entries)

    def finish(self) -> None:
        """Mends what a kill or `overwrite` has left to do, if there were no photos to add."""
        if self._stamps and not self._last_write:
            self._rewrite([])

    def record_digest(self) -> None:
        """Ends the receipt with the file's digest, after which any change to it is noticed."""
        if self._last_write:
            with suppress(OSError), self._file.receipt.open("ab") as receipt:
                receipt.write(receipt_line({"digests": [self._digest()]}))

    def _digest(self) -> str:
        """Returns the `file_digest` that the file has if nobody else has written to it."""
        whole = self._rows_hash.copy()
        whole.update(self._file.closing)
        return whole.hexdigest()[:32]

    def _was_edited(self) -> bool:
        """Reads the file only if its times have changed, as they also do when it is touched."""
        target = self._file.target
        was_touched = change_stamp(target) != self._last_write
        return was_touched and files.file_digest(target) != self._digest()

    def _append(self, new: Sequence[_Entry]) -> None:
        """The receipt is written first, so that it accounts for whatever reaches the table."""
        rows = b"".join(self._file.encode(new, self._columns, is_first=False))
        self._last_write = None  # a failed write then gets no digest, and counts as a kill
        with self._file.receipt.open("ab") as receipt:
            receipt.writelines(map(receipt_line, new))
        with self._file.target.open("r+b") as file:
            file.seek(-len(self._file.closing), os.SEEK_END)
            file.write(rows + self._file.closing)
        self._rows_hash.update(rows)
        self._remember(new)
        self._last_write = change_stamp(self._file.target)

    def _rewrite(self, new: Sequence[_Entry]) -> None:
        kept = self._stamps.keys() - self._outdated

        def entries() -> Iterator[_Entry]:
            """Reads the receipt anew each time, so that memory does not hold every row."""
            for entry in self._file.entries():
                if entry["photo"] in kept:
                    yield self._respelt(entry)
            yield from new

        self._columns = _columns_of(entries())
        if not self._columns:
            return
        rows_hash = hashlib.sha256()
        with self._file.replacing(entries()) as scratch, scratch.open("wb") as file:
            for row in self._file.encode(entries(), self._columns, is_first=True):
                file.write(row)
                rows_hash.update(row)
            file.write(self._file.closing)
        self._rows_hash = rows_hash
        self._stamps = {key: self._stamps[key] for key in kept}
        self._outdated = set()
        self._remember(new)
        self._last_write = change_stamp(self._file.target)

    def _respelt(self, entry: _Entry) -> _Entry:
        """Gives a finished photo's rows its path as the present command spells it."""
        if entry["photo"] not in self._listed:
            return entry
        path = self.distinct(self._listed[entry["photo"]]).path
        return entry | {"rows": [{**row, "image": path} for row in entry["rows"]]}

    def _remember(self, entries: Iterable[_Entry]) -> None:
        """Notes that the table has these photos, and which ids and paths they have taken."""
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
        path = self._real_path(named.photo)
        if path.is_relative_to(self._file.target.parent):  # the folder that holds both may move
            path = path.relative_to(self._file.target.parent)
        return files.json_digest(str(path))

    def _real_path(self, photo: Path) -> Path:
        """Follows links among the folders. Two links to one file are still two photos."""
        return Path(self._real_folder(photo.parent), photo.name)

    def _stamp(self, named: NamedPhoto) -> str:
        version = None
        if isinstance(named.photo, Path):
            with suppress(OSError):
                status = named.photo.stat()
                version = [status.st_size, status.st_mtime_ns]
        return files.json_digest([self._job, version])[:16]


def _rows_of(record: Record) -> list[Row]:
    """Returns a row for each of a record's captions, between the columns that they all share."""
    shared: Record = {key: record[key] for key in _PHOTO_COLUMNS if key in record}
    best = {key: value for key, value in record.items() if key not in shared}
    return [{"image": record["image"], **each, **shared} for each in record.get("top", [best])]


def _columns_of(entries: Iterable[_Entry]) -> list[str]:
    """Returns the rows' keys, in order. Other models and options give other columns."""
    return list(dict.fromkeys(key for entry in entries for row in entry["rows"] for key in row))
