"""Turns the records of any format into examples, one for each photo and split."""

from collections.abc import Iterable
from pathlib import Path

from tfscst.data.examples import Example, Skipped
from tfscst.data.names import URL, photo_path, split_name
from tfscst.data.readers.base import Record, Unusable, check_length
from tfscst.support.errors import InputError
from tfscst.text.treebank import tokenize

_LONGEST_NAME = 4_096


def collect(records: Iterable[Record | Skipped]) -> tuple[list[Example], list[Skipped]]:
    """Returns the examples that have captions, and everything that was left out."""
    examples: dict[object, Example] = {}
    skipped = []
    for record in records:
        if isinstance(record, Skipped):
            skipped.append(record)
            continue
        where, photo, captions, split, image_id, group = record
        if (example := examples.get(key := (photo, split, image_id))) is None:
            example = examples[key] = _new_example(record)
        if group and group not in example.groups:
            example.groups += (group,)
        for caption in captions:
            if isinstance(caption, Unusable):
                skipped.append(Skipped(where, caption.why))
                continue
            check_length(caption := (caption or "").strip(), where)
            if caption[:1].isalnum() or tokenize(caption):
                example.captions.append(caption)
            else:
                why = "the caption has no words" if caption else "the caption is blank"
                skipped.append(Skipped(where, why))
    reported = {entry.where for entry in skipped}
    skipped += [
        Skipped(example.where, f"{example.photo.name} has no captions")
        for example in examples.values()
        if not example.captions and example.where not in reported
    ]
    return [example for example in examples.values() if example.captions], skipped


def _new_example(record: Record) -> Example:
    where, photo, split = record.where, record.photo, split_name(record.split) or None
    image_id = str(photo) if record.id is None else record.id
    if isinstance(photo, Path):
        return Example(image_id, photo, where, split)
    if len(photo) > _LONGEST_NAME:
        raise InputError(
            f"{where}: a photo's name of {len(photo):,} characters; the limit is "
            f"{_LONGEST_NAME:,}. Name the photo's file there."
        )
    url = URL.match(photo := photo.strip())
    return Example(image_id, photo_path(photo), where, split, url=url["address"] if url else None)
