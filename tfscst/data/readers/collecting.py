"""Turns the records of any format into examples, one for each photo and split."""

import re
from collections.abc import Iterable
from pathlib import Path

from tfscst.data.examples import Example, Skipped
from tfscst.data.names import URL, photo_path, split_name
from tfscst.data.readers.base import AnnotationFile, Record, Unusable, check_length
from tfscst.data.readers.markup import without_html
from tfscst.support.errors import InputError
from tfscst.text.treebank import tokenize

LONGEST_NAME = 4_096
_TOO_DEEP_TO_PARSE = re.compile(r"(?:\[\s*){100}")


def collect(
    records: Iterable[Record | Skipped], file: AnnotationFile
) -> tuple[list[Example], list[Skipped]]:
    """Returns the examples, with or without captions, and everything that was left out."""
    examples: dict[object, Example] = {}
    skipped = []
    for record in records:
        if isinstance(record, Skipped):
            skipped.append(record)
            continue
        where, photo, captions, split, image_id, group = record
        if (example := examples.get(key := (photo, split, image_id))) is None:
            example = examples[key] = new_example(record, file.settings.rules)
        if group and group not in example.groups:
            example.groups += (group,)
        for caption in captions:
            if isinstance(caption, Unusable):
                skipped.append(Skipped(where, caption.why))
                continue
            caption = plain_caption(caption or "", where, file)
            if caption[:1].isalnum() or tokenize(caption):
                example.captions.append(caption)
            else:
                why = "the caption has no words" if caption else "the caption is blank"
                skipped.append(Skipped(where, why))
    reported = {entry.where for entry in skipped}
    skipped += [
        Skipped(example.where, f"{example.name} has no captions")
        for example in examples.values()
        if not example.captions and example.where not in reported
    ]
    return list(examples.values()), skipped


def plain_caption(caption: str, where: str, file: AnnotationFile) -> str:
    """Returns a caption without HTML, or raises `InputError` if it is past a limit."""
    caption = caption.strip()
    check_length(caption, where)
    if file.settings.rules == 1:
        return caption
    if caption.startswith("[") and _TOO_DEEP_TO_PARSE.match(caption):
        raise InputError(f"{where}: the caption nests too deeply. Write it as a plain text.")
    plain = without_html(caption)
    if plain != caption:
        file.note("Captions that are HTML are read without their tags.")
    return plain


def new_example(record: Record, rules: int) -> Example:
    """Returns the example of a record's photo, still without captions."""
    where, photo, split = record.where, record.photo, split_name(record.split, rules) or None
    image_id = str(photo) if record.id is None else record.id
    if isinstance(photo, Path):
        return Example(image_id, photo, where, split)
    if len(photo) > LONGEST_NAME:
        raise InputError(
            f"{where}: a photo's name of {len(photo):,} characters; the limit is "
            f"{LONGEST_NAME:,}. Name the photo's file there."
        )
    url = URL.match(photo := photo.strip())
    return Example(image_id, photo_path(photo), where, split, url=url["address"] if url else None)
