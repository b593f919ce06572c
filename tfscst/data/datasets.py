"""Loads a `Dataset`: detects the layout, reads the captions, finds photos and assigns splits."""

import stat
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tfscst.config.data import DataSettings
from tfscst.config.settings import DEMO_DATA
from tfscst.data import splits
from tfscst.data.annotations import read_and_locate, read_parts
from tfscst.data.examples import Dataset, Example, Skipped, too_many_lost
from tfscst.data.feature_search import find_features
from tfscst.data.folders import Folder
from tfscst.data.layouts import detect_layout
from tfscst.data.locating import dataset_root
from tfscst.data.mixing import mix
from tfscst.data.splits import NO_CHECKS, ContentChecks
from tfscst.runs.split import SplitChoices
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError
from tfscst.support.files import absolute, json_digest
from tfscst.support.garbage import without_garbage_collection
from tfscst.support.terminal import log


def load_dataset(settings: DataSettings, cache_dir: str | None = None) -> Dataset:
    """Reads one dataset's annotations, finds their photos and assigns the splits."""
    return load_datasets(settings, [], cache_dir)


@without_garbage_collection()
def load_datasets(
    first: DataSettings,
    more: Sequence[DataSettings],
    cache_dir: str | None,
    stored: Sequence[SplitChoices] | None = None,
    checks: ContentChecks = NO_CHECKS,
) -> Dataset:
    """Loads one dataset, or several as one. Each is split as it would be alone.

    Examples without a usable photo go to `Dataset.missing`. Call `require_photos` to refuse a
    dataset that has too many of them. If only the first names a folder of `images`, each dataset's
    photos are looked for in its own folder first, and then in that one.

    Args:
        stored: a run's choices of splits, in place of new ones. If it is empty, the splits are
            just as the annotations name them.
        checks: what else keeps a photo out of a new run's splits.
    """
    common = {"features": first.features, "rules": first.rules}
    every = [settings.model_copy(update=common) for settings in (first, *more)]
    shared = first.images if more and not any(settings.images for settings in more) else None
    parts = [_read_near_or_in(shared, settings, cache_dir) for settings in every]
    has_photos = not (first.features or any(part.found_features for part in parts))
    cache_root = cache_folder(cache_dir) if has_photos else None
    if stored is None:
        choices = [splits.choose_held_out(part, first.rules, cache_root, checks) for part in parts]
    else:
        choices = [*stored, *(SplitChoices() for _ in parts)][: len(parts)]
    for part, settings, chosen in zip(parts, every, choices, strict=True):
        splits.hold_out(part, chosen)
        _apply_limits(part, settings)
        if more:  # a small dataset's missing photos would go unnoticed in the mixture
            require_photos(part, ["train", "val"])
    is_new = stored is None and first.rules > 1
    leaks = splits.find_leaks(parts, cache_root, checks) if is_new else {}
    for part, chosen in zip(parts, choices, strict=True):
        chosen.left_out |= {
            each.key: leaks[each.photo] for each in part.examples if each.photo in leaks
        }
        splits.leave_out(part, chosen)
    return replace(mix(parts) if more else parts[0], choices=choices)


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


def require_photos(dataset: Dataset, names: Iterable[str]) -> None:
    """Raises `InputError` if a named split lacks too many photos. `all` means every split."""
    for split in (unicodedata.normalize("NFC", name) for name in names):
        present, missing = (
            [example for example in examples if split in (example.split, "all")]
            for examples in (dataset.examples, dataset.missing)
        )
        total = len(present) + len(missing)
        if missing and too_many_lost(missing, total):
            photos = "photos" if split == "all" else f"{split} photos"
            remedy = "Name their folder with --images DIR, and check that the download is whole."
            if dataset.images:
                remedy = f"Check that {dataset.images} is their folder, and that it is whole."
            if (first := missing[0]).url:
                folder = (
                    f"put those in {dataset.images}"
                    if dataset.images
                    else "name the top folder with --images DIR"
                )
                remedy = (
                    "The annotations give URLs, and nothing is downloaded. Save the photos under "
                    "their URLs' file names, in their URLs' folders where names repeat, and "
                    f"{folder}."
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


def _read_near_or_in(images: str | None, settings: DataSettings, cache_dir: str | None) -> Dataset:
    """Reads a dataset whose photos lie in its own folder, or else in `images`."""
    if not images:
        return _read(settings, cache_dir)
    with suppress(InputError):
        dataset = _read(settings.model_copy(update={"images": None}), cache_dir)
        require_photos(dataset, ["train", "val"])
        if not dataset.found_features:
            return dataset
    return _read(settings.model_copy(update={"images": images}), cache_dir)


def _read(settings: DataSettings, cache_dir: str | None) -> Dataset:
    """Reads a dataset and finds its photos. Its splits are those that it names."""
    source = _source_path(str(settings.path), cache_dir)
    images = absolute(settings.images) if settings.images else None
    if images and not images.is_dir():
        raise InputError(f"--images {images}: no such folder. Check the path.")
    dataset = read_and_locate(source, images, settings, cache_folder(cache_dir))
    if not (settings.features or images) and all(example.lost for example in dataset.examples):
        dataset.found_features = find_features(Folder(dataset_root(source)), dataset.examples)
    reads_photos = not (settings.features or dataset.found_features)
    for example in dataset.examples:
        example.lost = (example.lost or _why_unusable(example)) if reads_photos else None
    dataset.set_lost_aside()
    splits.take_own_splits(dataset)
    if dataset.found_features:
        dataset.notes.append(f"The features in {dataset.found_features} stand in for the photos.")
    return dataset


def _why_unusable(example: Example) -> str | None:
    try:
        status = example.photo.stat()
    except OSError as error:
        return f"the photo {example.name} cannot be read ({error.strerror})"
    if not stat.S_ISREG(status.st_mode):  # reading a named pipe would never end
        return f"the photo {example.name} is not a regular file"
    return None if status.st_size else f"the photo {example.name} is empty"


def _apply_limits(dataset: Dataset, settings: DataSettings) -> None:
    # Missing photos count towards the limit, so that it does not distort their share.
    kept = splits.sort_and_limit(dataset.listed, settings.limit, settings.limit_by)
    if settings.caption_limit:
        for example in (example for example in kept if example.split == "train"):
            # Choose by hash, because files often list an image's captions alphabetically.
            example.captions = sorted(example.captions, key=json_digest)[: settings.caption_limit]
    dataset.examples = [example for example in kept if not example.lost]
    dataset.missing = [example for example in kept if example.lost]
