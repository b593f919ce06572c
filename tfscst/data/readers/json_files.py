"""JSON and JSON Lines, in the shapes that captions come in."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tfscst.data.examples import Skipped
from tfscst.data.names import split_in_name, split_of_folder
from tfscst.data.readers.base import (
    COLUMN_OPTIONS,
    AnnotationFile,
    Contents,
    Fit,
    Record,
    Unusable,
    best_of,
    skip_if_unreadable,
)
from tfscst.data.readers.cells import captions_in, names_a_photo, parsed, photos_listed
from tfscst.data.readers.coco import open_coco, open_karpathy
from tfscst.data.readers.column_names import fit_of_names, is_caption_name
from tfscst.data.readers.nested import keys_in, value_at
from tfscst.data.readers.rows import Columns, Row, Table
from tfscst.data.readers.tables import table_records
from tfscst.support.errors import InputError
from tfscst.support.files import explaining_json, with_unique_keys

_MOST_KEYS, _KEYS_JUDGED = 1_000, 50
_MOST_BROKEN_LINES = 1_000  # each costs time, since its error counts the lines before it
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')
_NOT_A_SEPARATOR = re.compile(r"[^\s,]")
_LINES_SUFFIXES = (".jsonl", ".ndjson")


def open_json(file: AnnotationFile, text: str) -> Contents | None:
    """Opens a file of one JSON value or of several in a row. Returns None if it is not JSON."""
    suffix = file.path.suffix.lower()
    if not (suffix in (".json", *_LINES_SUFFIXES) or _JSON_START.match(text)):
        return None
    values = _decode(file, text, is_lines := suffix in _LINES_SUFFIXES)
    if len(values) == 1 and not (is_lines and isinstance(values[0][1], dict)):
        return _open_value(file, values[0][1], "")
    return _open_records(file, values)


def _decode(file: AnnotationFile, text: str, is_lines: bool) -> list[tuple[str, Any]]:
    """Returns the consecutive values and their places. A broken line among others is unusable."""
    decoder = json.JSONDecoder(object_pairs_hook=_as_object, strict=False)
    values: list[tuple[str, Any]] = []
    errors: list[Exception] = []
    line, start, end = 1, 0, 0
    with explaining_json(file.path):
        while start_match := _NOT_A_SEPARATOR.search(text, end):
            line += text.count("\n", start, start := start_match.start())
            try:
                value, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                errors.append(error)
                end = text.find("\n", start) + 1 or len(text)
                is_record = text[start] == "{" and (values or text[start:end].rstrip()[-1] == "}")
                if (
                    not (is_lines or is_record or len(values) > 1)
                    or len(errors) > _MOST_BROKEN_LINES
                ):
                    raise errors[0] from None
                value = Unusable("the line is not one whole JSON value, or repeats a key")
            values.append((f"line {line}", value))
        if errors and len(errors) == len(values):
            raise errors[0]
    return values


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        return with_unique_keys(pairs)  # which raises; calling it for every object would be slow
    if "raw" in values:
        values.pop("tokens", None)  # most of a Karpathy file, and not needed beside the text
    return values


def _open_value(file: AnnotationFile, value: Any, key: str) -> Contents:
    """Opens a JSON value in the shape that fits it best. `key` is its key in the file, if any."""
    if isinstance(value, list):
        places = (f"{key}[{index}]" if key else f"item {index}" for index in range(len(value)))
        return _open_records(file, list(zip(places, value, strict=True)))
    if not isinstance(value, dict):
        return Contents("", Fit.NO)
    shapes = [open_karpathy, open_coco, _open_splits, _open_wrapped, _open_mapping]
    if file.settings.rules > 1:
        shapes[-1:-1] = [_open_groups, _open_keyed]
    return best_of(open_shape(file, value) for open_shape in shapes)


def _open_records(file: AnnotationFile, records: list[tuple[str, Any]]) -> Contents:
    """Opens records such as `{"image": "a.jpg", "caption": "A dog"}` as the rows of a table."""

    def rows(_: Columns | None) -> Iterator[Row]:
        if not names:
            raise InputError(
                f"{file.path}, {records[0][0]}: not a record such as "
                '{"image": "a.jpg", "caption": "A dog"}. Write one for each photo or caption.'
            )
        for place, record in records:
            if isinstance(record, dict):
                yield f"{file.name}, {place}", list(map(record.get, names))
            else:
                why = record.why if isinstance(record, Unusable) else "it is not a record"
                yield f"{file.name}, {place}", Unusable(why)

    keys = {key: None for _, record in records if isinstance(record, dict) for key in record}
    names = list(islice(keys, _MOST_KEYS))
    fit = max(Fit.PERHAPS, fit_of_names(names, file.settings)) if records else Fit.NO
    return Contents("JSON records", fit, table_records(file, Table(names, rows)), COLUMN_OPTIONS)


def _open_wrapped(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object that holds one list of records, or that is itself the only record."""
    keys = list(islice((key for key in value if _holds_records(value[key])), 2))
    if len(keys) == 1:
        (key,) = keys
        names = dict.fromkeys(
            name for item in value[key] if isinstance(item, dict) for name in item
        )
        if fit_of_names(list(islice(names, _MOST_KEYS)), file.settings):
            return _open_value(file, value[key], key)
    if not keys and fit_of_names(list(islice(value, _MOST_KEYS)), file.settings):
        return _open_records(file, [("line 1", value)])
    return Contents("", Fit.NO)


def _open_splits(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object with a key for each split, as in `{"train": [...], "val": [...]}`."""

    def records() -> Iterator[Record | Skipped]:
        for key, contents in by_key.items():
            split = split_of_folder(key, rules) or key
            for record in skip_if_unreadable(contents.records, split, f"{file.name}, key {key!r}"):
                if isinstance(record, Record) and not record.split:
                    record = record._replace(split=split)
                yield record
        for key in value:
            if key not in by_key and _holds_records(value[key]):
                yield Skipped(f"{file.name}, key {key!r:.80}", "it is not a split's name")

    rules = file.settings.rules
    names = (key for key in islice(value, _KEYS_JUDGED) if not names_a_photo(key))
    keys = [key for key in names if split_in_name(Path(key), rules) and _is_nested(value[key])]
    opened = {key: _open_value(file, value[key], key) for key in keys}
    by_key = {key: contents for key, contents in opened.items() if contents.fit}
    if len(by_key) < 2:
        return Contents("", Fit.NO)
    return best_of(by_key.values())._replace(records=records())


def _open_groups(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object that has records, or captions by photo, under keys such as their classes."""
    if any(map(names_a_photo, islice(value, _KEYS_JUDGED))):
        return Contents("", Fit.NO)
    # The key becomes a column, since it may be the photos' folder or their split.
    column = "split" if any(split_of_folder(key) for key in islice(value, _KEYS_JUDGED)) else "key"
    records = [
        (f"{key}[{place!r:.80}]", _with_default(record, column, split_of_folder(key) or key))
        for key, group in value.items()
        for place, record in _records_of_group(group)
    ]
    return _open_records(file, records)


def _records_of_group(group: Any) -> Iterable[tuple[object, Any]]:
    """Returns a group's records with their places. One that names no photo has none."""
    if _holds_records(group) and any(map(_mentions_a_photo, group)):
        return enumerate(group)
    if isinstance(group, dict) and any(map(names_a_photo, group)):
        return [(name, _with_default(_as_record(group[name]), "image", name)) for name in group]
    return ()


def _as_record(cell: Any) -> dict[str, Any]:
    return cell if isinstance(cell, dict) else {"caption": cell}


def _with_default(record: Any, key: str, value: str) -> Any:
    return {key: value} | record if isinstance(record, dict) else record


def _open_keyed(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object of the form `{"a.jpg": {"caption": "A dog"}}`, whose keys may also be ids."""
    if not (value and all(isinstance(record, dict) for record in value.values())):
        return Contents("", Fit.NO)
    key, first = next(iter(value.items()))
    names_photos = names_a_photo(key) or _mentions_a_photo(first)
    has_captions = any(map(is_caption_name, first))
    if not (names_photos or has_captions):
        return Contents("", Fit.NO)
    records = [(f"key {key!r:.80}", record | {"image_id": key}) for key, record in value.items()]
    fit = Fit.SURE if names_photos and has_captions else Fit.PERHAPS
    return _open_records(file, records)._replace(layout="JSON of captions by photo", fit=fit)


def _open_mapping(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object of the form `{"a.jpg": ["A dog", "A puppy"]}`."""

    def rows(_: Columns | None) -> Iterator[Row]:
        for name, cell in value.items():
            split = cell.get("split") if isinstance(cell, dict) else None
            yield f"{file.name}, key {name!r:.80}", (name, cell, split)

    sample = list(islice(value.items(), _KEYS_JUDGED))
    captioned = [key for key, cell in sample if file.holds_results or _holds_text(cell)]
    if 2 * len(captioned) < len(sample) or not sample:
        return Contents("", Fit.NO)
    fit = Fit.SURE if 2 * sum(map(names_a_photo, captioned)) >= len(sample) else Fit.PERHAPS
    records = table_records(file, Table(("", "", ""), rows), Columns(0, [1], split=2))
    return Contents("JSON of captions by photo", fit, records)


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(first, dict) for first in value[:1])


def _mentions_a_photo(record: Any) -> bool:
    cells = (value_at(record, keys) for keys in keys_in([record]))
    return any(names_a_photo(photos_listed(cell)[0]) for cell in cells)


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict) or _holds_records(value)


def _holds_text(value: Any) -> bool:
    captions = captions_in(parsed(value))
    return any(isinstance(caption, str) and any(map(str.isalpha, caption)) for caption in captions)
