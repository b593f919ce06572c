"""Turns a table's rows into examples, for delimited text, workbooks and JSON records."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tfscst.config.data import DataSettings
from tfscst.data.examples import Example, ImageId
from tfscst.data.readers.base import AnnotationFile, Fit, Unusable, as_text
from tfscst.data.readers.columns import Columns, known_roles, names_a_photo

ROWS_SNIFFED = 50
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_LIST_IN_A_CELL = re.compile(rf"\[\s*+(?:(?:{_QUOTED.pattern})[\s,]*+)++\]")

Row = tuple[str, Sequence[Any] | Unusable]
"""A row's place in the file, and its cells."""


class Header(NamedTuple):
    """A table's column names, and how sure it is that they are those of a table of captions."""

    fit: Fit
    names: list[str]
    start: int
    """The index of the first row of data."""
    is_written: bool = True
    """Whether the file has a header row. If it has none, the columns are named 1, 2 and so on."""

    def sample(self, rows: Sequence[Sequence[Any]]) -> list[Any]:
        """Returns the first row of data that is not blank, with one cell for each column."""
        first = next((row for row in rows[self.start :] if any(map(as_text, row))), ())
        return [cell_at(first, index) for index in range(len(self.names))]


def find_header(rows: Sequence[Sequence[Any]], settings: DataSettings) -> Header | None:
    """Finds the header among a table's first rows, or returns None.

    A row that names both a photo column and a caption column is best, even below a title. Failing
    that, the header is the row above the first that names a photo, or the columns are numbered. The
    last resort is a row that names only one of the two columns.
    """
    texts = [list(map(as_text, row)) for row in rows[:ROWS_SNIFFED]]
    wide_rows = {index: row for index, row in enumerate(texts) if sum(map(bool, row)) > 1}
    roles = {
        index: known_roles(row, settings) for index, row in wide_rows.items() if not _is_data(row)
    }
    data_rows = [index for index in wide_rows if index not in roles]
    if sure := [index for index in roles if roles[index] == 2]:
        above = [index for index in sure if data_rows and index < data_rows[0]]
        nearest = max(above, default=sure[0])
        return Header(Fit.SURE, wide_rows[nearest], nearest + 1)
    if data_rows:
        if above := [index for index in roles if index < data_rows[0]]:
            return Header(Fit.PERHAPS, wide_rows[above[-1]], above[-1] + 1)
        width = min(_filled_width(wide_rows[index]) for index in data_rows)
        names = [str(number) for number in range(1, width + 1)]
        return Header(Fit.PERHAPS, names, data_rows[0], is_written=False)
    if partly := [index for index in roles if roles[index]]:
        return Header(Fit.PERHAPS, wide_rows[partly[0]], partly[0] + 1)
    return None


def skip_data_above(file: AnnotationFile, above: Iterable[tuple[str, Sequence[Any]]]) -> None:
    """Records as skipped the rows above the table's data that nevertheless name a photo."""
    for where, cells in above:
        if _is_data(cells):
            file.skip(where, "it is above the table's header, or has no caption")


def cell_at(cells: Sequence[Any], index: int | None) -> Any:
    """Returns `cells[index]`, or None if `index` is None or the row is too short."""
    return cells[index] if index is not None and index < len(cells) else None


def read_rows(
    file: AnnotationFile, names: Sequence[str], columns: Columns, rows: Iterable[Row]
) -> list[Example]:
    """Returns one example for each photo and split in `rows`, and notes which columns were read."""
    examples: dict[tuple[str, str], Example] = {}
    header = [names[index] for index in (columns.photo, *columns.captions)]
    blanks = 0
    for where, cells in rows:
        if isinstance(cells, Unusable):
            file.skip(where, cells.why)
            continue
        photo_cell = cell_at(cells, columns.photo)
        caption_cells = [cell_at(cells, index) for index in columns.captions]
        captions = [caption for cell in caption_cells for caption in captions_in(cell)]
        if isinstance(photo_cell, (Unusable, dict, list)):
            file.skip(where, getattr(photo_cell, "why", "the photo's name is not text"))
        elif not (photo := as_text(photo_cell)):
            if any(map(as_text, cells)):
                file.skip(where, "it names no photo")
        elif [photo, *captions] != header:  # concatenated files repeat the header
            split = as_text(cell_at(cells, columns.split))
            if (photo, split) not in examples:
                image_id = _as_id(cell_at(cells, columns.image_id)) or _as_id(photo_cell)
                examples[photo, split] = file.example(image_id[0], photo, where, split)
            example = examples[photo, split]
            if (group := as_text(cell_at(cells, columns.group))) and group not in example.groups:
                example.groups += (group,)
            add_captions(file, example, captions, where)
            blanks += captions.count("") * any(captions)
    description = ", ".join(repr(names[index]) for index in columns.captions)
    description += "" if columns.split is None else f"; splits in {names[columns.split]!r}"
    file.notes.append(
        f"Photos are in the column {names[columns.photo]!r}; captions in {description}."
    )
    if blanks:
        file.notes.append(f"{file.name}: blank captions beside others, passed over: {blanks:,}.")
    return list(examples.values())


def add_captions(
    file: AnnotationFile, example: Example, captions: Sequence[str | Unusable], where: str
) -> None:
    """Adds a row's captions to `example`. Blank ones are reported only if all are blank."""
    for caption in list(filter(None, captions)) or [""]:
        if isinstance(caption, Unusable):
            file.skip(where, caption.why)
        else:
            file.add_caption(example, caption, where)


def captions_in(cell: Any) -> list[str | Unusable]:
    """Returns the captions in a cell: one caption, a list, or a list written out as text."""
    if isinstance(cell, str):
        if not _LIST_IN_A_CELL.fullmatch(cell := cell.strip()):
            return [cell]
        with suppress(ValueError, SyntaxError):
            cell = list(map(_unquote, _QUOTED.findall(cell)))
    return list(map(_caption, cell if isinstance(cell, list) else [cell]))


def _caption(value: Any) -> str | Unusable:
    if isinstance(value, dict):
        value = next((value[key] for key in ("caption", "raw", "text") if key in value), value)
    if isinstance(value, dict | list | bool):
        return Unusable("the caption is not text")
    return value if isinstance(value, Unusable) else as_text(value)


def _unquote(quoted: str) -> str:
    with suppress(ValueError):
        return str(json.loads(quoted))
    with warnings.catch_warnings(action="ignore"):  # unknown escapes warn, but are kept
        return str(ast.literal_eval(quoted))


def _as_id(cell: Any) -> tuple[ImageId, ...]:
    """Returns `(id,)`, or `()` for a blank cell. A number stays a number, for COCO's scorer."""
    text = as_text(cell)
    is_number = isinstance(cell, int | float) and text.isdecimal()
    return (int(text) if is_number else text,) if text else ()


def _filled_width(cells: Sequence[str]) -> int:
    """Returns the number of cells up to the last one that is not blank."""
    return max(number for number, cell in enumerate(cells, start=1) if cell)


def _is_data(cells: Sequence[Any]) -> bool:
    return any(map(names_a_photo, cells))
