"""Paths, users' text and JSON, hashes, and atomic writes, after which no file is half written."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfscst.support import code_pages
from tfscst.support.errors import InputError, short_list

PARTIAL_PREFIX = ".partial-"
_LONGEST_NAME_BYTES = 220  # of the 255 that file systems allow
_MEGABYTE = 10**6
_LARGEST_TEXT = 2_000 * _MEGABYTE
_LONGEST_LINE = 5  # megabytes
_LONGEST_JSON_LINE = 500  # megabytes, since JSON is often a single line
# A key whose value starts like a sentence or a file's name, or is a list of such.
_JSON_RECORD = re.compile(rb'":[\s\[]{0,9}"[\w/:,\'-]*+[ .\\\x80-\xff]')
_NAME_THE_ENCODING = (
    " For annotations, you may instead add --set data.encoding=NAME, such as cp1252 for a file "
    "from Windows in Western Europe or the Americas."
)


class UnclearEncoding(InputError):
    """A text whose likeliest readings tie and differ."""


def user_path(path: str | Path) -> Path:
    """Expands `~`. Unlike `Path.expanduser`, it leaves an unknown user's name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute(path: str | Path) -> Path:
    """Returns an absolute path with `~` expanded, without resolving links.

    A linked annotation file belongs with the photos beside the link, not those beside its target.
    """
    return Path(os.path.abspath(user_path(path)))  # noqa: PTH100


def without_own_folders(paths: Sequence[Path]) -> list[str]:
    """Returns the paths without their shared folders, or a home folder, which names a user."""
    home = re.compile(rf"^({re.escape(str(Path.home()))}|(.*/)?(home|Users)/[^/]+)/")
    paths = [Path(home.sub("", path.as_posix())) if path.is_absolute() else path for path in paths]
    shared = len(os.path.commonprefix([path.parent.parts for path in paths]))  # noqa: RUF071
    return [Path(*path.parts[shared:]).as_posix().removeprefix("/") for path in paths]


def natural_order(name: str) -> list[str | int]:
    """Returns a sort key that puts `run-2` before `run-10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def read_text(path: Path) -> str:
    """Returns a file's text, as `read_texts` does."""
    return read_texts([path])[0][0]


def read_texts(
    paths: Sequence[Path], encoding: str | None = None, lenient: bool = False
) -> tuple[list[str], str | None]:
    """Returns the texts of files, with `\\n` line ends, and the code page if one was detected.

    A file in UTF-8, -16 or -32 is always read as that. The others are read in `encoding`, or else
    in the code page that fits them all best, since one short caption is too little to judge by.

    Args:
        lenient: Whether to accept what earlier releases did: code pages that tie, and any line.
    """
    contents = {path: _as_unicode(_read_bytes(path, lenient)) for path in paths}
    legacy = {path: raw for path, raw in contents.items() if isinstance(raw, bytes)}
    detected = _code_page(legacy, lenient) if legacy and not encoding else None
    for path, raw in legacy.items():
        try:
            contents[path] = raw.decode(encoding or detected or "utf-8")
        except UnicodeError as error:
            line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
            remedy = "" if encoding else _NAME_THE_ENCODING
            raise InputError(
                f"{path}, line {line}: not {encoding or 'UTF-8'} text. "
                f"Save the file as UTF-8.{remedy}"
            ) from None
    texts = [str(contents[path]).replace("\r\n", "\n").replace("\r", "\n") for path in paths]
    return texts, detected


def possible_code_pages(paths: Iterable[Path]) -> list[str]:
    """Returns a code page for each distinct reading of those text files that are not Unicode."""
    contents = (_as_unicode(_read_bytes(path, lenient=True)) for path in paths)
    legacy = b"\n".join(raw for raw in contents if isinstance(raw, bytes))
    by_text: dict[int, str] = {}
    for reading in code_pages.readings(legacy) if legacy else ():
        by_text.setdefault(hash(reading.text), reading.encoding)
    return list(by_text.values())


def _read_bytes(path: Path, lenient: bool) -> bytes:
    try:
        size = path.stat().st_size
        if size > _LARGEST_TEXT:
            raise InputError(f"{path}: the limit for a text file is 2 GB. Check the path.")
        if size > _LONGEST_LINE * _MEGABYTE and not lenient:
            _check_lines(path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def _check_lines(path: Path) -> None:
    """Refuses a file with a line past the limit, without holding the line in memory.

    Only records of photos and captions may make a line long. Other JSON, such as a list of empty
    lists, takes dozens of times its size to decode.
    """
    length = without_records = 0
    with path.open("rb") as file:
        is_json = re.match(rb"\W*[\[{]", file.read(100))
        while block := file.read(_MEGABYTE):
            if b"\n" in block or b"\r" in block:
                length = without_records = 0
                continue
            length += 1
            if not (is_json and _JSON_RECORD.search(block.replace(b"\0", b""))):
                without_records += 1
            if without_records > _LONGEST_LINE or length > _LONGEST_JSON_LINE:
                raise InputError(
                    f"{path}: a line is longer than the limit of {_LONGEST_LINE} MB, or "
                    f"{_LONGEST_JSON_LINE} MB for JSON records of captions. Write each photo or "
                    "caption on a line of its own."
                )


def _as_unicode(raw: bytes) -> str | bytes:
    """Returns the text that `raw` holds in UTF-8, -16 or -32, or else `raw` itself."""
    try:
        return raw.decode(json.detect_encoding(raw))  # tells the three apart, in any text
    except UnicodeDecodeError:
        return raw


def _code_page(files: dict[Path, bytes], lenient: bool) -> str | None:
    """Returns the files' code page, or None if they have none. A tie is an error."""
    best = code_pages.best_readings(b"\n".join(files.values()))
    if len(best) > 1 and not lenient:
        first, second = best
        one_way, other_way = code_pages.first_difference(first, second)
        raise UnclearEncoding(
            f"{short_list(files, shown=1)}: not UTF-8, and its encoding is not clear. A line reads "
            f"{one_way!r} in {first.encoding}, and {other_way!r} in {second.encoding}. Save it as "
            f"UTF-8.{_NAME_THE_ENCODING}"
        )
    return best[0].encoding if best else None


def read_json(path: Path) -> Any:
    """Reads a JSON file that a program wrote, whose encoding is therefore never guessed."""
    texts, _ = read_texts([path], "UTF-8", lenient=True)
    with explaining_json(path):
        return json.loads(texts[0], object_pairs_hook=with_unique_keys, strict=False)


class _RepeatedKey(ValueError):
    pass


def with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object, and refuses a repeated key, whose first value would be lost."""
    values = dict(pairs)
    if len(values) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise _RepeatedKey(f"the key {key!r:.80} is repeated")
    return values


@contextmanager
def explaining_json(path: Path) -> Iterator[None]:
    """Turns the errors of decoding the JSON in `path` into `InputError`."""
    try:
        yield
    except _RepeatedKey as error:
        raise InputError(f"{path}: {error}. Join its values in a list.") from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Check that the file is whole, without comments or a comma after a last item."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path}: the JSON nests too deeply or holds a huge number. Check what wrote it."
        ) from None


def short_name(name: str) -> str:
    """Returns a file's name, or if that leaves no room for a prefix, its hash and its ending."""
    encoded = os.fsencode(name)
    if len(encoded) <= _LONGEST_NAME_BYTES:
        return name
    ending = encoded[-_LONGEST_NAME_BYTES // 2 :].decode(errors="ignore")
    return f"{bytes_digest(encoded)[:8]}-{ending}"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}-{short_name(path.name)}")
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


def write_durably(path: Path, content: bytes) -> None:
    """Writes atomically, and returns only once the content is on the disk."""
    with atomic(path) as scratch:
        scratch.write_bytes(content)
        flush_to_disk(scratch)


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


def bytes_digest(content: bytes) -> str:
    """Returns the first 32 hexadecimal digits of the content's SHA-256."""
    return hashlib.sha256(content).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Returns the `bytes_digest` of a file, without holding the whole file in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def json_digest(value: Any) -> str:
    """Returns a hash of a JSON value that does not depend on the order of its keys."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())
