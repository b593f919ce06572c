"""Opens annotation files, each with its format's reader, and reads a file's shards as one."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from tfscst.data.examples import Example, Skipped
from tfscst.data.other_files import is_feature_table
from tfscst.data.readers.base import (
    NEEDED_SPLITS,
    AnnotationFile,
    Contents,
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
_EMPTY = Contents("", Fit.NO)
_REMEDIES = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "Unpack it first."),
    ".arrow": "Save the dataset with `to_parquet`, or pass it to `CaptionEstimator.fit`.",
}


def open_annotations(file: AnnotationFile) -> AnnotationFile:
    """Opens a file that the user has named, or raises `InputError` if it is in no known layout."""
    path = file.path
    if not os.path.exists(path):  # noqa: PTH110  # `Path.exists` raises on an impossible name
        raise InputError(f"{path}: no such file or folder. Check the path.")
    remedy = _REMEDIES.get(path.suffix.lower())
    if remedy:
        raise InputError(f"{path}: {path.suffix} files are not read. {remedy}")
    if is_feature_table(path):
        raise InputError(f"{path} holds features. Give it as --features, and captions as --data.")
    open_file(file)
    if file.contents.fit == Fit.NO:
        raise unknown_layout_error(file)
    return file


def unknown_layout_error(file: AnnotationFile) -> InputError:
    cause = (
        "the file is empty" if file.contents is _EMPTY else "found no captions in a known layout"
    )
    advice = (
        "The formats are delimited text, lines of a name and a caption, JSON, JSON Lines, Parquet, "
        ".xlsx and sidecar files. The simplest is a CSV file whose first line is `image,caption`. "
        f"{HEADER_LIMIT}"
    )
    if file.holds_results:
        advice = 'The simplest results are a list: [{"image_id": 1, "caption": "..."}].'
    return InputError(f"{file.path}: {cause}. {advice}")


def open_file(file: AnnotationFile) -> None:
    """Sets a file's `contents` to the layout that fits it best, with `Fit.NO` if none does."""
    open_binary = BINARY_FORMATS.get(file.path.suffix.lower())
    with file.refusing_deep_nesting():
        if file.path.is_dir():
            file.contents = open_sidecars(file)
        elif open_binary:
            file.contents = open_binary(file)
        else:
            try:
                (text,) = file.read_texts([file.path])
            except UnclearEncoding:
                # The encoding of a stray file, such as a README, does not matter.
                (text,), _ = read_texts([file.path], lenient=True)
                if _open_text(file, text).fit > Fit.NO:
                    raise
            file.contents = _open_text(file, text)


def _open_text(file: AnnotationFile, text: str) -> Contents:
    if not text or text.isspace():
        return _EMPTY
    readers = (open_delimited, open_lines)
    return open_json(file, text) or best_of(reader(file, text) for reader in readers)


class Part:
    """One opened annotation file or its shards, and the split that their names indicate, if any."""

    def __init__(self, files: list[AnnotationFile], split: str | None) -> None:
        self.files = files
        self.split = split
        self.path: Path = files[0].path
        self.fit = max(file.contents.fit for file in files)
        self.is_parquet = self.path.suffix == ".parquet"
        self._already_read: dict[str | None, tuple[list[Example], list[Skipped]]] = {}

    @property
    def notes(self) -> list[str]:
        """What there is to tell the user about the files, once they have been read."""
        notes = [note for file in self.files for note in file.notes]
        if len(self.files) > 1:
            notes.insert(0, f"{len(self.files)} files like {self.path.name} are read as one.")
        return notes

    def read(self, split: str | None) -> tuple[list[Example], list[Skipped]]:
        """Returns the examples, with or without captions, and everything that was left out.

        If `split` is one that training does without, a file that cannot be read is left out. The
        result is kept, since a file may first be compared with its rivals.
        """
        if split not in self._already_read:
            records = chain.from_iterable(file.records() for file in self.files)
            readable = skip_if_unreadable(records, split, self.files[0].name)
            self._already_read[split] = collect(readable, self.files[0])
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
            layout = part.files[0].contents.layout
            raise InputError(f"{part.path} ({layout}) holds no captions: {why}. Check the file.")
        examples_by_part.append(listed if keeps_uncaptioned else examples)
        all_skipped += skipped
    return examples_by_part, all_skipped
