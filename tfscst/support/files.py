"""Reads users' text and JSON, and writes files atomically, so that none is seen half written."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfscst.support.errors import InputError

PARTIAL_PREFIX = ".partial-"
_LONGEST_NAME_BYTES = 220  # of the 255 that file systems allow
_LARGEST_TEXT = 2 * 10**9
# A few accents say little: on English with one `naïve`, chardet's best guess is often Baltic. So
# another code page must score this many times as high as Windows-1252, and more for very few.
_WESTERN_PRIOR = 1.5


def user_path(path: str | Path) -> Path:
    """Expands `~`. Unlike `Path.expanduser`, it leaves an unknown user's name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute(path: str | Path) -> Path:
    """Returns an absolute path with `~` expanded, without resolving links.

    A linked annotation file belongs with the photos beside the link, not those beside its target.
    """
    return Path(os.path.abspath(user_path(path)))  # noqa: PTH100


def natural_order(name: str) -> list[str | int]:
    """Returns a sort key that puts `run-2` before `run-10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def read_text(path: Path, encoding: str | None = None) -> str:
    """Returns a file's text, as `read_texts` does."""
    return read_texts([path], encoding)[0][0]


def read_texts(paths: Sequence[Path], encoding: str | None = None) -> tuple[list[str], str | None]:
    """Returns the texts of files, with `\\n` line ends, and the code page if one had to be guessed.

    A file in UTF-8, -16 or -32 is always read as that. The others are read in `encoding`, or else
    in the code page that fits them all best, since one short caption is too little to judge by.
    """
    contents = {path: _as_unicode(_read_bytes(path)) for path in paths}
    legacy = {path: raw for path, raw in contents.items() if isinstance(raw, bytes)}
    guess = _guess_code_page(b"\n".join(legacy.values())) if legacy and not encoding else None
    for path, raw in legacy.items():
        try:
            contents[path] = raw.decode(encoding or guess or "utf-8")
        except UnicodeError as error:
            line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(
                f"{path}, line {line}: not {encoding or 'UTF-8'} text. Save the file as UTF-8."
            ) from None
    return [str(contents[path]).replace("\r\n", "\n").replace("\r", "\n") for path in paths], guess


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > _LARGEST_TEXT:
            raise InputError(f"{path}: the limit for a text file is 2 GB. Check the path.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def _as_unicode(raw: bytes) -> str | bytes:
    """Returns the text that `raw` holds in UTF-8, -16 or -32, or else `raw` itself."""
    try:
        return raw.decode(json.detect_encoding(raw))  # tells the three apart, in any text
    except UnicodeDecodeError:
        return raw


def _guess_code_page(raw: bytes) -> str | None:
    """Returns the likeliest code page, or None for binary data and for damaged Unicode."""
    import chardet  # slow to import, and seldom needed

    runs = re.findall(rb"[\x80-\xff]+", raw)
    if 2 * sum(isinstance(_as_unicode(run), str) for run in runs) >= len(runs):
        return None  # most of it is UTF-8, all of which a code page would garble
    # chardet judges by the start of its input, and lines of plain ASCII tell it nothing.
    raw = b"\n".join(line for line in raw.splitlines() if not line.isascii())
    eras = chardet.EncodingEra
    guesses = chardet.detect_all(
        raw,
        ignore_threshold=True,
        max_bytes=len(raw),
        compat_names=False,
        encoding_era=eras.MODERN_WEB | eras.LEGACY_ISO | eras.LEGACY_MAC,
        exclude_encodings=("mac-cyrillic", "mac-greek", "mac-iceland", "mac-latin2", "mac-turkish"),
    )
    weights: dict[str | None, float] = {"cp1252": _WESTERN_PRIOR + 2 / len(runs) ** 2}
    best = max(guesses, key=lambda guess: guess["confidence"] * weights.get(guess["encoding"], 1))
    return best["encoding"]


def read_json(path: Path) -> Any:
    """Reads a JSON file that a program wrote, whose encoding is therefore never guessed."""
    text = read_text(path, "UTF-8")
    with explaining_json(path):
        return json.loads(text, object_pairs_hook=with_unique_keys, strict=False)


class _RepeatedKey(ValueError):
    pass


def with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object, and refuses a repeated key, whose first value would be lost."""
    if len(values := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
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
    if len(encoded := os.fsencode(name)) <= _LONGEST_NAME_BYTES:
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
