"""Decides which columns of a table, or keys of records, hold photos, captions and splits."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tfscst.config.settings import DataSettings
from tfscst.data.examples import MOST_LOST
from tfscst.data.locating import PhotoFinder
from tfscst.data.names import URL, loose_name, photo_path, split_of_file, standard_split
from tfscst.data.readers import tables
from tfscst.data.readers.base import (
    LONGEST_NAME,
    AnnotationFile,
    Record,
    Unusable,
    as_text,
    new_example,
)
from tfscst.data.readers.cells import (
    captions_in,
    holds_a_photo,
    is_filled,
    is_sentence,
    names_a_photo,
    parsed,
    photo_in,
    photos_listed,
)
from tfscst.data.readers.tables import Columns, Table, cell_at, columns_matching, is_caption_name
from tfscst.support.errors import InputError, short_list, suggest
from tfscst.text.treebank import tokenize

_MOST_PHOTO_COLUMNS_TRIED = 8
_MOST_SERIES_TRIED = 20
# Patterns of names, as in `tables`.
_SPLIT_LIKE = r".*split.*|(data|sub)?set|partition|phase|fold|\d+"
_OTHER_PICTURE = r".*(mask|thumb|depth|segment|condition|attention).*"
_REFERENCE = r"(ref|gt|gold|ground|true|target|label).*"
_PREDICTION = (
    "(model|caption|text)?"
    "(pred(icted|iction)?|gen(erated|eration)?|hyp(othes[ie]s)?|candidate|output|response)s?"
    "(caption|text|sentence)?s?|model(caption|answer)"
)


class _PhotoColumn(NamedTuple):
    """The index of a column of photos' names, and perhaps of one of their folders."""

    at: int
    folder_at: int | None = None


class _Found(NamedTuple):
    """The photos that one column finds."""

    column: _PhotoColumn
    file_of_row: list[Path | None]
    num_photos: int
    num_names: int

    def differences(self, other: "_Found") -> list[bool]:
        """Returns whether the files differ, for each row in which both columns find one."""
        pairs = zip(self.file_of_row, other.file_of_row, strict=True)
        return [mine != theirs for mine, theirs in pairs if mine and theirs]

    def has_other_pictures(self, other: "_Found") -> bool:
        """Returns whether the files differ in every such row, as photos and their masks do."""
        return set(self.differences(other)) == {True}


class ColumnChooser:
    """Gives a table's columns their roles.

    The settings decide first. Otherwise the columns' names suggest a choice, which stands unless
    the rows speak against it.
    """

    def __init__(self, file: AnnotationFile, table: Table) -> None:
        self.file = file
        self.table = table
        self.names = table.names
        self.settings = _settings_for_results(self.names) if file.holds_results else file.settings
        self.sample = _sample(file, table)
        self.finder = PhotoFinder(file.settings, file.path)
        self.split = _first(self._split_columns())

    def choose(self, own_caption: int | None) -> Columns:
        """Returns the roles, or raises `InputError` if they are not clear.

        Args:
            own_caption: The column `caption`, if tfscst wrote the table.
        """
        group = self._given("group_by", self.settings.group_by)
        captions = []
        for name in tables.wanted_captions(self.settings):
            captions += self._given("caption_column", name)
        given = self._given("image_column", self.settings.image_column)
        photos = list(map(_PhotoColumn, given)) or self._photo_columns()
        if len(photos) != 1:
            raise self._unclear("image_column", "the photos' names", [each.at for each in photos])
        (photo,) = photos
        if not captions and own_caption is not None:
            captions = [own_caption]
        elif not captions:
            series = self._caption_series(taken={*photo, self.split, *group})
            captions = list(chain.from_iterable(series))
            if len(series) != 1:
                raise self._unclear("caption_column", "the captions", captions)
        ids = columns_matching(self.names, tables.IMAGE_ID_NAME)
        return Columns(
            photo=photo.at,
            folder=photo.folder_at,
            captions=captions,
            split=self.split,
            group=_first(group),
            image_id=_first(index for index in ids if index != photo.at),
            file_name=_first(at for at, cell in enumerate(self.sample) if names_a_photo(cell)),
        )

    def _given(self, option: str, name: str | None) -> list[int]:
        """Returns the columns that the setting `option` names, or none if it is not set."""
        indices = tables.columns_named(self.names, name)
        if name and not indices:
            choices = suggest(name, filter(None, self.names))
            raise self._error(f" has no column '{name}' for data.{option}. {choices}")
        return indices

    def _unclear(self, option: str, what: str, candidates: Sequence[int]) -> InputError:
        offered = [self.names[index] for index in candidates] or self.names
        listed = short_list((f"{name!r:.40}" for name in offered if name), shown=12)
        message = f"Choose from {listed} with --set data.{option}=NAME."
        if self.file.holds_results:
            message = f"Of {listed}, name one 'image_id' and one 'caption'."
        for index in candidates[:3]:
            message += f" {self.names[index]!r:.40} holds {self.sample[index]!r:.80}."
        return self._error(f": it is not clear which column holds {what}. {message}")

    def _error(self, problem: str) -> InputError:
        message = f"{self.file.path}{self.table.place}{problem} {self.table.caveat}"
        return InputError(message.strip())

    def _split_columns(self) -> list[int]:
        named = self._given("split_column", self.settings.split_column)
        named = named or columns_matching(self.names, "split")
        perhaps = columns_matching(self.names, _SPLIT_LIKE)
        rules = self.file.rules
        return named or [at for at in perhaps if standard_split(str(self.sample[at]), rules)]

    def _caption_series(self, taken: set[int | None]) -> list[list[int]]:
        """Returns the series that may hold the captions. Exactly one means that it is clear.

        A series is one column, or numbered ones such as `caption_1` and `caption_2`.
        """
        names = self.names
        if self.file.holds_results:
            taken.update(columns_matching(names, _REFERENCE))
        if self.file.weighs_references:  # Label Studio keeps the photos under `captioning`
            for index, cells in enumerate(zip(*self.table.first_rows, strict=True)):
                if all(names_a_photo(cell) and " " not in cell for cell in cells):
                    taken.add(index)
        free = [index for index, name in enumerate(names) if name and index not in taken]
        if self.file.rules.weighs_contents:
            likeliest = tables.likeliest_captions(names, free)
        else:
            likeliest = [at for at in columns_matching(names, *tables.CAPTION_NAMES) if at in free]
        if not likeliest and len(free) == 1 and is_sentence(str(self.sample[free[0]])):
            return [free]
        named = _in_series(names, likeliest)
        is_clear = len(named) == 1 and _varied(named, self.table.first_rows)
        if is_clear or not self.file.weighs_references:
            return named
        # The names suggest none, several or a stamp, so all columns of sentences are compared.
        worded = [index for index in free if _holds_sentences(names[index], self.sample[index])]
        series = _in_series(names, dict.fromkeys(likeliest + worded))
        varied = _varied(series[:_MOST_SERIES_TRIED], self.table.filled_rows())
        likeliest = tables.likeliest_captions(names, list(chain.from_iterable(varied)))
        return _in_series(names, likeliest) or named + varied

    def _photo_columns(self) -> list[_PhotoColumn]:
        """Returns the columns that may name the photo. Exactly one means that it is clear."""
        if not self.file.weighs_references or any(map(holds_a_photo, self.sample)):
            return list(map(_PhotoColumn, _suggested_photos(self.names, self.sample)))
        sample = [photos_listed(cell)[0] for cell in self.sample]
        suggested = _suggested_photos(self.names, sample)[:_MOST_PHOTO_COLUMNS_TRIED]
        taken = {*suggested, self.split, *columns_matching(self.names, _OTHER_PICTURE)}
        free = [index for index in range(len(self.names)) if index not in taken]
        files = [at for at in free if names_a_photo(sample[at])][:_MOST_PHOTO_COLUMNS_TRIED]
        short = [at for at in free if _is_id_or_folder(self.names[at], sample[at])]

        # The suggested names are as likely with their folders, from whichever column.
        likely = list(map(_PhotoColumn, suggested))
        if len(suggested) == 1:
            (main,) = suggested
            likely += [_PhotoColumn(at) for at in files if _adds_folders(sample[at], sample[main])]
            likely += [_PhotoColumn(main, at) for at in self._folder_columns(short, sample)]
        columns = list(dict.fromkeys([*likely, *map(_PhotoColumn, files)]))
        ids = []
        if short and not any(map(self._finds_any, columns)):
            named = _all_matching(self.names, *tables.PHOTO_NAMES, *tables.ID_NAMES)
            tried = sorted(short, key=lambda index: index not in named)[:_MOST_PHOTO_COLUMNS_TRIED]
            ids = list(filter(self._finds_any, map(_PhotoColumn, tried)))
        if len(columns) <= 1 and not ids:
            return columns

        found = [self._find(column, self.table.filled_rows()) for column in columns]
        # Row numbers and sizes may be numbered photos' names by chance, so ids must find them all.
        num_wanted = max((each.num_names for each in found), default=2)
        for column in ids:
            by_id = self._find(column, self.table.filled_rows())
            if by_id.num_photos >= (1 - MOST_LOST) * max(num_wanted, by_id.num_names):
                found.append(by_id)
        if any(each.num_photos for each in found):
            return _finding_most(found, likely)
        if len(suggested) != 1:
            return likely
        # Without the photos, as in scoring, folders still tell namesakes apart.
        return [max(found[: len(likely)], key=lambda each: each.num_names).column]

    def _folder_columns(self, among: list[int], sample: Sequence[Any]) -> list[int]:
        """Returns the columns whose first value is the name of a folder near the photos."""
        if not among:
            return []
        known = {loose_name(each.path.name) for root in self.finder.roots for each in root.walk()}
        known.add("")  # the name of `.`
        names = {index: photo_path(as_text(sample[index])).name for index in among}
        return [at for at in among if loose_name(names[at]) in known][:_MOST_PHOTO_COLUMNS_TRIED]

    def _finds_any(self, column: _PhotoColumn) -> bool:
        return self._find(column, self.table.first_rows).num_photos > 0

    def _find(self, column: _PhotoColumn, rows: Iterable[Sequence[Any]]) -> _Found:
        """Looks up the file of each row's first photo."""
        records = []
        for cells in rows:
            photo = photo_in(photos_listed(cells[column.at])[0])
            name = "" if isinstance(photo, Unusable) else photo[0]
            name = in_folder(cell_at(cells, column.folder_at), name)
            records.append(Record("", name, split=as_text(cell_at(cells, self.split))))
        examples = {
            record: new_example(record, self.file.rules)
            for record in dict.fromkeys(records)
            if 0 < len(str(record.photo)) <= LONGEST_NAME
        }
        files = {}
        with suppress(InputError):  # the names fit several folders
            self.finder.locate(list(examples.values()), split_of_file(self.file.path))
            files = {record: each.photo for record, each in examples.items() if not each.lost}
        return _Found(
            column,
            file_of_row=[files.get(record) for record in records],
            num_photos=len(set(files.values())),
            num_names=len(examples),
        )


def in_folder(folder: Any, name: str) -> str:
    """Joins the cells of a photo's folder, which may be blank, and of its name."""
    return f"{as_text(folder)}/{name}" if name and as_text(folder) else name


def _sample(file: AnnotationFile, table: Table) -> Sequence[Any]:
    """Returns a value for each column: its first that is not blank, or else one whole row's."""
    rows = table.first_rows or [[None] * len(table.names)]
    if not file.rules.weighs_contents:
        return max(rows, key=lambda cells: any(map(holds_a_photo, cells)))
    return [next(filter(is_filled, cells), None) for cells in zip(*rows, strict=True)]


def _settings_for_results(names: Sequence[str]) -> DataSettings:
    """Chooses COCO's `image_id` and `caption`, or else a prediction rather than a caption."""
    ids = [names[index] for index in columns_matching(names, "imageid")]
    predictions = [names[index] for index in columns_matching(names, _PREDICTION)]
    captions = ["caption"] if {"image_id", "caption"} <= set(names) else predictions
    return DataSettings(image_column=ids[0] if ids else None, caption_column=captions or None)


def _in_series(names: Sequence[str], indices: Iterable[int]) -> list[list[int]]:
    """Groups the columns whose names differ only in a number, as `caption_1` and `caption_2` do."""
    by_stem = defaultdict(list)
    for index in indices:
        name = tables.normalized(names[index])
        stem = name if name.isdigit() else re.sub(r"s?\d*$", "", name)
        by_stem[stem].append(index)
    return list(by_stem.values())


def _varied(series: list[list[int]], rows: Iterable[Sequence[Any]]) -> list[list[int]]:
    """Leaves out each series that repeats another, or says the same of every photo, as a stamp."""
    all_hashes: list[list[int | None]] = [[] for _ in series]  # since the table may be large
    for cells in rows:
        for columns, hashes in zip(series, all_hashes, strict=True):
            texts = [cells[index] for index in columns]
            hashes.append(hash(str(texts)) if any(map(is_filled, texts)) else None)
    varied = []
    for place, hashes in enumerate(all_hashes):
        if len(set(hashes) - {None}) > 1 and hashes not in all_hashes[:place]:
            varied.append(series[place])
    return varied


def _holds_sentences(name: str, cell: Any) -> bool:
    """Tells sentences from labels and people's names. An unusual name takes three words."""
    text = next(iter(captions_in(parsed(cell))), None)
    if not isinstance(text, str) or names_a_photo(text) or not is_sentence(text):
        return False
    words = [word for word in tokenize(text[:100]) if word[0].isalpha()]
    return len(words) >= (2 if is_caption_name(name) else 3)


def _suggested_photos(names: Sequence[str], sample: Sequence[Any]) -> list[int]:
    """Returns the photo columns that their names, or else their first values, suggest."""
    by_name = _all_matching(names, *tables.PHOTO_NAMES)
    embedded = [index for index, cell in enumerate(sample) if holds_a_photo(cell)]
    if embedded:
        return [index for index in by_name if index in embedded][:1] or embedded
    by_value = [index for index, cell in enumerate(sample) if names_a_photo(cell)]
    # An `image` column may hold numbers beside a `path`, and a `url` beside either is an extra.
    local = [index for index in _all_matching(names, *tables.FILE_NAMES) if index in by_value]
    return local[:1] or by_name[:1] or by_value or _all_matching(names, *tables.ID_NAMES, "1")[:1]


def _finding_most(found: list[_Found], likely: list[_PhotoColumn]) -> list[_PhotoColumn]:
    """Returns the first column that finds the most photos, and any that leave it in doubt.

    Those find as many with another file for some row, or have another file for every row.
    """
    for usual in [each for each in found if each.column in likely]:
        # Other pictures of the same things must not win because a few photos are missing.
        clearly_more = (usual.num_photos + 1) / (1 - MOST_LOST)
        found = [
            each
            for each in found
            if each.column in likely
            or each.num_photos > clearly_more
            or not each.has_other_pictures(usual)
        ]
    best = max(found, key=lambda each: each.num_photos)
    columns = [best.column]
    for other in found:
        is_tied = other.num_photos == best.num_photos and any(other.differences(best))
        if is_tied or other.has_other_pictures(best):
            columns.append(other.column)
    return columns


def _is_id_or_folder(name: str, cell: Any) -> bool:
    """Returns whether a column may hold ids or folders: short values that are no sentences."""
    text = as_text(cell) if isinstance(cell, str | int | float) else ""
    is_short = 0 < len(text) <= 255 and ("/" in text or text.count(" ") < 2)
    return is_short and not names_a_photo(text) and not is_caption_name(name)


def _adds_folders(path: str, name: Any) -> bool:
    """Returns whether `path` is `name` with folders before it, and perhaps with an extension."""
    ending = rf"[/\\]{re.escape(as_text(name)[:LONGEST_NAME])}(\.\w+)?$"
    return not URL.match(path) and bool(re.search(ending, path))


def _all_matching(names: Sequence[str], *patterns: str) -> list[int]:
    """Returns the columns that match any of `patterns`, in the order of those."""
    return [index for pattern in patterns for index in columns_matching(names, pattern)]


def _first(indices: Iterable[int]) -> int | None:
    return next(iter(indices), None)
