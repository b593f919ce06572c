"""Turns rows with named columns into records, whichever format they come from."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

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
from tfscst.data.readers.columns import choose_columns
from tfscst.data.readers.corrections import with_corrections
from tfscst.data.readers.nested import flattened
from tfscst.data.readers.photo_columns import in_folder
from tfscst.data.readers.rows import ROWS_JUDGED, Columns, Row, Table, cell_at, is_filled
from tfscst.support.errors import some
from tfscst.support.tables import unguarded

_SPREADSHEETS = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")


def table_records(
    file: AnnotationFile, table: Table, columns: Columns | None = None
) -> Iterator[Record | Skipped]:
    """Yields a table's records. Unless `columns` is given, it chooses them and says which."""
    if columns is None:
        if file.settings.rules > 1:
            table = with_corrections(file, flattened(file, _as_meant(file, table)))
        columns = choose_columns(file, table)
        file.notes += _describe(file, table.names, columns)
    records = _with_cells(file, table, columns)
    head = list(islice(records, ROWS_JUDGED))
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


def _describe(file: AnnotationFile, names: Sequence[str], columns: Columns) -> list[str]:
    captions = some((repr(names[index]) for index in columns.captions), shown=12)
    captions += "" if columns.split is None else f"; splits in {names[columns.split]!r}"
    if file.holds_results and captions == "'caption'":
        return []
    folder = "" if columns.folder is None else f", their folders in {names[columns.folder]!r}"
    return [f"Photos are in the column {names[columns.photo]!r}{folder}; captions in {captions}."]


def _as_meant(file: AnnotationFile, table: Table) -> Table:
    """Returns a spreadsheet without what the program that wrote it has added to its cells."""

    def rows(columns: Columns | None) -> Iterator[Row]:
        for where, cells in table.rows(columns):
            yield where, cells if isinstance(cells, Unusable) else list(map(_cell_as_meant, cells))

    return table._replace(rows=rows) if file.path.suffix.lower() in _SPREADSHEETS else table


def _cell_as_meant(cell: Any) -> Any:
    """Drops the apostrophe before a formula, and unwraps Label Studio's `{"text": [...]}`."""
    if isinstance(cell, str) and cell.startswith('{"text":'):
        with suppress(ValueError):
            return json.loads(cell)["text"]
    return unguarded(cell)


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
        captions = [parsed(cell_at(cells, index)) for index in columns.captions]
        split = as_text(cell_at(cells, columns.split))
        group = as_text(cell_at(cells, columns.group))
        listed = _photos_of_row(cell_at(cells, columns.photo), captions, file)
        if len(listed) > 1:
            group = group or where  # photos that share their captions are held out together
        for cell in listed:
            if isinstance(found := photo_in(cell), Unusable):
                yield Skipped(where, found.why)
                continue
            photo: str | Path
            photo, content = found
            if content is not None:
                name = photo or as_text(cell_at(cells, columns.file_name))
                of_split = split_name(split, rules) or file_split
                photo = store_photo(content, name, of_split, file.cache_root)
            elif not photo:
                if any(map(is_filled, cells)):
                    yield Skipped(where, "it names no photo")
                continue
            elif photo == header[0] and list(map(as_text, captions)) == header[1:]:
                continue  # concatenated files repeat the header
            elif columns.folder is not None:
                photo = in_folder(cell_at(cells, columns.folder), photo)
            if (photo, split) not in ids:
                row_id = cell_at(cells, columns.image_id) if len(listed) == 1 else None
                ids[photo, split] = _id_of(photo, cell, as_id(row_id), named)
            yield Record(where, photo, captions, split, ids[photo, split], group)


def _photos_of_row(cell: Any, captions: Sequence[Any], file: AnnotationFile) -> list[Any]:
    """Returns a cell for each photo that a row's captions describe."""
    if not file.weighs_evidence:
        return [cell]
    photos = photos_listed(cell)
    if len(photos) > 1:
        if any(isinstance(each, list) and len(each) == len(photos) for each in captions):
            return [Unusable(f"it has {len(photos)} photos and as many texts; give each a row")]
        file.note("Where a row lists several photos, each of them has its captions.")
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
