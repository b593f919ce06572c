"""The file of `caption --output`, which grows as photos are captioned, and can be resumed.

While it is unfinished, a hidden journal lies beside it. Its first line identifies the model and
the options. Each further line has a photo's stamp, and the file's length and CRC-32 after that
photo's rows.
"""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from tfscst.delivery.photos import NamedPhoto
from tfscst.features.source import Unreadable
from tfscst.support.errors import InputError
from tfscst.support.files import json_digest
from tfscst.support.signals import interrupts_deferred
from tfscst.support.tables import Row, closing_bytes, row_bytes
from tfscst.support.terminal import log

Record = Mapping[str, Any]
_MOST_BYTES_A_ROW = 2**16
_JOURNAL_LINE = re.compile(rb"(\w+) (\d+) (\d+)\n")


def check_replaceable(path: Path) -> None:
    """Refuses an existing file unless this command wrote it, as it may hold people's captions."""
    if path.is_file() and path.stat().st_size and not _journal_of(path).exists():
        with path.open("rb") as file:
            if b"mean_log_probability" not in file.read(_MOST_BYTES_A_ROW):
                raise InputError(
                    f"--output {path}: the file exists, and `caption` did not write it. Delete it, "
                    "or choose another path."
                )


def rows_of(record: Record) -> list[Row]:
    """Returns a row for each caption of one of `predict`'s records."""
    photo_columns = {
        key: record[key] for key in ("image_id", "unfamiliar", "attention") if key in record
    }
    own = {key: value for key, value in record.items() if key not in ("image", *photo_columns)}
    return [
        {"image": record["image"], **each, **photo_columns} for each in record.get("top", [own])
    ]


class _End(NamedTuple):
    """Where the finished rows end."""

    length: int
    checksum: int
    journal_length: int


class OutputFile:
    """A table of captions that is written chunk by chunk, and can be resumed.

    Within `writing`, call `skip_done` once, and `add` for each chunk of the photos that it returns.

    Args:
        job: everything but the photos that decides the rows.

    Attributes:
        done: the number of photos that an earlier command had finished.
    """

    def __init__(self, path: Path, job: object) -> None:
        self._path, self._journal = path, _journal_of(path)
        self._header = f"{json_digest(job)}\n".encode()
        self._end, self.done = _End(0, 0, 0), 0

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps other commands out. If the block ends well, the file is finished."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._path.with_name(f".{self._path.name}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another command is writing {self._path}. Let it finish.") from None
        try:
            yield
            self.add([], [])  # which drops any rows of photos that are gone
            if self._end.length:
                self._journal.unlink()
        except KeyboardInterrupt:
            log.info(f"Stopped. The same command goes on from where {self._path} ends.")
            raise
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def skip_done(
        self, photos: Iterable[NamedPhoto], keeps_all: bool = False
    ) -> Iterator[NamedPhoto]:
        """Skips the first photos, as long as the file has their rows, and returns the rest.

        Args:
            keeps_all: keeps all of the file's rows, and skips a finished photo wherever it comes.
        """
        photos, finished = iter(photos), list(self._finished())
        if keeps_all:
            self._end = finished[-1][1] if finished else self._end
            stamps = {stamp for stamp, _ in finished}
            return (named for named in photos if _stamp(named) not in stamps)
        for (stamp, end), named in zip(finished, photos, strict=False):
            if stamp != _stamp(named) or not isinstance(named.photo, Path | Unreadable):
                photos = chain([named], photos)
                break
            self._end, self.done = end, self.done + 1
        if self.done:
            log.info(f"{self._path} has the first {self.done:,} photos already.")
        return photos

    def _finished(self) -> Iterator[tuple[str, _End]]:
        """Yields the stamp of each photo in the journal, and where its rows end."""
        if not (self._journal.exists() and self._path.exists()):
            return
        with self._journal.open("rb") as journal, self._path.open("rb") as file:
            if journal.readline() != self._header:
                log.warning(
                    f"{self._path} was begun with another model or options, so it restarts."
                )
                return
            checksum = 0
            while match := _JOURNAL_LINE.fullmatch(journal.readline()):
                end = _End(int(match[2]), int(match[3]), journal.tell())
                checksum = zlib.crc32(file.read(max(0, end.length - file.tell())), checksum)
                if checksum != end.checksum:
                    raise InputError(
                        f"{self._path} has changed since the command was interrupted, so it cannot "
                        "go on from there. Move it away, or choose another --output."
                    )
                yield match[1].decode(), end

    def add(self, photos: Sequence[NamedPhoto], records: Sequence[Record | None]) -> None:
        """Writes the rows of these photos, of which those without a record have none."""
        rows, (length, checksum, journal_length) = b"", self._end
        lines = self._header * (not journal_length)
        for named, record in zip(photos, records, strict=True):
            for row in rows_of(record) if record else ():
                rows += (added := row_bytes(self._path, row, is_first=not length))
                length, checksum = length + len(added), zlib.crc32(added, checksum)
            lines += f"{_stamp(named)} {length} {checksum}\n".encode()
        if not length:  # an earlier file is kept until there is something to replace it
            return
        # The journal is cut first and extended last, so it never lists a row that is not there.
        with interrupts_deferred(), self._journal.open("ab") as journal:
            journal.truncate(self._end.journal_length)
            with self._path.open("ab") as file:
                file.truncate(self._end.length)
                file.write(rows + closing_bytes(self._path, is_empty=False))
            journal.write(lines)
            self._end = _End(length, checksum, journal_length + len(lines))


def _journal_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.journal")


def _stamp(named: NamedPhoto) -> str:
    """Returns a hash that changes when the photo's name or file does."""
    version = None
    if isinstance(named.photo, Path):
        with suppress(OSError):
            version = (status := named.photo.stat()).st_size, status.st_mtime_ns
    return json_digest([named.image_id, named.path, version])[:16]
