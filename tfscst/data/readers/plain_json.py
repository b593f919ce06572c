"""Free-form JSON: a list of records, JSON Lines, or a mapping from photos to their captions."""

from itertools import islice
from typing import Any

from tfscst.data.examples import Example
from tfscst.data.readers.base import (
    COLUMN_OPTIONS,
    AnnotationFile,
    Fit,
    JsonLines,
    Reader,
    Unusable,
)
from tfscst.data.readers.columns import (
    Columns,
    choose_columns,
    known_roles,
    names_a_photo,
    names_files,
)
from tfscst.data.readers.rows import ROWS_SNIFFED, Row, add_captions, captions_in, read_rows
from tfscst.support.errors import InputError

_MOST_KEYS = 1_000


class JsonRecordsReader(Reader):
    """Reads records such as `{"image": "a.jpg", "caption": "A dog"}` as the rows of a table."""

    layout = "JSON records"
    options = COLUMN_OPTIONS

    def fit(self, file: AnnotationFile) -> Fit:
        names = _keys(_records(file))
        roles = known_roles(names, file.settings)
        if roles == 2 and (names_files(names) or file.settings.image_column):
            return Fit.SURE
        is_list = isinstance(file.json, list | JsonLines)
        return Fit.PERHAPS if roles == 2 or (is_list and file.json) else Fit.NO

    def read(self, file: AnnotationFile) -> list[Example]:
        records = _records(file)
        if not (names := _keys(records)):
            raise InputError(
                f"{file.path}, {next(iter(records))}: not a record such as "
                '{"image": "a.jpg", "caption": "A dog"}. Write one for each photo or caption.'
            )
        first = next(record for record in records.values() if isinstance(record, dict))
        sample = [first.get(name) for name in names]
        columns = choose_columns(names, sample, file.settings, str(file.path))
        rows = (
            _row(f"{file.name}, {place}", record, names, columns)
            for place, record in records.items()
        )
        return read_rows(file, names, columns, rows)


class JsonMappingReader(Reader):
    """Reads one object of the form `{"a.jpg": ["A dog", "A puppy"]}`."""

    layout = "JSON of captions by photo"

    def fit(self, file: AnnotationFile) -> Fit:
        if type(file.json) is not dict or not file.json:
            return Fit.NO
        sample = list(islice(file.json.items(), ROWS_SNIFFED))
        captioned = [key for key, value in sample if _holds_text(value)]
        if 2 * len(captioned) < len(sample):
            return Fit.NO
        return Fit.SURE if 2 * sum(map(names_a_photo, captioned)) >= len(sample) else Fit.PERHAPS

    def read(self, file: AnnotationFile) -> list[Example]:
        examples = []
        for name, value in file.json.items():
            where = f"{file.name}, key {name!r:.80}"
            examples.append(file.example(name, name, where))
            add_captions(file, examples[-1], captions_in(_unwrapped(value)), where)
        return examples


def _records(file: AnnotationFile) -> dict[str, Any]:
    """Returns the file's records, keyed by their place in it, such as `line 3` or `item 0`.

    The file may be JSON Lines, a list, an object with one list of records, or a single record.
    """
    value, key = file.json, ""
    if isinstance(value, JsonLines):
        return {f"line {number}": record for number, record in value.items()}
    if isinstance(value, dict):
        if known_roles(list(islice(value, _MOST_KEYS)), file.settings) == 2 and not any(
            map(_holds_records, value.values())
        ):
            return {"line 1": value}
        list_keys = list(islice((name for name in value if _holds_records(value[name])), 2))
        key, value = (list_keys[0], value[list_keys[0]]) if len(list_keys) == 1 else ("", None)
    records = value if isinstance(value, list) else []
    places = (f"{key}[{index}]" if key else f"item {index}" for index in range(len(records)))
    return dict(zip(places, records, strict=True))


def _keys(records: dict[str, Any]) -> list[str]:
    """Returns the keys that the records use, in order of first use, to serve as column names."""
    keys = {key: None for record in records.values() if isinstance(record, dict) for key in record}
    return list(islice(keys, _MOST_KEYS))


def _row(where: str, record: Any, names: list[str], columns: Columns) -> Row:
    if not isinstance(record, dict):
        return where, record if isinstance(record, Unusable) else Unusable("it is not a record")
    if record and record.get(names[columns.photo]) is None:
        return where, Unusable(f"it has no {names[columns.photo]!r}")
    return where, [record.get(name) for name in names]


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(first, dict) for first in value[:1])


def _unwrapped(value: Any) -> Any:
    """Returns the captions inside a value such as `{"captions": [...]}`, or else the value."""
    if isinstance(value, dict):
        return next((value[key] for key in ("captions", "caption", "text") if key in value), value)
    return value


def _holds_text(value: Any) -> bool:
    captions = captions_in(_unwrapped(value))
    return any(isinstance(caption, str) and any(map(str.isalpha, caption)) for caption in captions)
