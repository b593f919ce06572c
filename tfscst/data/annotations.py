"""Reads all of a dataset's annotation files into examples, and finds their photos."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from tfscst.config.data import DataSettings
from tfscst.data.examples import Dataset, Example, Skipped
from tfscst.data.folders import Folder
from tfscst.data.layouts import Opened, Part, dataset_root, detect_layout
from tfscst.data.locating import locate_photos, skip_confused_urls
from tfscst.data.names import split_of_folder
from tfscst.data.readers.base import LAYOUT_OPTIONS, NEEDED_SPLITS, Fit, Record, skip_if_unreadable
from tfscst.data.readers.collecting import collect
from tfscst.data.split_lists import apply_split_lists, warn_of_unused_lists
from tfscst.support.errors import InputError


def read_and_locate(
    source: Path, images: Path | None, settings: DataSettings, cache_root: Path
) -> Dataset:
    """Reads every annotation file and finds the photos, keeping any splits that the data names."""
    parts = detect_layout(source, settings, cache_root)
    layouts = dict.fromkeys(shard.layout for part in parts for shard in part.shards if shard.layout)
    examples_by_part, skipped = read_parts(parts)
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


def read_parts(parts: Sequence[Part]) -> tuple[list[list[Example]], list[Skipped]]:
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
