"""Joins several datasets into one. Each keeps the splits that it has by itself."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tfscst.config.data import DataSettings
from tfscst.data.datasets import load_dataset, require_photos
from tfscst.data.examples import Dataset, Example
from tfscst.support.errors import InputError


def load_datasets(
    first: DataSettings, more: Sequence[DataSettings], cache_dir: str | None
) -> Dataset:
    """Loads one dataset, or several as one.

    If only the first names a folder of `images`, each dataset's photos are looked for in its own
    folder first, and then in that one.
    """
    if not more:
        return load_dataset(first, cache_dir)
    shared = None if any(settings.images for settings in more) else first.images
    common = {"features": first.features, "rules": first.rules}
    parts = [
        _load_part(settings.model_copy(update=common), shared, cache_dir)
        for settings in (first, *more)
    ]
    if len({part.found_features for part in parts}) > 1:
        raise InputError(
            "Only some of the datasets have photos, or they have different ready-made features. "
            "Give photos for all, or one folder of --features for all."
        )
    by_photo: dict[Path, Example] = {}
    for example in (example for part in parts for example in part.examples):
        # A photo that two datasets have stays in its first split, so it is never in two.
        known = by_photo.setdefault(example.photo, example)
        known.captions += [text for text in example.captions if text not in known.captions]
    ids: set[str] = set()
    for example in by_photo.values():
        example.id = str(example.photo) if str(example.id) in ids else example.id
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


def _load_part(settings: DataSettings, shared_images: str | None, cache_dir: str | None) -> Dataset:
    def load(images: str | None) -> Dataset:
        dataset = load_dataset(settings.model_copy(update={"images": images}), cache_dir)
        # Checked here, since a small dataset's missing photos would go unnoticed in the mixture.
        require_photos(dataset, ["train", "val"])
        return dataset

    if shared_images:
        with suppress(InputError):
            if not (dataset := load(None)).found_features:
                return dataset
    return load(shared_images or settings.images)
