"""Reads all of a dataset's annotation files into examples, and finds their photos."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tfscst.config.settings import DataSettings
from tfscst.data.examples import Dataset, Example, Skipped, too_many_lost
from tfscst.data.folders import Folder
from tfscst.data.locating import PhotoFinder, dataset_root
from tfscst.data.names import split_in_name, split_of_folder
from tfscst.data.readers.parts import read_parts
from tfscst.data.readers.search import detect_layout
from tfscst.data.readers.split_lists import apply_split_lists, check_unused_lists
from tfscst.runs.older_formats.reading import ReadingRules, reading_rules
from tfscst.support.errors import InputError


def read_and_locate(
    source: Path, images: Path | None, settings: DataSettings, cache_root: Path
) -> Dataset:
    """Reads every annotation file and finds the photos, keeping any splits that the data names."""
    rules = reading_rules(settings)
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
            folders = list_folders if rules.finds_more_splits else list_folders[:1]
            dataset.skipped += apply_split_lists(examples, folders, part.file)
        notes = PhotoFinder(settings, part.path, source).locate(examples, part.split)
        dataset.notes = list(dict.fromkeys([*dataset.notes, *part.notes, *notes]))
        dataset.examples += examples
        dataset.files.update(*(shard.file.paths_read for shard in part.shards))
    if not any(example.split for example in dataset.examples):
        _split_by_folder(dataset.examples, images or root, rules)
    if not split_in_name(parts[0].path, rules):
        check_unused_lists(dataset, list_folders, rules)
    _set_root(dataset.examples, [root, images or root], cache_root)
    _skip_confused_urls(dataset)
    dataset.examples = _merge_repeats(dataset.examples)
    return dataset


def _split_by_folder(examples: list[Example], root: Path, rules: ReadingRules) -> None:
    """Takes the splits from folders such as `train/` and `val/`, if those name several splits."""
    splits = {}
    for folder in {example.photo.parts[:-1] for example in examples}:
        below_root = folder[len(root.parts) :] if Path(*folder).is_relative_to(root) else ()
        named = (split_of_folder(name, rules) for name in below_root)
        splits[folder] = next(filter(None, named), None)
    if len(set(splits.values()) - {None}) > 1:
        for example in examples:
            example.split = splits[example.photo.parts[:-1]]


def _set_root(examples: list[Example], roots: Sequence[Path], cache_root: Path) -> None:
    """Names the photos from the first root that has them all, or else from their common folder."""
    folders = {example.photo.parts[:-1] for example in examples if not example.lost}
    common = Path(os.path.commonpath([Path(*folder) for folder in folders] or roots[-1:]))
    # The folders of the photos that came as bytes are only places in this machine's cache.
    if not common.is_relative_to(cache_root / "photos"):
        root = next(filter(common.is_relative_to, roots), common)
        for example in examples:
            example.root = root


def _skip_confused_urls(dataset: Dataset) -> None:
    """Skips the examples whose different URLs lead to one file, since it can show only one."""
    by_photo = defaultdict(list)
    for example in dataset.examples:
        if example.url:
            by_photo[example.photo].append(example)
    confused = {}
    for group in by_photo.values():
        if len({each.url for each in group}) > 1 and len({each.id for each in group}) > 1:
            for example in group:
                why = f"other URLs also end in {example.name}"
                confused[id(example)] = Skipped(example.where, why)
    if confused and too_many_lost(list(confused), len(dataset.examples)):
        where, why = next(iter(confused.values()))
        raise InputError(
            f"{dataset.source}: the URLs of {len(confused):,} of {len(dataset.examples):,} photos "
            f"do not tell their files apart ({where}: {why}). Save each photo under a name of its "
            "own, and give those names in a column `file_name`."
        )
    dataset.skipped += confused.values()
    dataset.examples = [example for example in dataset.examples if id(example) not in confused]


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
