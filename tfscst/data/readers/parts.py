"""Opens annotation files, each with its format's reader, and reads a file's shards as one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from tfscst.data.examples import Example, Skipped
from tfscst.data.locating import is_feature_table
from tfscst.data.readers.base import (
    LAYOUT_OPTIONS,
    NEEDED_SPLITS,
    AnnotationFile,
    Contents,
    Entries,
    Fit,
    best_of,
    collect,
    skip_if_unreadable,
)
from tfscst.data.readers.delimited import open_delimited, open_lines
from tfscst.data.readers.json_files import open_json
from tfscst.data.readers.parquet import open_parquet
from tfscst.data.readers.sidecar import open_sidecars
from tfscst.data.readers.tables import HEADER_LIMIT
from tfscst.data.readers.workbook import open_workbook
from tfscst.support.errors import InputError
from tfscst.support.files import UnclearEncoding, read_texts

BINARY_FORMATS = {".xlsx": open_workbook, ".xlsm": open_workbook, ".parquet": open_parquet}
NO_CAPTIONS = "found no captions in a known layout"
ADVICE = (
    "The formats are delimited text, lines of a name and a caption, JSON, JSON Lines, Parquet, "
    ".xlsx and sidecar files. The simplest is a CSV file whose first line is `image,caption`. "
    f"{HEADER_LIMIT}"
)
_RESULTS_ADVICE = 'The simplest results are a list: [{"image_id": 1, "caption": "..."}].'
_EMPTY = Contents("", Fit.NO)
_REMEDIES = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "Unpack it first."),
    ".arrow": "Save the dataset with `to_parquet`, or pass it to `CaptionEstimator.fit`.",
}


class OpenedFile(NamedTuple):
    """An annotation file, and its contents in the layout that fits it best."""

    file: AnnotationFile
    contents: Contents

    @property
    def layout(self) -> str:
        """The layout's name, as it is shown to the user."""
        is_metadata = self.file.path.stem.lower() == "metadata" and self.file.path.suffix
        return "Hugging Face imagefolder" if is_metadata else self.contents.layout

    @property
    def unfit_options(self) -> list[str]:
        """The settings that were given, but do not apply to the layout."""
        given = (option for option in LAYOUT_OPTIONS if getattr(self.file.settings, option))
        return [option for option in given if option not in self.contents.options]

    def records(self) -> Entries:
        if self.contents.fit == Fit.NO:
            yield Skipped(self.file.name, "it has no captions in a known layout")
            return
        if self.unfit_options:
            raise InputError(
                f"{self.file.path}: data.{self.unfit_options[0]} does not apply to its layout "
                f"({self.contents.layout}). Leave that setting out."
            )
        with _refusing_deep_nesting(self.file):
            yield from self.contents.read()


def open_annotations(file: AnnotationFile) -> OpenedFile:
    """Opens a file that the user has named, or raises `InputError` if it is in no known layout."""
    path = file.path
    if not os.path.exists(path):  # noqa: PTH110  # `Path.exists` raises on an impossible name
        raise InputError(f"{path}: no such file or folder. Check the path.")
    remedy = _REMEDIES.get(path.suffix.lower())
    if remedy:
        raise InputError(f"{path}: {path.suffix} files are not read. {remedy}")
    if is_feature_table(path):
        raise InputError(f"{path} holds features. Give it as --features, and captions as --data.")
    opened = open_file(file)
    if opened.contents.fit == Fit.NO:
        cause = "the file is empty" if opened.contents is _EMPTY else NO_CAPTIONS
        raise InputError(f"{path}: {cause}. {_RESULTS_ADVICE if file.holds_results else ADVICE}")
    return opened


def open_file(file: AnnotationFile) -> OpenedFile:
    """Opens a file in the layout that fits it best, with `Fit.NO` if none does."""
    if file.path.is_dir():
        return OpenedFile(file, open_sidecars(file))
    open_binary = BINARY_FORMATS.get(file.path.suffix.lower())
    with _refusing_deep_nesting(file):
        if open_binary:
            return OpenedFile(file, open_binary(file))
        try:
            (text,) = file.read_texts([file.path])
        except UnclearEncoding:
            # The encoding of a stray file, such as a README, does not matter.
            (text,), _ = read_texts([file.path], lenient=True)
            if _open_text(file, text).fit > Fit.NO:
                raise
        return OpenedFile(file, _open_text(file, text))


@contextmanager
def _refusing_deep_nesting(file: AnnotationFile) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        problem = f"{file.path}: a value nests too deeply"
        raise InputError(f"{problem}. Write each caption as a plain text.") from None


def _open_text(file: AnnotationFile, text: str) -> Contents:
    if not text or text.isspace():
        return _EMPTY
    readers = (open_delimited, open_lines)
    return open_json(file, text) or best_of(reader(file, text) for reader in readers)


class Part:
    """One opened annotation file or its shards, and the split that their names indicate, if any."""

    def __init__(self, shards: list[OpenedFile], split: str | None) -> None:
        self.shards = shards
        self.split = split
        self.file = shards[0].file
        self.path = self.file.path
        self.fit = max(shard.contents.fit for shard in shards)
        self.is_parquet = self.path.suffix == ".parquet"
        self._already_read: dict[str | None, tuple[list[Example], list[Skipped]]] = {}

    @property
    def notes(self) -> list[str]:
        """What there is to tell the user about the files, once they have been read."""
        notes = [note for shard in self.shards for note in shard.file.notes]
        if len(self.shards) > 1:
            notes.insert(0, f"{len(self.shards)} files like {self.path.name} are read as one.")
        return notes

    def read(self, split: str | None) -> tuple[list[Example], list[Skipped]]:
        """Returns the examples, with or without captions, and everything that was left out.

        If `split` is one that training does without, a file that cannot be read is left out. The
        result is kept, since a file may first be compared with its rivals.
        """
        if split not in self._already_read:
            records = chain.from_iterable(shard.records() for shard in self.shards)
            readable = skip_if_unreadable(records, split, self.file.name)
            self._already_read[split] = collect(readable, self.file)
        return self._already_read[split]


def read_parts(
    parts: Sequence[Part], keeps_uncaptioned: bool = False
) -> tuple[list[list[Example]], list[Skipped]]:
    """Returns each part's examples that have captions, and everything that was left out.

    If there is a training or validation file, another split, such as `test`, may have no captions.
    """
    is_trainable = any(part.split in ("train", "val") for part in parts)
    examples_by_part = []
    all_skipped = []
    for part in parts:
        split = part.split if is_trainable else None
        listed, skipped = part.read(split)
        examples = [example for example in listed if example.captions]
        if not examples and split in NEEDED_SPLITS:
            why = f"{skipped[0].where}: {skipped[0].why}" if skipped else "it has no rows"
            layout = part.shards[0].contents.layout
            raise InputError(f"{part.path} ({layout}) holds no captions: {why}. Check the file.")
        examples_by_part.append(listed if keeps_uncaptioned else examples)
        all_skipped += skipped
    return examples_by_part, all_skipped
