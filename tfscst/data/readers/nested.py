"""Gives the values inside nested records columns of their own, such as `meta.caption`."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from tfscst.data.readers.base import AnnotationFile, Unusable
from tfscst.data.readers.cells import captions_in, holds_a_photo, is_conversation, names_a_photo
from tfscst.data.readers.column_names import is_caption_name
from tfscst.data.readers.rows import ROWS_JUDGED, ROWS_SAMPLED, Columns, Row, Table, cell_at

_DEEPEST, _MOST_COLUMNS = 8, 1_000

Keys = tuple[str, ...]


def flattened(file: AnnotationFile, table: Table) -> Table:
    """Returns the table with a column for each value in its nested records, in their place."""
    given = (file.settings.image_column, file.settings.caption_column)
    nested = {
        index
        for cells in table.filled_rows(ROWS_SAMPLED)
        for index, name in enumerate(table.names)
        if name not in given and _is_nested(name, cells[index])
    }
    if not nested:
        return table
    # In Parquet, which may hold the photos, all rows have the same keys.
    judged = table.filled_rows(ROWS_JUDGED if file.path.suffix == ".parquet" else None)
    found = {(at, keys): None for cells in judged for at in nested for keys in keys_in([cells[at]])}
    plain = [(index, ()) for index in range(len(table.names)) if index not in nested]
    sources = [*plain, *islice(found, _MOST_COLUMNS)]

    def rows(columns: Columns | None) -> Iterator[Row]:
        used = [sources[index][0] for index in columns.used] if columns else []
        for where, cells in table.rows(Columns(used[0], used) if used else None):
            if not isinstance(cells, Unusable):
                cells = [value_at(cell_at(cells, index), keys) for index, keys in sources]
            yield where, cells

    names = [".".join([table.names[index], *keys]) for index, keys in sources]
    return table._replace(names=names, rows=rows)


def _is_nested(name: str, cell: Any) -> bool:
    """Returns whether a cell is a record, or a list of them, that cannot be read as it is."""
    record = cell[0] if isinstance(cell, list) and cell else cell
    if not isinstance(record, dict) or holds_a_photo(record) or is_conversation(cell):
        return False
    has_more = any(key[-1:].isdigit() or names_a_photo(record[key]) for key in map(str, record))
    first = next(iter(captions_in(record)), None)
    return has_more or not is_caption_name(name) or isinstance(first, Unusable)


def keys_in(cells: Iterable[Any], above: Keys = ()) -> Iterator[Keys]:
    """Yields the keys that lead to each value in records. A list of records counts as one."""
    for cell in cells:
        for record in cell if isinstance(cell, list) and cell else [cell]:
            is_plain = not isinstance(record, dict) or holds_a_photo(record)
            if is_plain or is_conversation(cell) or len(above) == _DEEPEST:
                yield from [above] if record else []
                break
            for key, value in record.items():
                yield from keys_in([value], (*above, key))


def value_at(cell: Any, keys: Keys) -> Any:
    """Returns the value that `keys` lead to, a list of those if they pass a list, or else None."""
    if not keys:
        return cell
    if isinstance(cell, list):
        values = (value_at(item, keys) for item in cell)
        return [value for value in values if value is not None] or None
    return value_at(cell.get(keys[0]), keys[1:]) if isinstance(cell, dict) else None
