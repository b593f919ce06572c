"""Joins several datasets into one. Each keeps the splits that it has by itself."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfscst.data.examples import Dataset, Example
from tfscst.support.errors import InputError


def mix(parts: Sequence[Dataset]) -> Dataset:
    """Returns the datasets as one, in which a photo that several of them list has all captions."""
    if len({part.found_features for part in parts}) > 1:
        raise InputError(
            "Only some of the datasets have photos, or they have different ready-made features. "
            "Give photos for all, or one folder of --features for all."
        )
    by_photo: dict[Path, Example] = {}
    ids: set[str] = set()
    for number, part in enumerate(parts, start=1):
        for example in part.examples:
            # A photo that two datasets have stays in its first split, so it is never in two.
            known = by_photo.setdefault(example.photo, example)
            known.captions += [text for text in example.captions if text not in known.captions]
            if known is example:
                example.id = f"{number}/{example.name}" if str(example.id) in ids else example.id
                ids.add(str(example.id))
    notes = [f"{part.source.name}: {note}" for part in parts for note in part.notes]
    sizes = (f"{len(part.examples):,} photos of {part.source}" for part in parts)
    return replace(
        parts[0],
        examples=list(by_photo.values()),
        skipped=[entry for part in parts for entry in part.skipped],
        missing=[example for part in parts for example in part.missing],
        files={file for part in parts for file in part.files},
        notes=[*notes, f"Mixing {' and '.join(sizes)}."],
    )
