"""The file of `caption --output`, which grows as photos are captioned, and can be resumed.

While it is unfinished, a hidden journal lies beside it. Its first line identifies the model and
the options. Each further line has a photo's stamp, and the file's length after that photo's rows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from tfscst.delivery.photos import NamedPhoto
from tfscst.features.source import Unreadable
from tfscst.support.errors import InputError
from tfscst.support.files import json_digest
from tfscst.support.signals import interrupts_deferred
from tfscst.support.tables import Row, closing_bytes, row_bytes
from tfscst.support.terminal import log

Record = Mapping[str, Any]
_EMPTY_TABLE, _FIRST_ROW = 4, 2**16  # the most bytes of each


def check_replaceable(path: Path) -> None:
    """Refuses an existing file unless this command wrote it, as it may hold people's captions."""
    if path.is_file() and path.stat().st_size > _EMPTY_TABLE and not _journal_of(path).exists():
        with path.open("rb") as file:
            if b"mean_log_probability" not in file.read(_FIRST_ROW):
                raise InputError(
                    f"--output {path}: the file exists, and `caption` did not write it. Delete it, "
                    "or choose another path."
                )


def rows_of(record: Record) -> list[Row]:
    """Returns a row for each caption of one of `predict`'s records."""
    of_photo = {
        key: record[key] for key in ("image_id", "unfamiliar", "attention") if key in record
    }
    own = {key: value for key, value in record.items() if key not in ("image", *of_photo)}
    return [{"image": record["image"], **each, **of_photo} for each in record.get("top", [own])]


class OutputFile:
    """Call `skip_done` once, and then `add` for each chunk of the photos that it returns.

    Args:
        job: everything but the photos that decides the rows.

    Attributes:
        done: the number of photos that an earlier command had finished.
    """

    def __init__(self, path: Path, job: object) -> None:
        self._path, self._journal = path, _journal_of(path)
        self._header = f"{json_digest(job)}\n".encode()
        self._length = self._journal_length = self.done = 0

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
            self._append(b"", b"")
            self._journal.unlink()
        except KeyboardInterrupt:
            log.info(f"Stopped. The same command goes on from where {self._path} ends.")
            raise
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def skip_done(self, photos: Iterable[NamedPhoto]) -> Iterator[NamedPhoto]:
        """Returns the photos from the first one on whose rows the file does not hold."""
        photos, first_new = iter(photos), []
        with suppress(OSError, ValueError), self._journal.open("rb") as journal:
            size = self._path.stat().st_size
            if journal.readline() != self._header:
                log.warning(
                    f"{self._path} was begun with another model or options, so it restarts."
                )
                return photos
            for line in journal:
                stamp, length = line.decode().split()
                if (
                    not line.endswith(b"\n")
                    or int(length) > size
                    or not (named := next(photos, None))
                ):
                    break
                is_in_memory = not isinstance(named.photo, Path | Unreadable)
                if is_in_memory or stamp != _stamp(named):
                    first_new.append(named)
                    break
                self._length, self._journal_length = int(length), journal.tell()
                self.done += 1
        if self.done:
            log.info(f"{self._path} has the first {self.done:,} photos already.")
        return chain(first_new, photos)

    def add(self, photos: Sequence[NamedPhoto], records: Sequence[Record | None]) -> None:
        """Writes the rows of these photos, of which those without a record have none."""
        rows, lines = b"", b""
        for named, record in zip(photos, records, strict=True):
            for row in rows_of(record) if record else ():
                rows += row_bytes(self._path, row, is_first=not (self._length or rows))
            lines += f"{_stamp(named)} {self._length + len(rows)}\n".encode()
        if rows or self._length:  # an earlier file is kept until there is something to replace it
            self._append(rows, lines)

    def _append(self, rows: bytes, lines: bytes) -> None:
        """Leaves a whole, valid file. The journal comes second, so it never lists a lost row."""
        lines = self._header * (not self._journal_length) + lines
        with interrupts_deferred(), self._journal.open("ab") as journal:
            journal.truncate(self._journal_length)
            with self._path.open("ab") as file:
                ending = closing_bytes(self._path, is_empty=not (self._length or rows))
                _replace_from(file, self._length, rows + ending)
            journal.write(lines)
            self._length += len(rows)
            self._journal_length += len(lines)


def _journal_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.journal")


def _replace_from(file: BinaryIO, place: int, data: bytes) -> None:
    file.truncate(place)
    file.write(data)


def _stamp(named: NamedPhoto) -> str:
    """Returns a hash that changes when the photo's name or file does."""
    version = None
    if isinstance(named.photo, Path):
        with suppress(OSError):
            version = (status := named.photo.stat()).st_size, status.st_mtime_ns
    return json_digest([named.image_id, named.path, version])[:16]
