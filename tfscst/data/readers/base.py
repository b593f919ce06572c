"""What all formats share: the file that is read, its records, and the examples that they make."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, NamedTuple

from tfscst.config.settings import DataSettings
from tfscst.data.examples import Example, ImageId, Skipped
from tfscst.data.names import URL, photo_path, split_name
from tfscst.runs.older_formats.reading import ReadingRules, reading_rules
from tfscst.support.errors import InputError
from tfscst.support.files import read_texts
from tfscst.text.treebank import tokenize

LONGEST_CAPTION = 5_000  # characters; the reward's memory grows with the square of the length
LONGEST_NAME = 4_096
COLUMN_OPTIONS = ("image_column", "caption_column", "split_column", "group_by")
LAYOUT_OPTIONS = (*COLUMN_OPTIONS, "sheet")
READING_OPTIONS = (*LAYOUT_OPTIONS, "encoding")
NEEDED_SPLITS = (None, "train", "val")
"""The splits whose captions must be readable. None stands for data that names no split."""

_TOO_DEEP_TO_PARSE = re.compile(r"(?:\[\s*){100}")
# A lone `<b>` or `<unk>` is text. A closing tag, a line break, an attribute or an entity is not.
_HTML = re.compile(
    r"</[a-z][a-z0-9:]*\s*>|<(?:br|hr|p|li|div)\s*/?>|<(?:a|br|div|img|p|span)\s+[a-z-]+\s*=|<!--"
    r"|&(?:#\d+|#x[0-9a-f]+|[a-z]{2,8});",
    re.IGNORECASE,
)
_INLINE_TAGS = {"a", "b", "em", "font", "i", "small", "span", "strong", "sub", "sup", "u"}


class Fit(IntEnum):
    """How well a file fits a layout."""

    NO = 0
    WEAK = 1
    """Nothing in the file says that it holds captions, but its lines have the right shape."""
    PERHAPS = 2
    SURE = 3


class Unusable(NamedTuple):
    """A placeholder for a cell that cannot be read, with the reason."""

    why: str


Caption = str | Unusable | None


class Record(NamedTuple):
    """Some captions of one photo, as a file gives them. A photo may have several records."""

    where: str
    """The record's place in the file, such as `captions.csv, line 3`, for messages."""
    photo: str | Path
    """A name or a URL as it is written, or a `Path`, which needs no interpreting."""
    captions: Sequence[Caption] = ()
    split: str = ""
    id: ImageId | None = None
    """The photo's id, if that is not its name."""
    group: str = ""
    review: str = ""
    """What the captions correct, in a file of `tfscst review`."""


Entries = Iterable[Record | Skipped]


class Contents(NamedTuple):
    """What every reader returns: a file as one layout sees it."""

    layout: str
    fit: Fit
    read: Callable[[], Entries] = list
    options: tuple[str, ...] = ()
    """The settings among `LAYOUT_OPTIONS` that apply to this layout."""


UNKNOWN = Contents("", Fit.NO)


def best_of(candidates: Iterable[Contents]) -> Contents:
    """Returns the first of the candidates that fit best. It stops at one that is sure."""
    best = UNKNOWN
    for candidate in candidates:
        if candidate.fit == Fit.SURE:
            return candidate
        if candidate.fit > best.fit:
            best = candidate
    return best


@dataclass(eq=False)
class AnnotationFile:
    """A file, or a folder of sidecar files, and what to tell the user about reading it."""

    path: Path
    settings: DataSettings
    cache_root: Path | None = None
    """Where photos that lie inside the file are written. With None, they are not."""
    holds_results: bool = False
    """Whether the captions are a model's, so that they go by other names."""

    def __post_init__(self) -> None:
        self.name = self.path.name
        self.rules = reading_rules(self.settings)
        # Results are not weighed: they need no photos, and a model may say the same of every one.
        self.weighs_references = self.rules.weighs_contents and not self.holds_results
        self.notes: list[str] = []
        self.paths_read = set[Path]() if self.path.is_dir() else {self.path}

    def note(self, sentence: str) -> None:
        """Adds a note, unless the file has it already."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    def read_texts(self, paths: Sequence[Path]) -> list[str]:
        """Returns the texts of `paths`, and adds a note if their encoding had to be guessed."""
        texts, guess = read_texts(paths, self.settings.encoding, lenient=not self.rules.is_strict)
        self.paths_read.update(paths)
        if guess:
            subject = paths[0].name if len(paths) == 1 else "Some of the text"
            lines = (line for text in texts for line in text.split("\n") if not line.isascii())
            words = [word for word in next(lines, "").split() if not word.isascii()]
            self.note(
                f"{subject} is not UTF-8, and is read as {guess}, which gives "
                f"'{' '.join(words)[:60]}'. If that is wrong, add --set data.encoding=NAME."
            )
        return texts


def skip_if_unreadable(records: Entries, split: str | None, where: str) -> Entries:
    """Returns one split's records, or a single `Skipped` if they cannot be read.

    Many datasets withhold their test captions. For `NEEDED_SPLITS`, the error is raised instead.
    """
    if split in NEEDED_SPLITS:
        return records
    try:
        return list(records)
    except InputError as error:
        return [Skipped(where, f"the {split} split is left out ({error})")]


def collect(records: Entries, file: AnnotationFile) -> tuple[list[Example], list[Skipped]]:
    """Returns an example for each photo and split, captioned or not, and all that was left out."""
    examples: dict[object, Example] = {}
    skipped = []
    for record in records:
        if isinstance(record, Skipped):
            skipped.append(record)
            continue
        key = (record.photo, record.split, record.id)
        if key not in examples:
            examples[key] = new_example(record, file.rules)
        example = examples[key]
        if record.group and record.group not in example.groups:
            example.groups += (record.group,)
        for caption in record.captions:
            if isinstance(caption, Unusable):
                skipped.append(Skipped(record.where, caption.why))
                continue
            caption = plain_caption(caption or "", record.where, file)
            if caption[:1].isalnum() or tokenize(caption):
                example.captions.append(caption)
                if record.review:
                    example.reviews.setdefault(record.review, []).append(caption)
            else:
                why = "the caption has no words" if caption else "the caption is blank"
                skipped.append(Skipped(record.where, why))
    reported = {entry.where for entry in skipped}
    for example in examples.values():
        if not example.captions and example.where not in reported:
            skipped.append(Skipped(example.where, f"{example.name} has no captions"))
    return list(examples.values()), skipped


def new_example(record: Record, rules: ReadingRules) -> Example:
    """Returns the example of a record's photo, still without captions."""
    split = split_name(record.split, rules) or None
    image_id = str(record.photo) if record.id is None else record.id
    if isinstance(record.photo, Path):
        return Example(image_id, record.photo, record.where, split=split)
    if len(record.photo) > LONGEST_NAME:
        raise InputError(
            f"{record.where}: a photo's name of {len(record.photo):,} characters; the limit is "
            f"{LONGEST_NAME:,}. Name the photo's file there."
        )
    name = record.photo.strip()
    url = URL.match(name)
    address = url["address"] if url else None
    return Example(image_id, photo_path(name), record.where, split=split, url=address)


def plain_caption(caption: str, where: str, file: AnnotationFile) -> str:
    """Returns a caption without HTML, or raises `InputError` if it is past a limit."""
    caption = caption.strip()
    if len(caption) > LONGEST_CAPTION:
        raise InputError(
            f"{where}: a caption of {len(caption):,} characters; the limit is "
            f"{LONGEST_CAPTION:,}. Shorten or remove it."
        )
    if caption.startswith("[") and file.rules.is_strict and _TOO_DEEP_TO_PARSE.match(caption):
        raise InputError(f"{where}: the caption nests too deeply. Write it as a plain text.")
    if ("<" in caption or "&" in caption) and file.rules.cleans_cells and _HTML.search(caption):
        with suppress(AssertionError, ValueError):  # an unknown `<![`, or a huge number
            parser = _ShownText()
            parser.feed(caption)
            parser.close()
            caption = " ".join(parser.text.split())
            file.note("Captions that are HTML are read without their tags.")
    return caption


class _ShownText(HTMLParser):
    """Collects the text that a browser shows."""

    text = ""

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag not in _INLINE_TAGS:
            self.text += " "

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self.text += data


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
