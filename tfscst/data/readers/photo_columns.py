"""Chooses among the columns that may name a table's photos, by the photos that each one finds."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tfscst.data.examples import MOST_LOST, Example
from tfscst.data.folders import Folder
from tfscst.data.locating import locate_photos, photo_roots
from tfscst.data.names import URL, bare_name, loose_name, photo_path, split_name, split_of_file
from tfscst.data.readers.base import AnnotationFile, Unusable, as_text
from tfscst.data.readers.cells import photo_in, photos_listed
from tfscst.data.readers.collecting import LONGEST_NAME
from tfscst.support.errors import InputError

_MOST_TRIED = 8

Rows = Callable[[], Iterable[Sequence[Any]]]
"""Yields a table's rows anew, each with a cell for every column."""
_Written = tuple[str, str]
"""The path that a row gives for its first photo, and the row's split."""


class PhotoColumn(NamedTuple):
    """A column of photos' names, and perhaps one of their folders."""

    name: int
    folder: int | None = None


class PhotoSearch:
    """Looks up the photos that a table's columns name."""

    def __init__(self, file: AnnotationFile, rows: Rows, split: int | None) -> None:
        self._file, self._rows, self._split = file, rows, split
        self._roots = photo_roots(file.settings.images, file.path)

    def best(
        self, preferred: list[int], rivals: list[int], codes: list[int], sample: Sequence[Any]
    ) -> list[PhotoColumn]:
        """Returns the column that finds the most photos, or those between which that is unclear.

        Args:
            preferred: What the columns' names suggest, which stands unless another does better.
            rivals: The other columns of files or URLs.
            codes: Columns of short values, which may be ids or folders.
        """
        columns = [PhotoColumn(index) for index in (*preferred, *rivals)][:_MOST_TRIED]
        if len(preferred) == 1:
            columns += [PhotoColumn(preferred[0], index) for index in self._folders(codes, sample)]
        if len(columns) == 1 and (not codes or self._finds_first(columns[0])):
            return columns
        finds = self._finds(columns)
        left = _contest(finds, len(preferred)) if finds else []
        if not any(each.photos for each in left):
            # Row numbers and sizes may be numbered photos' names by chance, so ids must find all.
            wanted = max((each.distinct for each in left), default=2)
            by_id = self._finds([PhotoColumn(index) for index in codes[:_MOST_TRIED]])
            whole = [each for each in by_id if _is_about(each.count, max(wanted, each.distinct))]
            left = _contest(whole, len(whole)) if whole else left
        return [each.column for each in left]

    def _written(self, column: PhotoColumn, cells: Sequence[Any]) -> _Written:
        found = photo_in(photos_listed(cells[column.name])[0])
        name = "" if isinstance(found, Unusable) or len(found[0]) > LONGEST_NAME else found[0]
        split = "" if self._split is None else as_text(cells[self._split])
        return in_folder(None if column.folder is None else cells[column.folder], name), split

    def locate(self, written: Iterable[_Written]) -> dict[_Written, Path]:
        """Returns the file of each path and split that has one."""
        examples = {
            (name, split): Example(
                name,
                photo_path(name),
                where="",
                split=split_name(split, self._file.settings.rules) or None,
                url=name if URL.match(name) else None,
            )
            for name, split in written
            if name
        }
        split = split_of_file(self._file.path, self._file.settings.rules)
        try:
            locate_photos(list(examples.values()), self._roots, split, self._file.settings)
        except InputError:  # the names fit several folders
            return {}
        return {key: example.photo for key, example in examples.items() if not example.lost}

    def _finds(self, columns: list[PhotoColumn]) -> list["_Finds"]:
        written: list[list[_Written]] = [[] for _ in columns]
        for cells in self._rows() if columns else ():
            for column, rows in zip(columns, written, strict=True):
                rows.append(self._written(column, cells))
        return [_Finds(self, column, rows) for column, rows in zip(columns, written, strict=True)]

    def _finds_first(self, column: PhotoColumn) -> bool:
        return bool(self.locate([self._written(column, next(iter(self._rows())))]))

    def _folders(self, codes: list[int], sample: Sequence[Any]) -> list[int]:
        """Returns the columns whose first value is the name of a folder near the photos."""
        folders: Iterable[Folder] = (folder for root in self._roots for folder in root.walk())
        known = {".", *(loose_name(folder.path.name) for folder in folders)} if codes else set()
        names = ((index, photo_path(as_text(sample[index])).name or ".") for index in codes)
        return [index for index, name in names if loose_name(name) in known][:_MOST_TRIED]


def in_folder(folder: Any, name: str) -> str:
    """Joins the cells of a photo's folder, which may be blank, and of its name."""
    return f"{as_text(folder)}/{name}" if name and as_text(folder) else name


class _Finds:
    """What one column names in each row, and the files that are found for it."""

    def __init__(self, search: PhotoSearch, column: PhotoColumn, rows: list[_Written]) -> None:
        self._search, self.column, self.rows = search, column, rows
        self.distinct = len({row for row in self.rows if row[0]})

    @cached_property
    def photos(self) -> dict[_Written, Path]:
        return self._search.locate(dict.fromkeys(self.rows))

    @cached_property
    def count(self) -> int:
        return len(set(self.photos.values()))

    def differs_from(self, other: "_Finds") -> bool:
        """Returns whether the two find different files for one row."""
        files = zip(map(self.photos.get, self.rows), map(other.photos.get, other.rows), strict=True)
        return any(mine and theirs and mine != theirs for mine, theirs in files)

    def adds_folders_to(self, other: "_Finds") -> bool:
        """Returns whether this has the other's file names, each in one of several folders."""
        folders = set()
        for (mine, _), (theirs, _) in zip(self.rows, other.rows, strict=True):
            if mine and theirs:
                path, end = photo_path(mine), photo_path(theirs)
                is_longer = len(path.parts) > len(end.parts) and not URL.match(mine)
                if not is_longer or bare_name(path.name) != bare_name(end.name):
                    return False
                folders.add(path.parts[:-1])
        return len(folders) > 1


def _contest(finds: list[_Finds], equals: int) -> list[_Finds]:
    """Returns the winner, and any that are as likely. The first `equals` have equal claims."""
    best = finds[0]
    unclear: list[_Finds] = []
    for place, rival in enumerate(finds[1:], start=1):
        is_fuller = rival.adds_folders_to(best)
        is_equal = is_fuller or place < equals
        if not is_equal and rival.distinct <= best.count:
            continue  # it cannot find more, so its photos need not be looked up
        tells_apart = is_fuller and rival.distinct > best.distinct and rival.count >= best.count
        if tells_apart or rival.count > 2 * best.count:
            best, unclear = rival, []
        elif rival.count > best.count and not rival.differs_from(best):
            best = rival
        elif not (best.count or rival.count):
            unclear += [rival] if place < equals else []
        elif rival.differs_from(best):
            # A column of thumbnails or masks must not win because a few photos are missing.
            is_more = not _is_about(best.count + 1, rival.count)
            unclear += [rival] if is_more or (is_equal and 2 * rival.count >= best.count) else []
    return [best, *unclear]


def _is_about(count: int, wanted: int) -> bool:
    return count >= (1 - MOST_LOST) * wanted
