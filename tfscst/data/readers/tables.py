"""Turns rows with named columns into records, whichever format they come from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from tfscst.data.embedded import store_photo
from tfscst.data.examples import ImageId, Skipped
from tfscst.data.names import photo_path, split_name, split_of_file
from tfscst.data.readers.base import AnnotationFile, Record, Unusable, as_id, as_text
from tfscst.data.readers.cells import are_token_lists, captions_in, holds_a_photo, parsed, photo_in
from tfscst.data.readers.columns import Columns, choose_columns
from tfscst.data.readers.corrections import Corrections
from tfscst.support.tables import unguarded

_SPREADSHEETS = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
_ROWS_SAMPLED = 16  # the first row stands for all, unless it lacks a photo that one of these has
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


def table_records(
    file: AnnotationFile, table: Table, columns: Columns | None = None
) -> Iterator[Record | Skipped]:
    """Yields a table's records. Unless `columns` is given, it chooses them and says which."""
    names = table.names
    if columns is None:
        if file.settings.rules > 1:
            table = _as_corrected(file, _without_guards(file, table))
        rows = (cells for _, cells in table.rows(None) if not isinstance(cells, Unusable))
        sampled = islice(filter(_is_filled, rows), _ROWS_SAMPLED)
        first = max(sampled, key=lambda cells: any(map(holds_a_photo, cells)), default=())
        sample = [_cell(first, index) for index in range(len(names))]
        columns = choose_columns(names, sample, file, table.place, table.caveat)
        description = ", ".join(repr(names[index]) for index in columns.captions)
        description += "" if columns.split is None else f"; splits in {names[columns.split]!r}"
        if not (file.holds_results and description == "'caption'"):
            photo = names[columns.photo]
            file.notes.append(f"Photos are in the column {photo!r}; captions in {description}.")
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


def _without_guards(file: AnnotationFile, table: Table) -> Table:
    """Returns a spreadsheet without the apostrophes that guard its text against being run."""

    def rows(columns: Columns | None) -> Iterator[Row]:
        for where, cells in table.rows(columns):
            yield where, cells if isinstance(cells, Unusable) else list(map(unguarded, cells))

    return table._replace(rows=rows) if file.path.suffix.lower() in _SPREADSHEETS else table


def _as_corrected(file: AnnotationFile, table: Table) -> Table:
    """Returns a table that tfscst wrote with each row's corrected form in its `caption` column."""
    corrections = Corrections(file, table.names, table.rows)
    return table._replace(rows=corrections.rows) if corrections.apply else table


def _with_cells(file: AnnotationFile, table: Table, columns: Columns) -> Iterator[Record | Skipped]:
    """Yields a record for each row that has a photo. Its `captions` are still the row's cells."""
    header = [table.names[index] for index in (columns.photo, *columns.captions)]
    file_split = split_of_file(file.path) or ""
    ids: dict[tuple[str | Path, str], ImageId] = {}
    named: set[str] = set()
    for where, cells in table.rows(columns):
        found = cells if isinstance(cells, Unusable) else photo_in(_cell(cells, columns.photo))
        if isinstance(found, Unusable):
            yield Skipped(where, found.why)
            continue
        photo: str | Path
        photo, content = found
        captions = [parsed(_cell(cells, index)) for index in columns.captions]
        split = "" if columns.split is None else as_text(_cell(cells, columns.split))
        if content is not None:
            name = photo or as_text(_cell(cells, columns.file_name))
            photo = store_photo(content, name, split_name(split) or file_split, file.cache_root)
        elif not photo:
            if _is_filled(cells):
                yield Skipped(where, "it names no photo")
            continue
        elif photo == header[0] and list(map(as_text, captions)) == header[1:]:
            continue  # concatenated files repeat the header
        if (photo, split) not in ids:
            ids[photo, split] = _id_of(photo, cells, columns, named)
        group = "" if columns.group is None else as_text(_cell(cells, columns.group))
        yield Record(where, photo, captions, split, ids[photo, split], group)


def _id_of(photo: str | Path, cells: Sequence[Any], columns: Columns, named: set[str]) -> ImageId:
    """Returns a new photo's id. `named` collects the embedded photos' names, which may repeat."""
    if (image_id := as_id(_cell(cells, columns.image_id))) != "":
        return image_id
    if not holds_a_photo(cell := cells[columns.photo]):
        return as_id(cell) if isinstance(cell, int | float) else str(photo)
    path = photo_path(str(photo))  # the rest of it is only a place in this machine's cache
    image_id = f"{path.parent.name}/{path.name}" if path.name in named else path.name
    named.add(path.name)
    return image_id


def _cell(cells: Sequence[Any], index: int | None) -> Any:
    """Returns `cells[index]`, or None if `index` is None or the row is too short."""
    return cells[index] if index is not None and index < len(cells) else None


def _is_filled(cells: Sequence[Any]) -> bool:
    return any(isinstance(cell, bytes | dict) or as_text(cell) for cell in cells)
