"""The one rule for the files that commands write for users.

tfscst replaces a file only if it wrote it, and nobody has changed it since. It knows that from a
hidden receipt beside the file, in JSON Lines, whose last line has the `digests` of what it wrote.
"""

import json
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tfscst.runs.folder import RunFolder
from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.files import absolute


@dataclass
class Output:
    """A file that the user has asked for.

    Attributes:
        option: the option that named it, for messages.
        overwrite: whether to replace it whoever wrote it. Inputs and runs are still safe.
    """

    path: Path
    option: str
    overwrite: bool = False

    @cached_property
    def target(self) -> Path:
        """The file itself, if `path` is a link."""
        return Path(os.path.realpath(self.path))

    @property
    def receipt(self) -> Path:
        return self.target.with_name(f".{files.short_name(self.target.name)}.tfscst")

    def check(self, inputs: Iterable[str | Path] = ()) -> None:
        """Refuses the file if writing it would fail or lose anything. Call it before the work."""
        check_writable(self.path, self.option, inputs)
        self.check_replaceable()

    def check_replaceable(self) -> None:
        """Raises `InputError` if the file holds what tfscst did not write, unless `overwrite`."""
        if self.overwrite or not self.target.exists() or self.is_unchanged():
            return
        why = "was changed after tfscst wrote it" if self.receipt.exists() else "exists"
        raise InputError(
            f"{self.option} {self.path}: the file {why}, so it is left as it is. Choose another "
            "path, or add --overwrite to replace it."
        )

    def is_unchanged(self) -> bool:
        """Returns whether the file is empty, or holds just what tfscst wrote there."""
        if not self.target.is_file():
            return False
        if not self.target.stat().st_size:
            return True
        written = self.last_entry().get("digests")
        return bool(written and files.file_digest(self.target) in written)

    def last_entry(self) -> dict[str, Any]:
        """Returns the receipt's last line, which is empty if there is no receipt."""
        return next(iter(deque(self.receipt_entries(), maxlen=1)), {})

    def receipt_entries(self) -> Iterator[dict[str, Any]]:
        """Yields the receipt's lines, up to any that a kill has cut short."""
        with suppress(OSError, ValueError, TypeError), self.receipt.open("rb") as file:
            for line in file:
                yield dict(json.loads(line))

    @contextmanager
    def replacing(self, entries: Iterable[Mapping[str, Any]] = ()) -> Iterator[Path]:
        """Yields a scratch path that replaces the file after the block.

        Args:
            entries: further lines for the receipt, which are read once the block has ended.
        """
        with files.atomic(self.target) as scratch:
            yield scratch
            self.check_replaceable()  # again, since the work may have taken hours
            # The receipt comes first and lists both versions, in case of a kill between the two.
            versions = [scratch, self.target] if self.is_unchanged() else [scratch]
            with files.atomic(self.receipt) as receipt, receipt.open("wb") as file:
                file.writelines(map(receipt_line, entries))
                file.write(receipt_line({"digests": list(map(files.file_digest, versions))}))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other commands from writing the file during the block."""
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


def receipt_line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def check_writable(path: Path, option: str, inputs: Iterable[str | Path] = ()) -> None:
    """Refuses an output file that cannot be written, is a run's own, or is among `inputs`."""
    folder = next(parent for parent in absolute(path).parents if parent.exists())
    is_special = path.exists() and not path.is_file()
    if is_special or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{option} {path}: no file can be written there. Choose another path.")
    check_harmless([path], option, inputs)


def check_harmless(paths: Iterable[Path], option: str, inputs: Iterable[str | Path] = ()) -> None:
    """Refuses outputs that are among any run's own files, or would replace one of `inputs`.

    Args:
        option: the option that named the outputs.
        inputs: the files that the command reads. A folder stands for every file that it holds.
    """
    existing: dict[object, Path] = {}
    for path in paths:
        for place in {absolute(path), path.resolve()}:
            for folder in place.parents:
                run = RunFolder(folder)
                if run.exists() and run.owns(place):
                    raise InputError(
                        f"{option} {path}: that path belongs to the run {folder}, which writing "
                        "there would damage. Choose another."
                    )
            if place.exists():
                existing |= {_identity(each): path for each in (place, *place.parents)}
    if not existing:  # listing the inputs can be slow
        return
    for source in inputs:
        replaced = existing.get(_identity(Path(source)))
        if replaced:
            raise InputError(
                f"{option} {replaced}: that would replace one of this command's inputs "
                f"({source}). Choose another path."
            )


def _identity(path: Path) -> object:
    """Returns what is equal for all the names of one file, whatever their links or case."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return path
