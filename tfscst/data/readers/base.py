"""What all formats share: the file that is being read, and the records that come out of it."""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from tfscst.config.data import DataSettings
from tfscst.data.examples import ImageId, Skipped
from tfscst.support.errors import InputError
from tfscst.support.files import read_texts

LONGEST_CAPTION = 5_000  # characters; the reward's memory grows with the square of the length
COLUMN_OPTIONS = ("image_column", "caption_column", "split_column", "group_by")
LAYOUT_OPTIONS = (*COLUMN_OPTIONS, "sheet")
READING_OPTIONS = (*LAYOUT_OPTIONS, "encoding")
NEEDED_SPLITS = (None, "train", "val")
"""The splits whose captions must be readable. None stands for data that names no split."""


class Fit(IntEnum):
    """How well a file fits a layout."""

    EMPTY = -1
    NO = 0
    WEAK = 1
    """Nothing in the file says that it holds captions, but its lines have the right shape."""
    PERHAPS = 2
    SURE = 3


class Unusable(NamedTuple):
    """A placeholder for a cell or row that cannot be read, with the reason."""

    why: str


class Record(NamedTuple):
    """Some captions of one photo, as a file gives them. A photo may have several records."""

    where: str
    """The record's place in the file, such as `captions.csv, line 3`, for messages."""
    photo: str | Path
    """A name or a URL as it is written, or a `Path`, which needs no interpreting."""
    captions: Sequence[str | Unusable | None]
    split: str = ""
    id: ImageId | None = None
    """The photo's id, if that is not its name."""
    group: str = ""


class Contents(NamedTuple):
    """A file as one layout sees it. The records are read only when they are iterated, once."""

    layout: str
    fit: Fit
    records: Iterable[Record | Skipped] = ()
    options: tuple[str, ...] = ()
    """The settings among `LAYOUT_OPTIONS` that apply to this layout."""


def best_of(candidates: Iterable[Contents]) -> Contents:
    """Returns the first of the candidates that fit best. It stops at one that is sure."""
    best = Contents("", Fit.NO)
    for candidate in candidates:
        if candidate.fit == Fit.SURE:
            return candidate
        if candidate.fit > best.fit:
            best = candidate
    return best


def skip_if_unreadable(
    records: Iterable[Record | Skipped], split: str | None, where: str
) -> Iterable[Record | Skipped]:
    """Returns one split's records, or a single `Skipped` if they cannot be read.

    Many datasets withhold their test captions. For `NEEDED_SPLITS`, the error is raised instead.
    """
    if split in NEEDED_SPLITS:
        return records
    try:
        return list(records)
    except InputError as error:
        return [Skipped(where, f"the {split} split is left out ({error})")]


class AnnotationFile:
    """A file that is being read, with the notes for the user that arise on the way.

    Args:
        cache_root: Where photos that lie inside the file are written. With None, they are not.
        holds_results: Whether the captions are a model's, so that they go by other names.
    """

    def __init__(
        self,
        path: Path,
        settings: DataSettings,
        cache_root: Path | None = None,
        holds_results: bool = False,
    ) -> None:
        self.path, self.name = path, path.name
        self.settings, self.cache_root, self.holds_results = settings, cache_root, holds_results
        self.notes: list[str] = []
        self.paths_read = set[Path]() if path.is_dir() else {path}

    @property
    def weighs_evidence(self) -> bool:
        """Whether what the columns hold may overrule their names.

        Results need no photos, and a model may well say the same of every one.
        """
        return self.settings.rules > 1 and not self.holds_results

    def note(self, sentence: str) -> None:
        """Adds a note, unless the file has it already."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    def read(self, paths: Sequence[Path]) -> list[str]:
        """Returns the texts of `paths`, and adds a note if their encoding had to be guessed."""
        texts, guess = read_texts(paths, self.settings.encoding, lenient=self.settings.rules == 1)
        self.paths_read.update(paths)
        if guess:
            subject = paths[0].name if len(paths) == 1 else "Some of the text"
            lines = (line for text in texts for line in text.split("\n") if not line.isascii())
            words = [word for word in next(lines, "").split() if not word.isascii()]
            self.notes.append(
                f"{subject} is not UTF-8, and is read as {guess}, which gives "
                f"'{' '.join(words)[:60]}'. If that is wrong, add --set data.encoding=NAME."
            )
        return texts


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
        if math.isnan(value):
            return ""
        if value.is_integer():
            return str(int(value))
    return "" if value is None else str(value).strip()


def as_id(value: Any) -> ImageId:
    """Returns a cell or JSON value as an id. A whole number stays a number, for COCO's scorer."""
    is_whole = type(value) is int or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole else as_text(value)
