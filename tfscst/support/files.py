"""Reads users' text and JSON, and writes files atomically, so that none is seen half written."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfscst.support.errors import InputError

PARTIAL_PREFIX = ".partial-"
WESTERN = "Windows-1252"
_LARGEST_TEXT = 2 * 10**9
# Signs of another encoding: bytes that Windows-1252 lacks, or five non-ASCII bytes in a row.
_NOT_WESTERN = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\x9f\xa1-\xff]{5}")


def user_path(path: str | Path) -> Path:
    """Expands `~`. Unlike `Path.expanduser`, it leaves an unknown user's name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute(path: str | Path) -> Path:
    """Returns an absolute path with `~` expanded, without resolving links.

    A linked annotation file belongs with the photos beside the link, not those beside its target.
    """
    return Path(os.path.abspath(user_path(path)))  # noqa: PTH100


def read_text(path: Path) -> str:
    return read_text_and_encoding(path)[0]


def read_text_and_encoding(path: Path) -> tuple[str, str]:
    """Returns a file's text, with `\\n` line ends, and its encoding: a UTF or Windows-1252."""
    try:
        if path.stat().st_size > _LARGEST_TEXT:
            raise InputError(f"{path}: the limit for a text file is 2 GB. Check the path.")
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    encoding: str = json.detect_encoding(raw)  # tells UTF-8, -16 and -32 apart, in any text
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8" or not _is_western(raw):
            line = raw.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8."
            ) from None
        text = raw.decode(encoding := WESTERN)
    return text.replace("\r\n", "\n").replace("\r", "\n"), encoding


def _is_western(raw: bytes) -> bool:
    """Returns whether bytes that are not valid UTF-8 are likely to be Windows-1252.

    Decoding is no test, because other alphabets and damaged UTF-8 mostly decode as Windows-1252.
    """
    as_utf8 = raw.decode("utf-8", "replace")
    invalid = as_utf8.count("\ufffd")
    valid = len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) - invalid
    return valid < invalid and not _NOT_WESTERN.search(raw)


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path, unwanted: tuple[str, str] = ("", "")) -> Any:
    """Parses JSON that was read from `path`. Bad syntax or a repeated key raises `InputError`.

    Args:
        unwanted: Two keys. To save memory, the first is dropped from objects that have the second.
    """
    dropped_key, kept_key = unwanted

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(values := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path}: the key {key!r:.80} is repeated. Join its values in a list.")
        if dropped_key and kept_key in values:
            values.pop(dropped_key, None)
        return values

    try:
        return json.loads(text, object_pairs_hook=as_object, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Check that the file is whole, without comments or a comma after a last item."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path}: the JSON nests too deeply or holds a huge number. Check what wrote it."
        ) from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        written = error.filename2 or error.filename  # a copy names its source first
        if not written or Path(written).is_relative_to(scratch):
            error.filename = str(path)
        raise
    finally:
        remove(scratch)


def flush_to_disk(path: Path) -> None:
    """Makes a file survive a power cut. Call it before writing a file that depends on this one."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8 text atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    """Writes JSON atomically. NaN and infinity raise `ValueError`."""
    write_text(path, json.dumps(value, ensure_ascii=False, allow_nan=False) + "\n")


def remove(path: Path) -> None:
    """Deletes a file or a whole folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Deletes killed writers' scratch files. The caller must hold the folder's lock."""
    for path in list(folder.rglob(f"{PARTIAL_PREFIX}*")):
        remove(path)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def json_digest(value: Any) -> str:
    """Returns a hash of a JSON value that does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
