"""The reader interface, and the checks that readers share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tfscst.config.data import DataSettings
from tfscst.data.examples import Example, ImageId, Skipped
from tfscst.data.names import URL, photo_path, standard_split
from tfscst.support.errors import InputError, suggest
from tfscst.support.files import WESTERN, parse_json, read_text_and_encoding
from tfscst.text.treebank import tokenize

LONGEST_CAPTION = 5_000  # characters; the reward's memory grows with the square of the length
LONGEST_NAME = 4_096
COLUMN_OPTIONS = ("image_column", "caption_column", "split_column", "group_by")
READING_OPTIONS = (*COLUMN_OPTIONS, "sheet")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')
_FIRST_LINE_AN_OBJECT = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")
_LINES_SUFFIXES = (".jsonl", ".ndjson")
# `tokens` makes up most of a Karpathy file, and is not needed where there is `raw` text.
_KARPATHYS_TOKENS = ("tokens", "raw")


class Fit(IntEnum):
    """How well a file fits a layout."""

    NO = 0
    PERHAPS = 1
    SURE = 2


class Unusable(NamedTuple):
    """A placeholder for a cell or row that cannot be read, with the reason."""

    why: str


class JsonLines(dict[int, Any]):
    """The values of a JSON Lines file, by line number."""


def check_length(caption: str, where: str) -> None:
    """Raises `InputError`, naming the place `where`, if a caption is too long."""
    if len(caption) > LONGEST_CAPTION:
        raise InputError(
            f"{where}: a caption of {len(caption):,} characters; the limit is "
            f"{LONGEST_CAPTION:,}. Shorten or remove it."
        )


def as_text(value: Any) -> str:
    """Returns a cell or JSON value as stripped text: `123` for `123.0`, blank for None or NaN."""
    if isinstance(value, float):
        value = int(value) if value.is_integer() else None if value != value else value
    return "" if value is None else str(value).strip()


class AnnotationFile:
    """An annotation file's cached contents, and the notes and skipped entries from reading it.

    In the methods, `where` is a place in the file, such as `captions.csv, line 3`, for messages.
    """

    def __init__(self, path: Path, settings: DataSettings | None = None) -> None:
        self.path, self.name = path, path.name
        self.settings = settings or DataSettings()
        self.skipped: list[Skipped] = []
        self.notes: list[str] = []
        self.names_urls = False

    @cached_property
    def text(self) -> str:
        return self.read(self.path)

    def read(self, path: Path) -> str:
        """Returns the text of `path`, and adds a note if it had to be read as Windows-1252."""
        text, encoding = read_text_and_encoding(path)
        if encoding == WESTERN:
            self.notes.append(f"Text that is not UTF-8 is read as {WESTERN}.")
        return text

    @cached_property
    def json(self) -> Any:
        """The parsed contents: a JSON value, `JsonLines`, or None for a file that is not JSON."""
        suffix, text = self.path.suffix.lower(), self.text
        is_json = _JSON_START.match(text) or suffix in (".json", *_LINES_SUFFIXES)
        if not is_json or not text or text.isspace():
            return None
        if not (suffix in _LINES_SUFFIXES or _FIRST_LINE_AN_OBJECT.match(text)):
            return parse_json(text, self.path, _KARPATHYS_TOKENS)
        if text.lstrip().startswith("["):
            with suppress(InputError):
                return parse_json(text, self.path)
        lines = enumerate(text.split("\n"), start=1)
        return JsonLines({number: self._parse_line(line) for number, line in lines if line.strip()})

    def _parse_line(self, line: str) -> Any:
        try:
            return parse_json(line.rstrip(", \t"), self.path)
        except InputError:
            return Unusable("the line is not one whole JSON value, or repeats a key")

    def forget_contents(self) -> None:
        """Frees the cached text and JSON, which can be large."""
        for name in ("text", "json"):
            vars(self).pop(name, None)

    def skip(self, where: str, why: str) -> None:
        self.skipped.append(Skipped(where, why))

    def records(self, key: str) -> Iterator[tuple[str, Any]]:
        """Yields the place and the value of each item in the top-level JSON list `key`."""
        for index, record in enumerate(self.value(self.json, key, list, self.name)):
            yield f"{self.name}, {key}[{index}]", record

    def value(self, record: Any, key: str, kind: Any, where: str) -> Any:
        """Returns `record[key]`, or raises `InputError` if it is absent or not of type `kind`."""
        if not isinstance(record, dict) or key not in record:
            raise InputError(f"{where}: '{key}' is missing. This layout needs it on every record.")
        if not isinstance(record[key], kind):
            expected = getattr(kind, "__name__", kind)
            raise InputError(f"{where}: '{key}' is {record[key]!r:.40}, but must be {expected}.")
        return record[key]

    def image_id(self, record: Any, key: str, where: str) -> ImageId:
        """Returns `record[key]` as an id: an integer if it is a whole number, or else text."""
        value = self.value(record, key, int | float | str, where)
        if isinstance(value, float):
            return int(value) if value.is_integer() else str(value)
        return value.strip() if isinstance(value, str) else int(value)

    def groups(self, record: dict[str, Any], where: str) -> tuple[str, ...]:
        """Returns a tuple of the record's value for `data.group_by`, empty if there is none."""
        if not (key := self.settings.group_by):
            return ()
        if key not in record:
            raise InputError(f"{where} has no '{key}' for data.group_by. {suggest(key, record)}")
        return tuple(filter(None, [as_text(record[key])]))

    def example(self, image_id: ImageId, photo: str, where: str, split: str = "") -> Example:
        """Returns an `Example` without captions, given the photo and the split as written."""
        if len(photo) > LONGEST_NAME:
            raise InputError(
                f"{where}: a photo's name of {len(photo):,} characters; the limit is "
                f"{LONGEST_NAME:,}. Name the photo's file there."
            )
        self.names_urls |= bool(URL.match(photo := photo.strip()))
        split = standard_split(split) or split.strip()
        return Example(image_id, photo_path(photo), where, split or None)

    def add_caption(self, example: Example, caption: str | None, where: str) -> None:
        """Adds a caption to `example`, or records it as skipped if it has no words."""
        check_length(caption := (caption or "").strip(), where)
        if caption[:1].isalnum() or tokenize(caption):
            example.captions.append(caption)
        else:
            self.skip(where, "the caption has no words" if caption else "the caption is blank")


class Reader(ABC):
    """Reads one annotation layout. The caller finds the photos and fills in missing splits."""

    layout: str
    options: tuple[str, ...] = ()
    """The settings among `READING_OPTIONS` that apply to this layout."""

    def layout_of(self, file: AnnotationFile) -> str:
        """Returns the name of the file's layout, as it is shown to the user."""
        is_metadata = file.path.stem.lower() == "metadata" and file.path.suffix
        return "Hugging Face imagefolder" if is_metadata else self.layout

    @abstractmethod
    def fit(self, file: AnnotationFile) -> Fit:
        """Returns how sure this reader is that the file has its layout."""

    @abstractmethod
    def read(self, file: AnnotationFile) -> list[Example]:
        """Returns the file's examples. Rows that are left out go to `file.skip`."""
