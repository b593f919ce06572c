"""A dataset's annotation files once they are opened, each with its shards and its split."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tfscst.data.examples import Example, Skipped
from tfscst.data.names import shard_of
from tfscst.data.readers import open_file
from tfscst.data.readers.base import (
    LAYOUT_OPTIONS,
    AnnotationFile,
    Contents,
    Fit,
    Record,
    skip_if_unreadable,
)
from tfscst.data.readers.collecting import collect
from tfscst.data.readers.sidecar import open_sidecars
from tfscst.support.errors import InputError

_COUNTED_SHARD = re.compile(r"(?:(?:part|shard|chunk)[-_.]?|(?<!\d)0)(\d+)$", re.IGNORECASE)


class Opened(NamedTuple):
    """An annotation file, or a folder of sidecar files, in the layout that fits it best."""

    file: AnnotationFile
    contents: Contents

    @classmethod
    def of(cls, file: AnnotationFile) -> "Opened":
        with _refusing_depth(file):
            return cls(file, open_sidecars(file) if file.path.is_dir() else open_file(file))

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

    def records(self) -> Iterator[Record | Skipped]:
        """Yields the records, which can be done once."""
        file, contents = self
        if contents.fit <= Fit.NO:
            yield Skipped(file.name, "it has no captions in a known layout")
            return
        if self.unfit_options:
            raise InputError(
                f"{file.path}: data.{self.unfit_options[0]} does not apply to its layout "
                f"({contents.layout}). Leave that setting out."
            )
        with _refusing_depth(file):
            yield from contents.records


class Part(NamedTuple):
    """One annotation file or its shards, and the split that their names indicate, if any."""

    shards: list[Opened]
    split: str | None

    @property
    def file(self) -> AnnotationFile:
        return self.shards[0].file

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def fit(self) -> Fit:
        return max(shard.contents.fit for shard in self.shards)

    @property
    def is_parquet(self) -> bool:
        return self.path.suffix == ".parquet"

    @property
    def missing_shards(self) -> str | None:
        """A message if the shards' names give their number, or have a gap, and some are lacking."""
        matches = (_COUNTED_SHARD.search(file.path.stem) for file, _ in self.shards)
        numbers = [int(match[1]) for match in matches if match] or [0]
        count = shard_of(self.path)[1] or max(numbers) - min(numbers) + 1
        if len(self.shards) >= count:
            return None
        return (
            f"Of the {count} shards like {self.path}, only {len(self.shards)} are there. Download "
            "the others, or rename these as `train-0-of-2` and `train-1-of-2` to use just them."
        )

    @property
    def paths_read(self) -> set[Path]:
        return {path for file, _ in self.shards for path in file.paths_read}

    @property
    def notes(self) -> list[str]:
        """What there is to tell the user about the files, once they have been read."""
        notes = [note for file, _ in self.shards for note in file.notes]
        if len(self.shards) > 1:
            notes.insert(0, f"{len(self.shards)} files like {self.path.name} are read as one.")
        return notes

    def read(self, split: str | None) -> tuple[list[Example], list[Skipped]]:
        """Returns the examples, with or without captions, and everything that was left out.

        If `split` is one that training does without, a file that cannot be read is left out.
        """
        records: Iterable[Record | Skipped] = chain.from_iterable(map(Opened.records, self.shards))
        return collect(skip_if_unreadable(records, split, self.file.name), self.file)


@contextmanager
def _refusing_depth(file: AnnotationFile) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InputError(
            f"{file.path}: a value nests too deeply. Write each caption as a plain text."
        ) from None
