"""Loads a `Dataset`: detects the layout, reads the captions, finds photos and assigns splits."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from tfscst.config.data import DataSettings
from tfscst.config.settings import DEMO_DATA, cache_folder
from tfscst.data.duplicates import DuplicateFinder
from tfscst.data.examples import Dataset, Example, Skipped, too_many_lost
from tfscst.data.feature_search import find_features
from tfscst.data.folders import Folder
from tfscst.data.layouts import Opened, Part, dataset_root, detect_layout
from tfscst.data.locating import locate_photos, skip_confused_urls
from tfscst.data.names import split_of_folder
from tfscst.data.readers.base import LAYOUT_OPTIONS, NEEDED_SPLITS, Fit, Record, skip_if_unreadable
from tfscst.data.readers.collecting import collect
from tfscst.data.split_lists import apply_split_lists, warn_of_unused_lists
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
        dataset = _read_and_locate(source, images, settings, cache_folder(cache_dir))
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
        examples_by_part, skipped = _read_parts(parts)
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


def _read_and_locate(
    source: Path, images: Path | None, settings: DataSettings, cache_root: Path
) -> Dataset:
    """Reads every annotation file and finds the photos, keeping any splits that the data names."""
    parts = detect_layout(source, settings, cache_root)
    layouts = dict.fromkeys(shard.layout for part in parts for shard in part.shards if shard.layout)
    examples_by_part, skipped = _read_parts(parts)
    dataset = Dataset(", ".join(layouts), source, examples=[], skipped=skipped)
    annotation_files = {path for part in parts for path in part.paths_read}
    folder = Folder(parts[0].path if parts[0].path.is_dir() else parts[0].path.parent)
    for part, examples in zip(parts, examples_by_part, strict=True):
        if len(parts) > 1:
            for example in examples:
                example.split = example.split or part.split
        elif not any(example.split for example in examples):
            dataset.skipped += apply_split_lists(examples, folder, part.shards[0].file.read)
        root_paths = [images] if images else [dataset_root(part.path), dataset_root(source)]
        roots = [Folder(path) for path in dict.fromkeys(root_paths)]
        notes = locate_photos(examples, roots, part.split, bool(images)) if examples else []
        dataset.notes = list(dict.fromkeys([*dataset.notes, *part.notes, *notes]))
        dataset.examples += examples
        dataset.files |= part.paths_read
    if not any(example.split for example in dataset.examples):
        _split_by_folder(dataset.examples, images or dataset_root(source))
    if not any(example.split for example in dataset.examples) and not parts[0].split:
        warn_of_unused_lists(folder, annotation_files)
    skip_confused_urls(dataset)
    dataset.examples = _merge_repeats(dataset.examples)
    return dataset


def _read_parts(parts: Sequence[Part]) -> tuple[list[list[Example]], list[Skipped]]:
    """Returns each part's examples that have captions, and everything that was left out.

    If there is a training or validation file, another split, such as `test`, may have no captions.
    """
    is_trainable = any(part.split in ("train", "val") for part in parts)
    examples_by_part, all_skipped = [], []
    for part in parts:
        split, (file, contents) = part.split if is_trainable else None, part.shards[0]
        records = chain.from_iterable(map(_records_of, part.shards))
        examples, skipped = collect(skip_if_unreadable(records, split, file.name))
        if not examples and split in NEEDED_SPLITS:
            why = "{}: {}".format(*skipped[0]) if skipped else "it has no rows"
            raise InputError(
                f"{file.path} ({contents.layout}) holds no captions: {why}. Check the file."
            )
        examples_by_part.append(examples)
        all_skipped += skipped
    return examples_by_part, all_skipped


def _records_of(shard: Opened) -> Iterable[Record | Skipped]:
    file, contents = shard
    if contents.fit <= Fit.NO:
        return [Skipped(file.name, "it has no captions in a known layout")]
    for option in LAYOUT_OPTIONS:
        if getattr(file.settings, option) and option not in contents.options:
            raise InputError(
                f"{file.path}: data.{option} does not apply to its layout ({contents.layout}). "
                "Leave that setting out."
            )
    return contents.records


def _split_by_folder(examples: list[Example], root: Path) -> None:
    """Takes the splits from folders such as `train/` and `val/`, if those name several splits."""
    splits: dict[tuple[str, ...], str | None] = {}
    for parts in {example.photo.parts[:-1] for example in examples}:
        below = parts[len(root.parts) :] if parts[: len(root.parts)] == root.parts else ()
        splits[parts] = next(filter(None, map(split_of_folder, below)), None)
    if len(set(splits.values()) - {None}) > 1:
        for example in examples:
            example.split = splits[example.photo.parts[:-1]]


def _merge_repeats(examples: list[Example]) -> list[Example]:
    """Merges the examples that name the same photo, unless they name different splits."""
    splits = {str(example.photo): example.split for example in examples if example.split}
    merged: dict[tuple[str, str | None], Example] = {}
    for example in examples:
        example.split = example.split or splits.get(str(example.photo))
        first = merged.setdefault((str(example.photo), example.split), example)
        if first is not example:
            first.captions += example.captions
            first.groups += example.groups
    return list(merged.values())
