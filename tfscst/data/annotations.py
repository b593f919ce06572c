"""Reads all of a dataset's annotation files into examples, and finds their photos."""

import os
from collections.abc import Sequence
from pathlib import Path

from tfscst.config.data import DataSettings
from tfscst.data.examples import Dataset, Example, Skipped
from tfscst.data.folders import Folder
from tfscst.data.layouts import detect_layout
from tfscst.data.locating import dataset_root, locate_photos, photo_roots, skip_confused_urls
from tfscst.data.names import split_in_name, split_of_folder
from tfscst.data.parts import Part
from tfscst.data.readers.base import NEEDED_SPLITS
from tfscst.data.split_lists import apply_split_lists, check_unused_lists
from tfscst.support.errors import InputError


def read_and_locate(
    source: Path, images: Path | None, settings: DataSettings, cache_root: Path
) -> Dataset:
    """Reads every annotation file and finds the photos, keeping any splits that the data names."""
    parts = detect_layout(source, settings, cache_root)
    layouts = dict.fromkeys(shard.layout for part in parts for shard in part.shards if shard.layout)
    examples_by_part, skipped = read_parts(parts)
    dataset = Dataset(", ".join(layouts), source, examples=[], skipped=skipped, images=images)
    root = dataset_root(source)
    beside = parts[0].path if parts[0].path.is_dir() else parts[0].path.parent
    list_folders = [Folder(path) for path in dict.fromkeys([beside, root])]
    for part, examples in zip(parts, examples_by_part, strict=True):
        if len(parts) > 1:
            for example in examples:
                example.split = example.split or part.split
        elif not any(example.split for example in examples):
            folders = list_folders[:1] if settings.rules == 1 else list_folders
            dataset.skipped += apply_split_lists(examples, folders, part.file)
        roots = photo_roots(images, part.path, source)
        notes = locate_photos(examples, roots, part.split, settings)
        dataset.notes = list(dict.fromkeys([*dataset.notes, *part.notes, *notes]))
        dataset.examples += examples
        dataset.files |= part.paths_read
    if not any(example.split for example in dataset.examples):
        _split_by_folder(dataset.examples, images or root, settings.rules)
    if not split_in_name(parts[0].path, settings.rules):
        check_unused_lists(dataset.examples, list_folders, dataset.files, settings.rules)
    _set_root(dataset.examples, [root, images or root], cache_root)
    skip_confused_urls(dataset)
    dataset.examples = _merge_repeats(dataset.examples)
    return dataset


def read_parts(
    parts: Sequence[Part], keeps_uncaptioned: bool = False
) -> tuple[list[list[Example]], list[Skipped]]:
    """Returns each part's examples that have captions, and everything that was left out.

    If there is a training or validation file, another split, such as `test`, may have no captions.
    """
    is_trainable = any(part.split in ("train", "val") for part in parts)
    examples_by_part, all_skipped = [], []
    for part in parts:
        split = part.split if is_trainable else None
        listed, skipped = part.read(split)
        examples = [example for example in listed if example.captions]
        if not examples and split in NEEDED_SPLITS:
            why = "{}: {}".format(*skipped[0]) if skipped else "it has no rows"
            layout = part.shards[0].contents.layout
            raise InputError(f"{part.path} ({layout}) holds no captions: {why}. Check the file.")
        examples_by_part.append(listed if keeps_uncaptioned else examples)
        all_skipped += skipped
    return examples_by_part, all_skipped


def _split_by_folder(examples: list[Example], root: Path, rules: int) -> None:
    """Takes the splits from folders such as `train/` and `val/`, if those name several splits."""
    splits: dict[tuple[str, ...], str | None] = {}
    for parts in {example.photo.parts[:-1] for example in examples}:
        below = parts[len(root.parts) :] if parts[: len(root.parts)] == root.parts else ()
        splits[parts] = next(filter(None, (split_of_folder(name, rules) for name in below)), None)
    if len(set(splits.values()) - {None}) > 1:
        for example in examples:
            example.split = splits[example.photo.parts[:-1]]


def _set_root(examples: list[Example], roots: Sequence[Path], cache_root: Path) -> None:
    """Names the photos from the first root that has them all, or else from their shared folder."""
    folders = {example.photo.parts[:-1] for example in examples if not example.lost}
    shared = Path(*os.path.commonprefix(list(folders))) if folders else roots[-1]  # noqa: RUF071
    # The folders of the photos that came as bytes are only places in this machine's cache.
    if not shared.is_relative_to(cache_root / "photos"):
        root = next(filter(shared.is_relative_to, roots), shared)
        for example in examples:
            example.root = root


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
