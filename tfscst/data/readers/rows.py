"""From rows with named columns to examples, for delimited text, workbooks and JSON records."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tfscst.config.settings import DataSettings
from tfscst.data.examples import Example, ImageId
from tfscst.data.readers.base import AnnotationFile, Fit, Unusable, as_text
from tfscst.data.readers.columns import Columns, known_roles, names_a_photo

ROWS_SNIFFED = 50
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_LIST_IN_A_CELL = re.compile(rf"\[\s*+(?:(?:{_QUOTED.pattern})[\s,]*+)++\]")

Row = tuple[str, Sequence[Any] | Unusable]
"""A place in the file, and its cells."""


class Header(NamedTuple):
    fit: Fit
    names: list[str]
    start: int
    """The index of the first row below it."""
    is_written: bool = True
    """If not, the columns are named 1, 2 and so on."""

    def sample(self, rows: Sequence[Sequence[Any]]) -> list[Any]:
        first = next((row for row in rows[self.start :] if any(map(as_text, row))), ())
        return [cell_at(first, index) for index in range(len(self.names))]


def find_header(rows: Sequence[Sequence[Any]], settings: DataSettings) -> Header | None:
    """Looks past titles for known names, else for the first row that names a photo."""
    texts = [list(map(as_text, row)) for row in rows[:ROWS_SNIFFED]]
    wide = {index: row for index, row in enumerate(texts) if sum(map(bool, row)) > 1}
    roles = {it: known_roles(row, settings) for it, row in wide.items() if not _is_data(row)}
    data = [index for index in wide if index not in roles]
    if sure := [index for index in roles if roles[index] == 2]:
        nearest = max((it for it in sure if data and it < data[0]), default=sure[0])
        return Header(Fit.SURE, wide[nearest], nearest + 1)
    if data:
        if above := [index for index in roles if index < data[0]]:
            return Header(Fit.PERHAPS, wide[above[-1]], above[-1] + 1)
        width = min(max(at for at, cell in enumerate(wide[it], 1) if cell) for it in data)
        return Header(Fit.PERHAPS, [str(it + 1) for it in range(width)], data[0], False)
    if partly := [index for index in roles if roles[index]]:
        return Header(Fit.PERHAPS, wide[partly[0]], partly[0] + 1)
    return None


def skip_data_above(file: AnnotationFile, above: Iterable[tuple[str, Sequence[Any]]]) -> None:
    for where, cells in above:
        if _is_data(cells):
            file.skip(where, "it is above the table's header, or has no caption")


def cell_at(cells: Sequence[Any], index: int | None) -> Any:
    return cells[index] if index is not None and index < len(cells) else None


def read_rows(
    file: AnnotationFile, names: Sequence[str], columns: Columns, rows: Iterable[Row]
) -> list[Example]:
    examples: dict[tuple[str, str], Example] = {}
    header, blanks = [names[it] for it in (columns.photo, *columns.captions)], 0
    for where, cells in rows:
        if isinstance(cells, Unusable):
            file.skip(where, cells.why)
            continue
        named = cell_at(cells, columns.photo)
        captions = [it for at in columns.captions for it in captions_in(cell_at(cells, at))]
        if isinstance(named, (Unusable, dict, list)):
            file.skip(where, getattr(named, "why", "the photo's name is not text"))
        elif not (photo := as_text(named)):
            if any(map(as_text, cells)):
                file.skip(where, "it names no photo")
        elif [photo, *captions] != header:  # joined files repeat it
            split = as_text(cell_at(cells, columns.split))
            if (photo, split) not in examples:
                image_id = _as_id(cell_at(cells, columns.image_id)) or _as_id(named)
                examples[photo, split] = file.example(image_id[0], photo, where, split)
            example = examples[photo, split]
            if (group := as_text(cell_at(cells, columns.group))) and group not in example.groups:
                example.groups += (group,)
            add_captions(file, example, captions, where)
            blanks += captions.count("") * any(captions)
    chosen = ", ".join(repr(names[it]) for it in columns.captions)
    chosen += "" if columns.split is None else f"; splits in {names[columns.split]!r}"
    file.notes.append(f"Photos are in the column {names[columns.photo]!r}; captions in {chosen}.")
    if blanks:
        file.notes.append(f"{file.name}: blank captions beside others, passed over: {blanks:,}.")
    return list(examples.values())


def add_captions(
    file: AnnotationFile, example: Example, captions: Sequence[str | Unusable], where: str
) -> None:
    for caption in list(filter(None, captions)) or [""]:
        if isinstance(caption, Unusable):
            file.skip(where, caption.why)
        else:
            file.add_caption(example, caption, where)


def captions_in(cell: Any) -> list[str | Unusable]:
    """A cell holds a caption or a list of them, which a program may have written as text."""
    if isinstance(cell, str):
        if not _LIST_IN_A_CELL.fullmatch(cell := cell.strip()):
            return [cell]
        with suppress(ValueError, SyntaxError):
            cell = list(map(_unquote, _QUOTED.findall(cell)))
    return list(map(_caption, cell if isinstance(cell, list) else [cell]))


def _caption(value: Any) -> str | Unusable:
    if isinstance(value, dict):
        value = next((value[it] for it in ("caption", "raw", "text") if it in value), value)
    if isinstance(value, dict | list | bool):
        return Unusable("the caption is not text")
    return value if isinstance(value, Unusable) else as_text(value)


def _unquote(quoted: str) -> str:
    with suppress(ValueError):
        return str(json.loads(quoted))
    with warnings.catch_warnings(action="ignore"):  # of unknown escapes, which stay as they are
        return str(ast.literal_eval(quoted))


def _as_id(cell: Any) -> tuple[ImageId, ...]:
    """Returns the id, or nothing for a blank cell. A number stays one, for COCO's scorer."""
    text = as_text(cell)
    is_number = isinstance(cell, int | float) and text.isdecimal()
    return (int(text) if is_number else text,) if text else ()


def _is_data(cells: Sequence[Any]) -> bool:
    return any(map(names_a_photo, cells))
