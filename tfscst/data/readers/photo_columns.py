"""Chooses the column that names a table's photos: the one that finds the most distinct photos."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tfscst.data.examples import MOST_LOST
from tfscst.data.folders import Folder
from tfscst.data.locating import locate_photos, photo_roots
from tfscst.data.names import URL, loose_name, photo_path, split_of_file
from tfscst.data.readers import column_names
from tfscst.data.readers.base import AnnotationFile, Record, Unusable, as_text
from tfscst.data.readers.cells import holds_a_photo, names_a_photo, photo_in, photos_listed
from tfscst.data.readers.collecting import LONGEST_NAME, new_example
from tfscst.data.readers.column_names import columns_matching
from tfscst.data.readers.rows import ROWS_SAMPLED, Table, cell_at
from tfscst.support.errors import InputError

_MOST_TRIED = 8
_LONGEST_CODE = 255


class PhotoColumn(NamedTuple):
    """A column of photos' names, and perhaps one of their folders."""

    name: int
    folder: int | None = None


class _Finds(NamedTuple):
    """What one column finds."""

    column: PhotoColumn
    files: list[Path | None]
    """Each row's file."""
    num_photos: int
    num_names: int

    def differs_from(self, other: "_Finds") -> list[bool]:
        """Returns whether the files differ, for each row in which both columns find one."""
        pairs = zip(self.files, other.files, strict=True)
        return [mine != theirs for mine, theirs in pairs if mine and theirs]

    def has_other_pictures(self, other: "_Finds") -> bool:
        """Returns whether the files differ in every such row, as photos and their copies do."""
        differences = self.differs_from(other)
        return bool(differences) and all(differences)


class _Search(NamedTuple):
    """Looks up the photos that a table's columns name."""

    file: AnnotationFile
    table: Table
    split: int | None
    roots: list[Folder]

    def finds(self, column: PhotoColumn, rows: int | None = None) -> _Finds:
        """Finds the file of each row's first photo, in the table's first `rows` or in all."""
        settings, keys = self.file.settings, []
        for cells in self.table.filled_rows(rows):
            photo = photo_in(photos_listed(cells[column.name])[0])
            name = "" if isinstance(photo, Unusable) else photo[0]
            name = in_folder(cell_at(cells, column.folder), name)
            keys.append((name, as_text(cell_at(cells, self.split))))
        examples = {
            (name, split): new_example(Record("", name, (), split), settings.rules)
            for name, split in dict.fromkeys(keys)
            if 0 < len(name) <= LONGEST_NAME
        }
        found = {}
        with suppress(InputError):  # the names fit several folders
            locate_photos([*examples.values()], self.roots, split_of_file(self.file.path), settings)
            found = {key: example.photo for key, example in examples.items() if not example.lost}
        return _Finds(column, list(map(found.get, keys)), len(set(found.values())), len(examples))

    def finds_any(self, column: PhotoColumn) -> bool:
        return self.finds(column, ROWS_SAMPLED).num_photos > 0


def photo_columns(
    file: AnnotationFile, table: Table, sample: Sequence[Any], split: int | None
) -> list[PhotoColumn]:
    """Returns the columns that may name the photo. Exactly one means that the choice is clear."""
    names = table.names
    if not file.weighs_evidence or any(map(holds_a_photo, sample)):
        return list(map(PhotoColumn, _suggested(names, sample)))
    search = _Search(file, table, split, photo_roots(file.settings.images, file.path))
    sample = [photos_listed(cell)[0] for cell in sample]
    suggested = _suggested(names, sample)[:_MOST_TRIED]
    taken = {*suggested, split, *columns_matching(names, column_names.OTHER_PICTURE)}
    others = [index for index in range(len(names)) if index not in taken]
    files = [index for index in others if names_a_photo(sample[index])][:_MOST_TRIED]
    codes = [index for index in others if _is_code(names[index], sample[index])]

    # The suggested names are as likely with their folders, from whichever column.
    likely = list(map(PhotoColumn, suggested))
    if len(suggested) == 1:
        (name,) = suggested
        likely += [PhotoColumn(at) for at in files if _adds_folders(sample[at], sample[name])]
        likely += [PhotoColumn(name, at) for at in _folders(codes, sample, search.roots)]
    columns = list(dict.fromkeys([*likely, *map(PhotoColumn, files)]))
    ids = []
    if codes and not any(map(search.finds_any, columns)):
        named = _matching(names, column_names.PHOTO + column_names.ID)
        tried = sorted(codes, key=lambda index: index not in named)[:_MOST_TRIED]
        ids = list(filter(search.finds_any, map(PhotoColumn, tried)))
    if len(columns) <= 1 and not ids:
        return columns

    finds = list(map(search.finds, columns))
    # Row numbers and sizes may be numbered photos' names by chance, so ids must find them all.
    wanted = max((each.num_names for each in finds), default=2)
    for each in map(search.finds, ids):
        if each.num_photos >= (1 - MOST_LOST) * max(wanted, each.num_names):
            finds.append(each)
    if any(each.num_photos for each in finds):
        return _finding_most(finds, likely)
    if len(suggested) != 1:
        return likely
    # Without the photos, as in scoring, folders still tell namesakes apart.
    return [max(finds[: len(likely)], key=lambda each: each.num_names).column]


def in_folder(folder: Any, name: str) -> str:
    """Joins the cells of a photo's folder, which may be blank, and of its name."""
    return f"{as_text(folder)}/{name}" if name and as_text(folder) else name


def _suggested(names: Sequence[str], sample: Sequence[Any]) -> list[int]:
    """Returns the columns that their names, or else their first values, suggest."""
    by_name = _matching(names, column_names.PHOTO)
    embedded = [index for index, cell in enumerate(sample) if holds_a_photo(cell)]
    if embedded:
        return [index for index in by_name if index in embedded][:1] or embedded
    by_value = [index for index, cell in enumerate(sample) if names_a_photo(cell)]
    # An `image` column may hold numbers beside a `path`; a `url` beside either is an extra.
    local = [index for index in _matching(names, column_names.FILE) if index in by_value]
    return (local or by_name)[:1] or by_value or _matching(names, (*column_names.ID, "1"))[:1]


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """Returns the columns that match any of `patterns`, in the order of those."""
    return [index for pattern in patterns for index in columns_matching(names, [pattern])]


def _finding_most(finds: list[_Finds], likely: list[PhotoColumn]) -> list[PhotoColumn]:
    """Returns the first column that finds the most photos, and any that leave it in doubt.

    Those find as many with another file for some row, or have another file for every row.
    """
    for usual in [each for each in finds if each.column in likely]:
        # Other pictures of the same things must not win because a few photos are missing.
        enough = (usual.num_photos + 1) / (1 - MOST_LOST)
        finds = [
            each
            for each in finds
            if each.column in likely
            or each.num_photos > enough
            or not each.has_other_pictures(usual)
        ]
    best = max(finds, key=lambda each: each.num_photos)
    doubts = [
        each
        for each in finds
        if each.has_other_pictures(best)
        or (each.num_photos == best.num_photos and any(each.differs_from(best)))
    ]
    return [each.column for each in (best, *doubts)]


def _is_code(name: str, cell: Any) -> bool:
    """Returns whether a column may hold ids or folders: short values that are no sentences."""
    text = as_text(cell) if isinstance(cell, str | int | float) else ""
    is_short = 0 < len(text) <= _LONGEST_CODE and ("/" in text or text.count(" ") < 2)
    return is_short and not names_a_photo(text) and not column_names.is_caption_name(name)


def _adds_folders(path: str, name: Any) -> bool:
    """Returns whether `path` is `name` with folders before it, and perhaps with an extension."""
    ending = rf"[/\\]{re.escape(as_text(name)[:LONGEST_NAME])}(\.\w+)?$"
    return not URL.match(path) and bool(re.search(ending, path))


def _folders(codes: list[int], sample: Sequence[Any], roots: list[Folder]) -> list[int]:
    """Returns the columns whose first value is the name of a folder near the photos."""
    if not codes:
        return []
    known = {".", *(loose_name(folder.path.name) for root in roots for folder in root.walk())}
    names = {index: photo_path(as_text(sample[index])).name or "." for index in codes}
    return [index for index in codes if loose_name(names[index]) in known][:_MOST_TRIED]
