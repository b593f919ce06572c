"""The reader interface, and the checks that readers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from tfscst.data.examples import Example, Skipped
from tfscst.data.tokenizer import tokenize
from tfscst.support.errors import InputError
from tfscst.support.files import parse_json, read_text

LONGEST_CAPTION = 5_000  # characters; the reward's memory grows with the square of the length
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def standard_split(name: str) -> str | None:
    return _SPLIT_NAMES.get(name.strip().lower())


def check_length(caption: str, where: str) -> None:
    if len(caption) > LONGEST_CAPTION:
        raise InputError(
            f"{where}: a caption of {len(caption):,} characters; the limit is "
            f"{LONGEST_CAPTION:,}. Shorten or remove it."
        )


class AnnotationFile:
    """A file that is decoded at most once, and the rows of it that had to be skipped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.skipped: list[Skipped] = []

    @cached_property
    def text(self) -> str:
        return read_text(self.path)

    @cached_property
    def json(self) -> dict[str, Any]:
        """The top-level JSON object, or an empty one if the file holds something else."""
        return parse_json(self.text, self.path) if self.text.lstrip().startswith("{") else {}

    def skip(self, where: str, why: str) -> None:
        self.skipped.append(Skipped(where, why))

    def records(self, key: str) -> Iterator[tuple[str, Any]]:
        """Yields each item of a top-level JSON list, after its place in the file."""
        for index, record in enumerate(self.value(self.json, key, list, self.path.name)):
            yield f"{self.path.name}, {key}[{index}]", record

    def value(self, record: Any, key: str, kind: Any, where: str) -> Any:
        """Returns `record[key]`, which the layout requires to be of type `kind`."""
        if not isinstance(record, dict) or key not in record:
            raise InputError(f"{where}: '{key}' is missing. This layout needs it on every record.")
        if not isinstance(record[key], kind):
            expected = getattr(kind, "__name__", kind)
            raise InputError(f"{where}: '{key}' is {record[key]!r:.40}, but must be {expected}.")
        return record[key]

    def add_caption(self, example: Example, caption: str, where: str) -> None:
        check_length(caption, where)
        if any(map(str.isalnum, caption)) or tokenize(caption):
            example.captions.append(caption)
        else:
            self.skip(where, "the caption has no words")


class Reader(ABC):
    """Reads one layout. Finding photos and filling in splits are done for it."""

    layout: str

    @abstractmethod
    def recognizes(self, file: AnnotationFile) -> bool: ...

    @abstractmethod
    def read(self, file: AnnotationFile) -> list[Example]:
        """Returns the file's examples. Rows that are left out go to `file.skip`."""
