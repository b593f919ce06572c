"""Gives the values inside nested records columns of their own, such as `meta.caption`."""

from collections.abc import Iterable, Iterator
from typing import Any

from tfscst.data.readers.base import Unusable
from tfscst.data.readers.cells import captions_in, holds_a_photo, is_conversation, names_a_photo

_DEEPEST = 8

Keys = tuple[str, ...]


def is_nested(cell: Any, holds_captions: bool) -> bool:
    """Returns whether a cell is a record, or a list of them, that cannot be read as it is.

    Args:
        holds_captions: Whether the column's name is a usual one for captions.
    """
    record = cell[0] if isinstance(cell, list) and cell else cell
    if not isinstance(record, dict) or holds_a_photo(record) or is_conversation(cell):
        return False
    has_more = any(key[-1:].isdigit() or names_a_photo(record[key]) for key in map(str, record))
    return has_more or not holds_captions or isinstance([*captions_in(record), ""][0], Unusable)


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
