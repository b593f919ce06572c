"""Loads a `Dataset`: detects the layout, reads the captions, finds photos and assigns splits."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from tfscst.config.data import DataSettings
from tfscst.config.settings import DEMO_DATA, cache_folder
from tfscst.data.annotations import read_and_locate, read_parts
from tfscst.data.duplicates import DuplicateFinder
from tfscst.data.examples import Dataset, Example, Skipped, too_many_lost
from tfscst.data.feature_search import find_features
from tfscst.data.folders import Folder
from tfscst.data.layouts import dataset_root, detect_layout
from tfscst.data.splits import assign_splits, sort_and_limit
from tfscst.support.errors import InputError
from tfscst.support.files import absolute, json_digest
from tfscst.support.garbage import without_garbage_collection
from tfscst.support.terminal import log


def load_dataset(settings: DataSettings, cache_dir: str | None = None) -> Dataset:
    """Reads a dataset's annotations, finds their photos and assigns the splits.

    Examples without a usable photo go to `Dataset.missing`. Call `require_photos` to refuse a
    dataset that has too many of them.
    """
    source = _source_path(str(settings.path), cache_dir)
    images = absolute(settings.images) if settings.images else None
    if images and not images.is_dir():
        raise InputError(f"--images {images}: no such folder. Check the path.")
    with without_garbage_collection():
        dataset = read_and_locate(source, images, settings, cache_folder(cache_dir))
        if not (settings.features or images) and all(example.lost for example in dataset.examples):
            dataset.found_features = find_features(Folder(dataset_root(source)), dataset.examples)
        reads_photos = not (settings.features or dataset.found_features)
        if not reads_photos:
            for example in dataset.examples:
                example.lost = None
        finder = DuplicateFinder(
            example for example in dataset.examples if reads_photos and not example.lost
        )
        dataset.set_lost_aside()
        assign_splits(dataset, finder)
        # Missing photos count towards the limit, so that it does not distort their share.
        kept = sort_and_limit(dataset.listed, settings.limit, settings.limit_by)
    if settings.caption_limit:
        for example in (example for example in kept if example.split == "train"):
            # Choose by hash, because files often list an image's captions alphabetically.
            example.captions = sorted(example.captions, key=json_digest)[: settings.caption_limit]
    dataset.examples = [example for example in kept if not example.lost]
    dataset.missing = [example for example in kept if example.lost]
    if dataset.found_features:
        dataset.notes.append(f"The features in {dataset.found_features} stand in for the photos.")
    return dataset


def load_references(path: str | Path, settings: DataSettings | None = None) -> list[Example]:
    """Reads annotations for scoring, without looking for photos or assigning splits."""
    with without_garbage_collection():
        parts = detect_layout(_source_path(str(path), None), settings or DataSettings(), None)
        examples_by_part, skipped = read_parts(parts)
    warn_of_skipped(skipped)
    for note in dict.fromkeys(note for part in parts for note in part.notes):
        log.info(note)
    return list(chain.from_iterable(examples_by_part))


def warn_of_skipped(skipped: Sequence[Skipped]) -> None:
    """Logs one warning that counts the skipped entries and quotes the first, if there are any."""
    if skipped:
        where, why = skipped[0]
        log.warning(
            f"Skipped {len(skipped):,} of the annotations' entries, such as {where}: {why}. "
            "`tfscst data` lists them."
        )


def require_photos(dataset: Dataset, splits: Iterable[str]) -> None:
    """Raises `InputError` if one of `splits` lacks too many photos. `all` means every split."""
    for split in (unicodedata.normalize("NFC", split) for split in splits):
        present, missing = (
            [example for example in examples if split in (example.split, "all")]
            for examples in (dataset.examples, dataset.missing)
        )
        total = len(present) + len(missing)
        if missing and too_many_lost(missing, total):
            photos = "photos" if split == "all" else f"{split} photos"
            remedy = "Name their folder with --images DIR, and check that the download is whole."
            if (first := missing[0]).url:
                remedy = (
                    "The annotations give URLs, and nothing is downloaded. Save the photos under "
                    "their URLs' file names, in their URLs' folders where names repeat, and name "
                    "the top folder with --images DIR."
                )
            raise InputError(
                f"{dataset.source} ({dataset.layout}): {len(missing):,} of {total:,} {photos} were "
                f"not found or cannot be used, such as {first.photo} ({first.where}: "
                f"{first.lost}). {remedy}"
            )


def _source_path(path: str, cache_dir: str | None) -> Path:
    if path == DEMO_DATA:
        from tfscst.data.demo import demo_folder  # NumPy and Pillow are slow to import

        return demo_folder(cache_folder(cache_dir))
    return absolute(path)
