"""JSON and JSON Lines, in the shapes that captions come in, COCO's and Karpathy's among them."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tfscst.data.examples import Skipped
from tfscst.data.names import split_in_name, split_of_folder
from tfscst.data.readers.base import (
    COLUMN_OPTIONS,
    UNKNOWN,
    AnnotationFile,
    Contents,
    Entries,
    Fit,
    Record,
    Unusable,
    as_id,
    as_text,
    best_of,
    skip_if_unreadable,
)
from tfscst.data.readers.cells import (
    captions_in,
    keys_in,
    names_a_photo,
    parsed,
    photos_listed,
    value_at,
)
from tfscst.data.readers.rows import RowReader, read_table
from tfscst.data.readers.tables import Columns, Rows, Table, fit_of_names, is_caption_name
from tfscst.support.errors import InputError, suggest
from tfscst.support.files import explaining_json, with_unique_keys

_MOST_KEYS = 1_000
_KEYS_JUDGED = 50
_MOST_BROKEN_LINES = 1_000  # each costs time, since its error counts the lines before it
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')
_NOT_A_SEPARATOR = re.compile(r"[^\s,]")
_ID = int | float | str
_CAPTION = str | list | None


def open_json(file: AnnotationFile, text: str) -> Contents | None:
    """Opens a file of one JSON value or of several in a row. Returns None if it is not JSON."""
    suffix = file.path.suffix.lower()
    is_lines = suffix in (".jsonl", ".ndjson")
    if not (is_lines or suffix == ".json" or _JSON_START.match(text)):
        return None
    with explaining_json(file.path):
        values = _decode(text, is_lines)
    if len(values) == 1:
        ((_, value),) = values
        if not (is_lines and isinstance(value, dict)):
            return _open_value(file, value, key="")
    return _open_records(file, values)


def _decode(text: str, is_lines: bool) -> list[tuple[str, Any]]:
    """Returns the consecutive values and their places. A broken line among others is unusable."""
    decoder = json.JSONDecoder(object_pairs_hook=_as_object, strict=False)
    values: list[tuple[str, Any]] = []
    errors: list[Exception] = []
    line = 1
    start = 0
    end = 0
    while next_value := _NOT_A_SEPARATOR.search(text, end):
        line += text.count("\n", start, next_value.start())
        start = next_value.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            errors.append(error)
            end = text.find("\n", start) + 1 or len(text)
            is_record = text[start] == "{" and (values or text[start:end].rstrip()[-1] == "}")
            is_one_of_many = is_lines or is_record or len(values) > 1
            if not is_one_of_many or len(errors) > _MOST_BROKEN_LINES:
                raise errors[0] from None
            value = Unusable("the line is not one whole JSON value, or repeats a key")
        values.append((f"line {line}", value))
    if errors and len(errors) == len(values):
        raise errors[0]
    return values


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        return with_unique_keys(pairs)  # which raises; calling it for every object would be slow
    if "raw" in values:
        values.pop("tokens", None)  # most of a Karpathy file, and not needed beside the text
    return values


def _open_value(file: AnnotationFile, value: Any, key: str) -> Contents:
    """Opens a JSON value in the shape that fits it best. `key` is its key in the file, if any."""
    if isinstance(value, list):
        places = (f"{key}[{index}]" if key else f"item {index}" for index in range(len(value)))
        return _open_records(file, list(zip(places, value, strict=True)))
    if not isinstance(value, dict) or not value:
        return UNKNOWN
    shapes = [_open_coco_or_karpathy, _open_splits, _open_wrapped]
    if file.rules.weighs_contents:
        shapes += [_open_groups, _open_keyed]
    return best_of(open_shape(file, value) for open_shape in [*shapes, _open_mapping])


def _open_records(file: AnnotationFile, records: list[tuple[str, Any]]) -> Contents:
    """Opens records such as `{"image": "a.jpg", "caption": "A dog"}` as the rows of a table."""

    def rows(_: Columns | None) -> Rows:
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
                yield Skipped(f"{file.name}, {place}", why)

    names = _keys_of(record for _, record in records)
    fit = max(Fit.PERHAPS, fit_of_names(names, file.settings)) if records else Fit.NO
    read = partial(read_table, file, Table(names, rows))
    return Contents("JSON records", fit, read, COLUMN_OPTIONS)


def _open_wrapped(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object that holds one list of records, or that is itself the only record."""
    keys = [key for key in value if _holds_records(value[key])]
    if len(keys) == 1 and fit_of_names(_keys_of(value[keys[0]]), file.settings):
        return _open_value(file, value[keys[0]], keys[0])
    if not keys and fit_of_names(_keys_of([value]), file.settings):
        return _open_records(file, [("line 1", value)])
    return UNKNOWN


def _open_splits(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object with a key for each split, as in `{"train": [...], "val": [...]}`."""

    def read() -> Entries:
        for key, contents in by_key.items():
            split = split_of_folder(key, file.rules) or key
            for record in skip_if_unreadable(contents.read(), split, f"{file.name}, key {key!r}"):
                if isinstance(record, Record) and not record.split:
                    record = record._replace(split=split)
                yield record
        for key in value:
            if key not in by_key and _holds_records(value[key]):
                yield Skipped(f"{file.name}, key {key!r:.80}", "it is not a split's name")

    by_key: dict[str, Contents] = {}
    for key, inner in islice(value.items(), _KEYS_JUDGED):
        is_nested = isinstance(inner, dict) or _holds_records(inner)
        if is_nested and split_in_name(Path(key), file.rules) and not names_a_photo(key):
            contents = _open_value(file, inner, key)
            if contents.fit > Fit.NO:
                by_key[key] = contents
    return best_of(by_key.values())._replace(read=read) if len(by_key) > 1 else UNKNOWN


def _open_groups(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object that has records, or captions by photo, under keys such as their classes."""
    first_keys = list(islice(value, _KEYS_JUDGED))
    if any(map(names_a_photo, first_keys)):
        return UNKNOWN
    # The key becomes a column, since it may be the photos' folder or their split.
    column = "split" if any(map(split_of_folder, first_keys)) else "key"
    records = []
    for key, group in value.items():
        for place, record in _records_of_group(group):
            if isinstance(record, dict):
                record = {column: split_of_folder(key) or key} | record
            records.append((f"{key}[{place!r:.80}]", record))
    return _open_records(file, records)


def _records_of_group(group: Any) -> Iterator[tuple[object, Any]]:
    """Yields a group's records with their places. A group that names no photo has none."""
    if _holds_records(group) and any(map(_mentions_a_photo, group)):
        yield from enumerate(group)
    elif isinstance(group, dict) and any(map(names_a_photo, group)):
        for name, cell in group.items():
            yield name, {"image": name} | (cell if isinstance(cell, dict) else {"caption": cell})


def _open_keyed(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object of the form `{"a.jpg": {"caption": "A dog"}}`, whose keys may also be ids."""
    if not all(isinstance(record, dict) for record in value.values()):
        return UNKNOWN
    key, first = next(iter(value.items()))
    names_photos = names_a_photo(key) or _mentions_a_photo(first)
    has_captions = any(map(is_caption_name, first))
    if not (names_photos or has_captions):
        return UNKNOWN
    records = [(f"key {key!r:.80}", record | {"image_id": key}) for key, record in value.items()]
    fit = Fit.SURE if names_photos and has_captions else Fit.PERHAPS
    return _open_records(file, records)._replace(layout="JSON of captions by photo", fit=fit)


def _open_mapping(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens an object of the form `{"a.jpg": ["A dog", "A puppy"]}`."""

    def rows(_: Columns | None) -> Rows:
        for name, cell in value.items():
            split = cell.get("split") if isinstance(cell, dict) else None
            yield f"{file.name}, key {name!r:.80}", (name, cell, split)

    def read() -> Entries:
        columns = Columns(photo=0, captions=[1], split=2)
        return RowReader(file, Table(("", "", ""), rows), columns).records()

    sample = list(islice(value.items(), _KEYS_JUDGED))
    captioned = [key for key, cell in sample if file.holds_results or _holds_text(cell)]
    if 2 * len(captioned) < len(sample):
        return UNKNOWN
    fit = Fit.SURE if 2 * sum(map(names_a_photo, captioned)) >= len(sample) else Fit.PERHAPS
    return Contents("JSON of captions by photo", fit, read)


def _keys_of(records: Iterable[Any]) -> list[str]:
    keys = {key: None for record in records if isinstance(record, dict) for key in record}
    return list(islice(keys, _MOST_KEYS))


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _mentions_a_photo(record: Any) -> bool:
    cells = (value_at(record, keys) for keys in keys_in(record))
    return any(names_a_photo(photos_listed(cell)[0]) for cell in cells)


def _holds_text(value: Any) -> bool:
    captions = captions_in(parsed(value))
    return any(isinstance(caption, str) and any(map(str.isalpha, caption)) for caption in captions)


def _open_coco_or_karpathy(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens the two shapes whose keys are fixed, both of which have a list of `images`."""
    images = value.get("images")
    if isinstance(images, list) and "sentences" in _keys_of(images):
        read = partial(_read_karpathy, file, value)
        return Contents("Karpathy JSON", Fit.SURE, read, options=("group_by",))
    if "images" in value and "annotations" in value:
        annotations = value["annotations"]
        has_captions = _holds_records(annotations) and "caption" in annotations[0]
        fit = Fit.SURE if has_captions else Fit.PERHAPS
        read = partial(_read_coco, file, value)
        return Contents("COCO captions JSON", fit, read, options=("group_by",))
    return UNKNOWN


def _read_coco(file: AnnotationFile, value: dict[str, Any]) -> Entries:
    """Reads `images[]`, and `annotations[]` that refer to them by id."""
    by_id: dict[str, Record] = {}
    for where, image in _items(file, value, "images"):
        image_id = as_id(_get(image, "id", _ID, where))
        if str(image_id) in by_id:
            raise InputError(f"{where}: the id {image_id} is repeated. Give each its own.")
        # References for scoring often name no files.
        default_name = {"file_name": image.get("coco_url") or str(image_id)}
        name = _get(default_name | image, "file_name", str, where)
        split = as_text(image.get("split"))
        group = _group(file, image, where)
        by_id[str(image_id)] = Record(where, name, split=split, id=image_id, group=group)
    yield from by_id.values()
    for where, annotation in _items(file, value, "annotations"):
        key = as_text(_get(annotation, "image_id", _ID, where))
        caption = _get(annotation, "caption", _CAPTION, where)
        record = by_id.get(key)
        if annotation.get("is_rejected") or annotation.get("is_precanned"):  # in VizWiz
            flag = "is_rejected" if annotation.get("is_rejected") else "is_precanned"
            yield Skipped(where, f"the caption is marked {flag}")
        elif record:
            captions = captions_in([caption]) if isinstance(caption, list) else (caption,)
            yield Record(where, record.photo, captions, record.split, record.id)
        else:
            yield Skipped(where, f"no image has the id {key}")


def _read_karpathy(file: AnnotationFile, value: dict[str, Any]) -> Entries:
    """Reads `images[]`, each with its split and its `sentences[]`."""
    for where, image in _items(file, value, "images"):
        name = _get(image, "filename", str, where)
        group = _group(file, image, where)
        image = {"filepath": "", "split": "", "cocoid": name, **image}
        folder = _get(image, "filepath", str | None, where)
        yield Record(
            where,
            photo=f"{folder}/{name}" if folder else name,
            captions=[_sentence(item, where) for item in _get(image, "sentences", list, where)],
            split=_get(image, "split", str | None, where) or "",
            id=as_id(_get(image, "cocoid", _ID, where)),
            group=group,
        )


def _sentence(sentence: Any, where: str) -> str:
    caption = sentence.get("raw") if isinstance(sentence, dict) else sentence
    if caption is None:
        caption = _get(sentence, "tokens", list, where)
    if isinstance(caption, list):
        return " ".join(map(str, caption))
    return caption if isinstance(caption, str) else _get(sentence, "raw", str, where)


def _items(file: AnnotationFile, value: dict[str, Any], key: str) -> Iterator[tuple[str, Any]]:
    """Yields the place and the value of each item in the list `key`."""
    for index, item in enumerate(_get(value, key, list, file.name)):
        yield f"{file.name}, {key}[{index}]", item


def _get(record: Any, key: str, kind: Any, where: str) -> Any:
    """Returns `record[key]`, or raises `InputError` if it is absent or not of type `kind`."""
    try:
        value = record[key]
    except (KeyError, TypeError):
        message = f"{where}: '{key}' is missing. This layout needs it on every record."
        raise InputError(message) from None
    if not isinstance(value, kind):
        expected = getattr(kind, "__name__", kind)
        raise InputError(f"{where}: '{key}' is {value!r:.40}, but must be {expected}.")
    return value


def _group(file: AnnotationFile, image: dict[str, Any], where: str) -> str:
    """Returns an image's value for `data.group_by`, which is blank without that setting."""
    key = file.settings.group_by
    if key and key not in image:
        raise InputError(f"{where} has no '{key}' for data.group_by. {suggest(key, image)}")
    return as_text(image[key]) if key else ""
