"""JSON of no standard: records in a list or on lines, or captions by the photo's name."""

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
        first = next(it for it in records.values() if isinstance(it, dict))
        sample = [first.get(name) for name in names]
        columns = choose_columns(names, sample, file.settings, str(file.path))
        rows = (_row(f"{file.name}, {at}", it, names, columns) for at, it in records.items())
        return read_rows(file, names, columns, rows)


class JsonMappingReader(Reader):
    layout = "JSON of captions by photo"

    def fit(self, file: AnnotationFile) -> Fit:
        if type(file.json) is not dict or not file.json:
            return Fit.NO
        first = list(islice(file.json.items(), ROWS_SNIFFED))
        captioned = [key for key, it in first if _holds_text(it)]
        if 2 * len(captioned) < len(first):
            return Fit.NO
        return Fit.SURE if 2 * sum(map(names_a_photo, captioned)) >= len(first) else Fit.PERHAPS

    def read(self, file: AnnotationFile) -> list[Example]:
        examples = []
        for name, value in file.json.items():
            where = f"{file.name}, key {name!r:.80}"
            examples.append(file.example(name, name, where))
            add_captions(file, examples[-1], captions_in(_unwrapped(value)), where)
        return examples


def _records(file: AnnotationFile) -> dict[str, Any]:
    """Returns the records by their places. They may be the one list in an object, or one alone."""
    value, key = file.json, ""
    if isinstance(value, JsonLines):
        return {f"line {number}": record for number, record in value.items()}
    if isinstance(value, dict):
        if known_roles(list(islice(value, _MOST_KEYS)), file.settings) == 2 and not any(
            map(_holds_records, value.values())
        ):
            return {"line 1": value}
        lists = list(islice((it for it in value if _holds_records(value[it])), 2))
        key, value = (lists[0], value[lists[0]]) if len(lists) == 1 else ("", None)
    listed = value if isinstance(value, list) else []
    return {f"{key}[{at}]" if key else f"item {at}": it for at, it in enumerate(listed)}


def _keys(records: dict[str, Any]) -> list[str]:
    keys = {key: None for it in records.values() if isinstance(it, dict) for key in it}
    return list(islice(keys, _MOST_KEYS))


def _row(where: str, record: Any, names: list[str], columns: Columns) -> Row:
    if not isinstance(record, dict):
        return where, record if isinstance(record, Unusable) else Unusable("it is not a record")
    if record and record.get(names[columns.photo]) is None:
        return where, Unusable(f"it has no {names[columns.photo]!r}")
    return where, [record.get(name) for name in names]


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(it, dict) for it in value[:1])


def _unwrapped(value: Any) -> Any:
    """Also takes `{"captions": [...]}`."""
    if isinstance(value, dict):
        return next((value[it] for it in ("captions", "caption", "text") if it in value), value)
    return value


def _holds_text(value: Any) -> bool:
    captions = captions_in(_unwrapped(value))
    return any(isinstance(it, str) and any(map(str.isalpha, it)) for it in captions)
