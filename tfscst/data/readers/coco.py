"""COCO's captions and Karpathy's splits of them: two JSON shapes whose keys are fixed."""

from collections.abc import Iterator
from typing import Any

from tfscst.data.examples import Skipped
from tfscst.data.readers.base import AnnotationFile, Contents, Fit, Record, as_id, as_text
from tfscst.data.readers.cells import captions_in
from tfscst.support.errors import InputError, suggest

_ID, _OPTIONAL_TEXT, _CAPTION = int | float | str, str | None, str | list | None


def open_coco(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens `images[]`, and `annotations[]` that refer to them by id."""

    def records() -> Iterator[Record | Skipped]:
        by_id: dict[str, Record] = {}
        for where, image in _items(file, value, "images"):
            image_id = as_id(_get(image, "id", _ID, where))
            if str(image_id) in by_id:
                raise InputError(f"{where}: the id {image_id} is repeated. Give each its own.")
            # References for scoring often name no files.
            default_name = {"file_name": image.get("coco_url") or str(image_id)}
            name = _get(default_name | image, "file_name", str, where)
            split, group = as_text(image.get("split")), _group(file, image, where)
            by_id[str(image_id)] = Record(where, name, (), split, image_id, group)
        yield from by_id.values()
        for where, annotation in _items(file, value, "annotations"):
            written = _get(annotation, "image_id", _ID, where)
            key = str(written) if type(written) is int else as_text(written)
            caption = _get(annotation, "caption", _CAPTION, where)
            captions = captions_in([caption]) if isinstance(caption, list) else (caption,)
            if annotation.get("is_rejected") or annotation.get("is_precanned"):  # in VizWiz
                flag = "is_rejected" if annotation.get("is_rejected") else "is_precanned"
                yield Skipped(where, f"the caption is marked {flag}")
            elif record := by_id.get(key):
                yield Record(where, record.photo, captions, record.split, record.id)
            else:
                yield Skipped(where, f"no image has the id {key}")

    if not {"images", "annotations"} <= value.keys():
        return Contents("", Fit.NO)
    annotations = value["annotations"]
    first = annotations[0] if annotations and isinstance(annotations, list) else None
    fit = Fit.SURE if isinstance(first, dict) and "caption" in first else Fit.PERHAPS
    return Contents("COCO captions JSON", fit, records(), ("group_by",))


def open_karpathy(file: AnnotationFile, value: dict[str, Any]) -> Contents:
    """Opens `images[]`, each with its split and its `sentences[]`."""

    def records() -> Iterator[Record]:
        for where, image in _items(file, value, "images"):
            name, group = _get(image, "filename", str, where), _group(file, image, where)
            image = {"filepath": "", "split": "", "cocoid": name, **image}
            folder = _get(image, "filepath", _OPTIONAL_TEXT, where)
            yield Record(
                where,
                f"{folder}/{name}" if folder else name,
                [_sentence(item, where) for item in _get(image, "sentences", list, where)],
                _get(image, "split", _OPTIONAL_TEXT, where) or "",
                as_id(_get(image, "cocoid", _ID, where)),
                group,
            )

    images = value.get("images")
    has_sentences = isinstance(images, list) and any(
        isinstance(image, dict) and "sentences" in image for image in images
    )
    return Contents(
        "Karpathy JSON", Fit.SURE if has_sentences else Fit.NO, records(), ("group_by",)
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
    if (key := file.settings.group_by) and key not in image:
        raise InputError(f"{where} has no '{key}' for data.group_by. {suggest(key, image)}")
    return as_text(image[key]) if key else ""
