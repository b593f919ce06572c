"""Turns rows with named columns into records, whichever format they come from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from tfscst.data.embedded import store_photo
from tfscst.data.examples import ImageId, Skipped
from tfscst.data.names import photo_path, split_name, split_of_file
from tfscst.data.readers.base import AnnotationFile, Record, Unusable, as_id, as_text
from tfscst.data.readers.cells import (
    are_token_lists,
    captions_in,
    holds_a_photo,
    parsed,
    photo_in,
    photos_listed,
)
from tfscst.data.readers.columns import (
    ROWS_SAMPLED,
    Columns,
    choose_columns,
    is_caption_name,
    is_filled,
)
from tfscst.data.readers.corrections import Corrections
from tfscst.data.readers.nested import Keys, is_nested, keys_in, value_at
from tfscst.data.readers.photo_columns import in_folder
from tfscst.support.errors import some
from tfscst.support.tables import unguarded

_SPREADSHEETS = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
_LISTS_NOTE = "Where a row lists several photos, each of them has its captions."
_MOST_NESTED_COLUMNS = 1_000
_ROWS_JUDGED = 200  # this many rows decide whether lists hold captions or words

Row = tuple[str, Sequence[Any] | Unusable]
"""A row's place in the file, and its cells."""


class Table(NamedTuple):
    """Rows with named columns."""

    names: Sequence[str]
    rows: Callable[[Columns | None], Iterable[Row]]
    """Yields the rows. Given the columns that matter, it may repair those, or leave out others."""
    place: str = ""
    """The table's place in its file, such as `, sheet 'Birds'`, for messages."""
    caveat: str = ""
    """A sentence on a limit that may be why the columns were not recognized."""

    def filled_rows(self) -> Iterator[Sequence[Any]]:
        """Yields the rows that can be read and are not empty, with a cell for each column."""
        width = len(self.names)
        for _, cells in self.rows(None):
            if not isinstance(cells, Unusable) and any(map(is_filled, cells)):
                yield _of_width(cells, width)


def table_records(
    file: AnnotationFile, table: Table, columns: Columns | None = None
) -> Iterator[Record | Skipped]:
    """Yields a table's records. Unless `columns` is given, it chooses them and says which."""
    if columns is None:
        table, columns = _with_columns(file, table)
        file.notes += _describe(file, table.names, columns)
    records = _with_cells(file, table, columns)
    head = list(islice(records, _ROWS_JUDGED))
    cells = (cell for record in head if isinstance(record, Record) for cell in record.captions)
    if as_tokens := are_token_lists(cells):
        file.notes.append("The lists hold single words, so each list is read as one caption.")
    blanks = 0
    for record in chain(head, records):
        if isinstance(record, Record):
            captions = [text for cell in record.captions for text in captions_in(cell, as_tokens)]
            filled: list[str | Unusable | None] = [caption for caption in captions if caption]
            blanks += len(captions) - len(filled) if filled else 0
            record = Record(record.where, record.photo, filled or captions[:1] or [""], *record[3:])
        yield record
    if blanks:
        file.notes.append(f"{file.name}: blank captions beside others, passed over: {blanks:,}.")


def _with_columns(file: AnnotationFile, table: Table) -> tuple[Table, Columns]:
    """Returns the table as it is to be read, and its columns' roles."""
    if file.settings.rules > 1:
        is_spreadsheet = file.path.suffix.lower() in _SPREADSHEETS
        table = _without_guards(table) if is_spreadsheet else table
        corrections = Corrections(file, table.names, table.rows)
        if corrections.apply:
            table = Table(corrections.names, corrections.rows, *table[2:])
        else:
            table = _flattened(file, table)
    return table, choose_columns(table.names, table.filled_rows, file, table.place, table.caveat)


def _describe(file: AnnotationFile, names: Sequence[str], columns: Columns) -> list[str]:
    captions = some((repr(names[index]) for index in columns.captions), shown=12)
    captions += "" if columns.split is None else f"; splits in {names[columns.split]!r}"
    if file.holds_results and captions == "'caption'":
        return []
    folder = "" if columns.folder is None else f", their folders in {names[columns.folder]!r}"
    return [f"Photos are in the column {names[columns.photo]!r}{folder}; captions in {captions}."]


def _without_guards(table: Table) -> Table:
    """Returns a spreadsheet without the apostrophes that guard its text against being run."""

    def rows(columns: Columns | None) -> Iterator[Row]:
        for where, cells in table.rows(columns):
            yield where, cells if isinstance(cells, Unusable) else list(map(unguarded, cells))

    return table._replace(rows=rows)


def _flattened(file: AnnotationFile, table: Table) -> Table:
    """Returns the table with a column for each value in its nested records, in their place."""
    given = (file.settings.image_column, file.settings.caption_column)
    nested = {
        index
        for cells in islice(table.filled_rows(), ROWS_SAMPLED)
        for index, (name, cell) in enumerate(zip(table.names, cells, strict=True))
        if isinstance(cell, dict | list)
        and name not in given
        and is_nested(cell, is_caption_name(name))
    }
    if not nested:
        return table
    # In Parquet, which may hold the photos, all rows have the same keys.
    judged = islice(table.filled_rows(), _ROWS_JUDGED if file.path.suffix == ".parquet" else None)
    found = {(at, keys): None for cells in judged for at in nested for keys in keys_in([cells[at]])}
    sources: list[tuple[int, Keys]] = [
        (index, ()) for index in range(len(table.names)) if index not in nested
    ]
    sources += islice(found, _MOST_NESTED_COLUMNS)

    def rows(columns: Columns | None) -> Iterator[Row]:
        used = [sources[index][0] for index in columns.used] if columns else []
        for where, cells in table.rows(Columns(used[0], used) if used else None):
            if not isinstance(cells, Unusable):
                cells = [value_at(_cell(cells, index), keys) for index, keys in sources]
            yield where, cells

    names = [".".join([table.names[index], *keys]) for index, keys in sources]
    return table._replace(names=names, rows=rows)


def _with_cells(file: AnnotationFile, table: Table, columns: Columns) -> Iterator[Record | Skipped]:
    """Yields a record for each photo of each row. Its `captions` are still the row's cells."""
    header = [table.names[index] for index in (columns.photo, *columns.captions)]
    rules = file.settings.rules
    file_split = split_of_file(file.path, rules) or ""
    ids: dict[tuple[str | Path, str], ImageId] = {}
    named: set[str] = set()
    for where, cells in table.rows(columns):
        if isinstance(cells, Unusable):
            yield Skipped(where, cells.why)
            continue
        captions = [parsed(_cell(cells, index)) for index in columns.captions]
        split = "" if columns.split is None else as_text(_cell(cells, columns.split))
        group = "" if columns.group is None else as_text(_cell(cells, columns.group))
        listed = _photos_of_row(_cell(cells, columns.photo), captions, file)
        for cell in listed:
            if isinstance(found := photo_in(cell), Unusable):
                yield Skipped(where, found.why)
                continue
            photo: str | Path
            photo, content = found
            if content is not None:
                name = photo or as_text(_cell(cells, columns.file_name))
                of_split = split_name(split, rules) or file_split
                photo = store_photo(content, name, of_split, file.cache_root)
            elif not photo:
                if any(map(is_filled, cells)):
                    yield Skipped(where, "it names no photo")
                continue
            elif photo == header[0] and list(map(as_text, captions)) == header[1:]:
                continue  # concatenated files repeat the header
            elif columns.folder is not None:
                photo = in_folder(_cell(cells, columns.folder), photo)
            if (photo, split) not in ids:
                row_id = _cell(cells, columns.image_id) if len(listed) == 1 else None
                ids[photo, split] = _id_of(photo, cell, as_id(row_id), named)
            # Photos that share their captions must not be on both sides of a held-out split.
            yield Record(
                where,
                photo,
                captions,
                split,
                ids[photo, split],
                group or (where if len(listed) > 1 else ""),
            )


def _photos_of_row(cell: Any, captions: Sequence[Any], file: AnnotationFile) -> list[Any]:
    """Returns a cell for each photo that a row's captions describe."""
    if file.settings.rules == 1 or file.holds_results:
        return [cell]
    photos = photos_listed(cell)
    if len(photos) > 1:
        if any(isinstance(each, list) and len(each) == len(photos) for each in captions):
            return [Unusable(f"it has {len(photos)} photos and as many texts; give each a row")]
        if _LISTS_NOTE not in file.notes:
            file.notes.append(_LISTS_NOTE)
    return photos


def _id_of(photo: str | Path, cell: Any, row_id: ImageId, named: set[str]) -> ImageId:
    """Returns a new photo's id. `named` collects the embedded photos' names, which may repeat."""
    if row_id != "":
        return row_id
    if not holds_a_photo(cell):
        return as_id(cell) if isinstance(cell, int | float) else str(photo)
    path = photo_path(str(photo))  # the rest of it is only a place in this machine's cache
    image_id = f"{path.parent.name}/{path.name}" if path.name in named else path.name
    named.add(path.name)
    return image_id


def _cell(cells: Sequence[Any], index: int | None) -> Any:
    """Returns `cells[index]`, or None if `index` is None or the row is too short."""
    return cells[index] if index is not None and index < len(cells) else None


def _of_width(cells: Sequence[Any], width: int) -> Sequence[Any]:
    return cells if len(cells) == width else [*cells[:width], *[None] * (width - len(cells))]
