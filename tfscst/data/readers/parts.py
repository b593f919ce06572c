"""Opens annotation files, each with its format's reader, and reads a file's shards as one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tfscst.data.examples import Example, Skipped
from tfscst.data.locating import is_feature_table
from tfscst.data.names import split_of_file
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
_EMPTY_FILE = Contents("", Fit.NO)  # told from other unknown contents by its identity
_REMEDIES = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "Unpack it first."),
    ".arrow": "Save the dataset with `to_parquet`, or pass it to `CaptionEstimator.fit`.",
}


class Part:
    """One annotation file or its shards, opened, and the split that their names indicate."""

    def __init__(self, files: Sequence[AnnotationFile], split: str | None) -> None:
        self.shards = {file: _open(file) for file in files}
        self.split = split
        self.file = files[0]
        self.path = self.file.path
        self.fit = max(contents.fit for contents in self.shards.values())
        self.is_parquet = self.path.suffix.lower() == ".parquet"
        self._already_read: dict[str | None, tuple[list[Example], list[Skipped]]] = {}

    @property
    def layouts(self) -> list[str]:
        """The name of each shard's layout, as it is shown to the user."""
        if self.path.stem.lower() == "metadata" and self.path.suffix:
            return ["Hugging Face imagefolder"]
        return [contents.layout for contents in self.shards.values() if contents.layout]

    @property
    def notes(self) -> list[str]:
        """What there is to tell the user about the files, once they have been read."""
        notes = [note for file in self.shards for note in file.notes]
        if len(self.shards) > 1:
            notes.insert(0, f"{len(self.shards)} files like {self.path.name} are read as one.")
        return notes

    def unfit_options(self, file: AnnotationFile) -> list[str]:
        """Returns the settings that were given, but do not apply to a shard's layout."""
        given = (option for option in LAYOUT_OPTIONS if getattr(file.settings, option))
        return [option for option in given if option not in self.shards[file].options]

    def records(self) -> Entries:
        for file, contents in self.shards.items():
            unfit = self.unfit_options(file)
            if contents.fit == Fit.NO:
                yield Skipped(file.name, "it has no captions in a known layout")
            elif unfit:
                raise InputError(
                    f"{file.path}: data.{unfit[0]} does not apply to its layout "
                    f"({contents.layout}). Leave that setting out."
                )
            else:
                with _refusing_deep_nesting(file):
                    yield from contents.read()

    def read(self, split: str | None) -> tuple[list[Example], list[Skipped]]:
        """Returns the examples, with or without captions, and everything that was left out.

        If `split` is one that training does without, a file that cannot be read is left out. The
        result is kept, since a file may first be compared with its rivals.
        """
        if split not in self._already_read:
            readable = skip_if_unreadable(self.records(), split, self.file.name)
            self._already_read[split] = collect(readable, self.file)
        return self._already_read[split]


def open_annotations(file: AnnotationFile) -> Part:
    """Opens a file that the user has named, or raises `InputError` if it is in no known layout."""
    path = file.path
    if not os.path.exists(path):  # noqa: PTH110  # `Path.exists` raises on an impossible name
        raise InputError(f"{path}: no such file or folder. Check the path.")
    remedy = _REMEDIES.get(path.suffix.lower())
    if remedy:
        raise InputError(f"{path}: {path.suffix} files are not read. {remedy}")
    if is_feature_table(path):
        raise InputError(f"{path} holds features. Give it as --features, and captions as --data.")
    part = Part([file], split_of_file(path, file.rules))
    if part.fit == Fit.NO:
        cause = "the file is empty" if part.shards[file] is _EMPTY_FILE else NO_CAPTIONS
        raise InputError(f"{path}: {cause}. {_RESULTS_ADVICE if file.holds_results else ADVICE}")
    return part


def _open(file: AnnotationFile) -> Contents:
    """Opens a file in the layout that fits it best, with `Fit.NO` if none does."""
    if file.path.is_dir():
        return open_sidecars(file)
    open_binary = BINARY_FORMATS.get(file.path.suffix.lower())
    with _refusing_deep_nesting(file):
        if open_binary:
            return open_binary(file)
        try:
            (text,) = file.read_texts([file.path])
        except UnclearEncoding:
            # The encoding of a stray file, such as a README, does not matter.
            (text,), _ = read_texts([file.path], lenient=True)
            if _open_text(file, text).fit > Fit.NO:
                raise
        return _open_text(file, text)


@contextmanager
def _refusing_deep_nesting(file: AnnotationFile) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        problem = f"{file.path}: a value nests too deeply"
        raise InputError(f"{problem}. Write each caption as a plain text.") from None


def _open_text(file: AnnotationFile, text: str) -> Contents:
    if not text or text.isspace():
        return _EMPTY_FILE
    readers = (open_delimited, open_lines)
    return open_json(file, text) or best_of(reader(file, text) for reader in readers)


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
            layout = part.shards[part.file].layout
            raise InputError(f"{part.path} ({layout}) holds no captions: {why}. Check the file.")
        examples_by_part.append(listed if keeps_uncaptioned else examples)
        all_skipped += skipped
    return examples_by_part, all_skipped
