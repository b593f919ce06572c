"""From a path to a `Dataset`: detect the layout, read it, find the photos, settle the splits."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tfscst.config.settings import DEMO_DATA, DataSettings, cache_folder
from tfscst.data.examples import Dataset, Example, Skipped, too_many_lost
from tfscst.data.layouts import dataset_root, detect_layout, split_in_name
from tfscst.data.photos import locate_photos
from tfscst.data.readers.base import AnnotationFile, Reader
from tfscst.data.splits import assign_splits, in_order
from tfscst.support.errors import InputError
from tfscst.support.files import absolute
from tfscst.support.terminal import log


def load_dataset(settings: DataSettings, cache_dir: str | None = None) -> Dataset:
    """Reads the annotations and finds their photos. `require_photos` judges the missing ones."""
    source = _source(str(settings.path), cache_dir)
    images = absolute(settings.images) if settings.images else None
    if images and not images.is_dir():
        raise InputError(f"--images {images}: no such folder. Check the path.")
    reader, files = detect_layout(source)
    dataset = Dataset(reader.layout, source, examples=[], skipped=[])
    for file in files:
        examples = _read_captioned(reader, file)
        split = split_in_name(file.path)
        missing = locate_photos(examples, images or dataset_root(file.path), split)
        if settings.features:  # they stand in for the photos
            missing = []
        folder = examples[0].photo.parent
        if split and split_in_name(folder) not in (None, split):
            dataset.notes.append(f"The photos of {file.path.name} are taken from {folder}.")
        if len(files) > 1:
            for example in examples:
                example.split = example.split or split
        lost = {example.photo for example in missing}
        dataset.examples += _merge_repeats([it for it in examples if it.photo not in lost])
        dataset.missing += missing
        dataset.skipped += file.skipped
    dataset.skipped += [
        Skipped(example.where, f"the photo {example.photo.name} was not found")
        for example in dataset.missing
    ]
    assign_splits(dataset)
    # The limit applies to missing photos too, so that their share stays true.
    kept = in_order(dataset.listed, settings.limit)
    lost = {example.photo for example in dataset.missing}
    dataset.examples = [example for example in kept if example.photo not in lost]
    dataset.missing = [example for example in kept if example.photo in lost]
    return dataset


def load_references(path: str | Path) -> list[Example]:
    """Reads annotations for scoring, which needs neither photos nor splits."""
    reader, files = detect_layout(_source(str(path), None))
    examples = [example for file in files for example in _read_captioned(reader, file)]
    warn_of_skipped([entry for file in files for entry in file.skipped])
    return examples


def warn_of_skipped(skipped: Sequence[Skipped]) -> None:
    if skipped:
        where, why = skipped[0]
        log.warning(
            f"Skipped {len(skipped):,} of the annotations' entries, such as {where}: {why}. "
            "`tfscst data` lists them."
        )


def require_photos(dataset: Dataset, splits: Iterable[str]) -> None:
    """Stops if too many photos of one of `splits`, which may hold `all`, were not found."""
    for split in splits:
        found, missing = (
            [example for example in examples if split in (example.split, "all")]
            for examples in (dataset.examples, dataset.missing)
        )
        total = len(found) + len(missing)
        if missing and too_many_lost(missing, total):
            photos = "photos" if split == "all" else f"{split} photos"
            raise InputError(
                f"{dataset.source} ({dataset.layout}): {len(missing):,} of {total:,} {photos} were "
                f"not found, such as {missing[0].photo}. Name their folder with --images DIR, and "
                "check that the download is whole."
            )


def _source(path: str, cache_dir: str | None) -> Path:
    if path == DEMO_DATA:
        from tfscst.data.demo import demo_folder  # NumPy and Pillow are slow to import

        return demo_folder(cache_folder(cache_dir))
    return absolute(path)


def _read_captioned(reader: Reader, file: AnnotationFile) -> list[Example]:
    examples = reader.read(file)
    for example in examples:
        if not example.captions:
            file.skip(example.where, f"{example.photo.name} has no captions")
    if captioned := [example for example in examples if example.captions]:
        return captioned
    raise InputError(f"{file.path}: it is a {reader.layout}, but holds no captions.")


def _merge_repeats(examples: list[Example]) -> list[Example]:
    """Joins the captions of records that name the same photo in the same split."""
    merged: dict[tuple[Path, str | None], Example] = {}
    for example in examples:
        first = merged.setdefault((example.photo, example.split), example)
        if first is not example:
            first.captions += example.captions
    return list(merged.values())
