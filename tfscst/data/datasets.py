"""Loads a `Dataset`: detects the layout, reads the captions, finds photos and assigns splits."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

from tfscst.config.settings import DEMO_DATA, DataSettings
from tfscst.data import splits
from tfscst.data.examples import Dataset, Example, Skipped, in_split, too_many_lost
from tfscst.data.folders import Folder
from tfscst.data.locating import PhotoFinder, dataset_root, find_features
from tfscst.data.names import common_folder, split_in_name, split_of_folder
from tfscst.data.photo_listing import why_unopenable
from tfscst.data.readers.parts import read_parts
from tfscst.data.readers.search import detect_layout
from tfscst.data.readers.split_lists import apply_split_lists, check_unused_lists
from tfscst.data.reviews import apply_review, describe_review, is_named_as_review
from tfscst.data.splits import NO_CHECKS, ContentChecks
from tfscst.runs.contents import SplitChoices
from tfscst.runs.older_formats.reading import ReadingRules, reading_rules
from tfscst.support.allocator import without_garbage_collection
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError
from tfscst.support.files import absolute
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
    """Loads one dataset, or several as one. Each is split as it would be alone, but for a review.

    Examples without a usable photo go to `Dataset.missing`. Call `require_photos` to refuse a
    dataset that has too many of them. If only the first names a folder of `images`, each dataset's
    photos are looked for in its own folder first, and then in that one.

    Args:
        stored: a run's choices of splits, in place of new ones. If it is empty, the splits are
            just as the annotations name them.
        checks: what else keeps a photo out of a new run's splits.
    """
    common = {"features": first.features, "rules": first.rules}
    all_settings = [settings.model_copy(update=common) for settings in (first, *more)]
    read: Callable[..., Dataset] = _read
    if more and first.images and not any(settings.images for settings in more):
        read = partial(_read_near_or_in, first.images)
    parts = [read(each, cache_dir, bool(index)) for index, each in enumerate(all_settings)]
    _check_reviews_come_last(parts)
    has_photos = not (first.features or any(part.found_features for part in parts))
    cache_root = cache_folder(cache_dir) if has_photos else None
    rules = reading_rules(first)
    choices = [*(stored or ()), *(SplitChoices() for _ in parts)][: len(parts)]
    reviews = {}
    for index, (part, chosen) in enumerate(zip(parts, choices, strict=True)):
        if index and part.is_review:
            require_photos(part, ["train"])
            reviews[index] = apply_review(part, parts[:index])
        elif stored is None:
            held_out = splits.choose_held_out(part, rules, cache_root, checks)
            chosen.held_out = sorted(example.key for example in held_out)
        splits.hold_out(part, chosen)
        splits.sort_and_limit(part, all_settings[index])
        if more and index not in reviews:  # a small dataset's missing photos would go unnoticed
            require_photos(part, ["train", "val"])
    leaks = {}
    if stored is None and rules.prevents_leaks:
        leaks = splits.find_leaks(parts, cache_root, checks)
    for index, (part, chosen) in enumerate(zip(parts, choices, strict=True)):
        for example in part.examples:
            if example.photo in leaks:
                chosen.left_out[example.key] = leaks[example.photo]
        splits.leave_out(part, chosen)
        if index in reviews:
            part.notes.append(describe_review(part, reviews[index]))
    return replace(_mixed(parts, rules) if more else parts[0], choices=choices)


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
    for name in names:
        split = unicodedata.normalize("NFC", name)
        listed = dataset.listed if split == "all" else in_split(dataset.listed, split)
        missing = dataset.missing if split == "all" else in_split(dataset.missing, split)
        if missing and too_many_lost(missing, len(listed)):
            photos = "photos" if split == "all" else f"{split} photos"
            first = missing[0]
            raise InputError(
                f"{dataset.source} ({dataset.layout}): {len(missing):,} of {len(listed):,} "
                f"{photos} were not found or cannot be used, such as {first.photo} ({first.where}: "
                f"{first.lost}). {_remedy_for_missing(first, dataset.images)}"
            )


def _check_reviews_come_last(parts: Sequence[Dataset]) -> None:
    """Refuses an order in which a review would decide the splits of the dataset's own photos."""
    for earlier, later in pairwise(parts):
        if any(example.reviews for example in earlier.listed) and not later.is_review:
            raise InputError(
                f"{earlier.source} is a review, which corrects the data before it. Give it after "
                f"{later.source}."
            )


def _remedy_for_missing(example: Example, images: Path | None) -> str:
    if example.url:
        last_step = f"put those in {images}" if images else "name the top folder with --images DIR"
        return (
            "The annotations give URLs, and nothing is downloaded. Save the photos under their "
            f"URLs' file names, in their URLs' folders where names repeat, and {last_step}."
        )
    if images:
        return f"Check that {images} is their folder, and that it is whole."
    return "Name their folder with --images DIR, and check that the download is whole."


def _source_path(path: str, cache_dir: str | None) -> Path:
    if path == DEMO_DATA:
        from tfscst.data.demo import demo_folder  # NumPy and Pillow are slow to import

        return demo_folder(cache_folder(cache_dir))
    return absolute(path)


def _read_near_or_in(
    images: str, settings: DataSettings, cache_dir: str | None, is_further: bool
) -> Dataset:
    """Reads a dataset whose photos lie in its own folder, or else in `images`."""
    with suppress(InputError):
        dataset = _read(settings.model_copy(update={"images": None}), cache_dir, is_further)
        require_photos(dataset, ["train", "val"])
        if not dataset.found_features:
            return dataset
    return _read(settings.model_copy(update={"images": images}), cache_dir, is_further)


def _read(settings: DataSettings, cache_dir: str | None, is_further: bool) -> Dataset:
    """Reads a dataset and finds its photos. Its splits are those that it names."""
    source = _source_path(str(settings.path), cache_dir)
    dataset = _read_annotations(source, settings, cache_folder(cache_dir), is_further)
    _skip_confused_urls(dataset)
    dataset.examples = _merge_repeats(dataset.examples)
    if not (settings.features or settings.images) and all(each.lost for each in dataset.examples):
        dataset.found_features = find_features(Folder(dataset_root(source)), dataset.examples)
    for example in dataset.examples:
        if settings.features or dataset.found_features:
            example.lost = None
        elif not example.lost:
            reason = why_unopenable(example.photo, may_be_empty=False)
            example.lost = reason and f"the photo {example.name} {reason.removeprefix('it ')}"
    dataset.set_lost_aside()
    splits.take_own_splits(dataset)
    if dataset.found_features:
        dataset.notes.append(f"The features in {dataset.found_features} stand in for the photos.")
    return dataset


def _read_annotations(
    source: Path, settings: DataSettings, cache_root: Path, is_further: bool
) -> Dataset:
    """Reads every annotation file, looks up the photos, and keeps any splits that are named.

    Args:
        is_further: whether another dataset comes before it, which it may be a review of.
    """
    images = absolute(settings.images) if settings.images else None
    if images and not images.is_dir():
        raise InputError(f"--images {images}: no such folder. Check the path.")
    rules = reading_rules(settings)
    parts = detect_layout(source, settings, cache_root)
    layouts = dict.fromkeys(layout for part in parts for layout in part.layouts)
    examples_by_part, skipped = read_parts(parts)
    dataset = Dataset(", ".join(layouts), source, examples=[], skipped=skipped, images=images)
    listed = list(chain.from_iterable(examples_by_part))
    is_named = is_further and rules.applies_reviews and is_named_as_review(source)
    is_marked = any(example.reviews for example in listed)
    dataset.is_review = (is_named or is_marked) and not any(example.split for example in listed)
    # A review's photos take their splits from the data before it, wherever they lie.
    finds_splits = not (is_further and dataset.is_review)
    root = dataset_root(source)
    beside = parts[0].path if parts[0].path.is_dir() else parts[0].path.parent
    list_folders = [Folder(path) for path in dict.fromkeys([beside, root])]
    for part, examples in zip(parts, examples_by_part, strict=True):
        if len(parts) > 1:
            for example in examples:
                example.split = example.split or part.split
        elif finds_splits and not any(example.split for example in examples):
            folders = list_folders if rules.finds_more_splits else list_folders[:1]
            dataset.skipped += apply_split_lists(examples, folders, part.file)
        notes = PhotoFinder(settings, part.path, source).locate(examples, part.split)
        dataset.notes = list(dict.fromkeys([*dataset.notes, *part.notes, *notes]))
        dataset.examples += examples
        dataset.files.update(*(file.paths_read for file in part.shards))
    if finds_splits and not any(example.split for example in dataset.examples):
        _split_by_folder(dataset.examples, images or root, rules)
    if finds_splits and not split_in_name(parts[0].path, rules):
        check_unused_lists(dataset, list_folders, rules)
    _set_root(dataset.examples, [root, images or root], cache_root)
    return dataset


def _split_by_folder(examples: list[Example], root: Path, rules: ReadingRules) -> None:
    """Takes the splits from folders such as `train/` and `val/`, if those name several splits."""
    by_folder = {}
    for folder in {example.photo.parts[:-1] for example in examples}:
        below_root = folder[len(root.parts) :] if Path(*folder).is_relative_to(root) else ()
        named = (split_of_folder(name, rules) for name in below_root)
        by_folder[folder] = next(filter(None, named), None)
    if len(set(by_folder.values()) - {None}) > 1:
        for example in examples:
            example.split = by_folder[example.photo.parts[:-1]]


def _set_root(examples: list[Example], roots: Sequence[Path], cache_root: Path) -> None:
    """Names the photos from the first root that has them all, or else from their common folder."""
    found = [example.photo for example in examples if not example.lost]
    common = common_folder(found) if found else roots[-1]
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
    named = {str(example.photo): example.split for example in examples if example.split}
    merged: dict[tuple[str, str | None], Example] = {}
    for example in examples:
        example.split = example.split or named.get(str(example.photo))
        first = merged.setdefault((str(example.photo), example.split), example)
        if first is not example:
            first.captions += example.captions
            first.groups += example.groups
            for cell, captions in example.reviews.items():
                first.reviews.setdefault(cell, []).extend(captions)
    return list(merged.values())


def _mixed(parts: Sequence[Dataset], rules: ReadingRules) -> Dataset:
    """Returns the datasets as one, in which a photo that several of them list has all captions.

    A scored photo gains references only from a dataset that itself names it for scoring.
    """
    if len({part.found_features for part in parts}) > 1:
        raise InputError(
            "Only some of the datasets have photos, or they have different ready-made features. "
            "Give photos for all, or one folder of --features for all."
        )
    by_photo: dict[Path, Example] = {}
    ids: set[str] = set()
    for number, part in enumerate(parts, start=1):
        num_unused = 0
        for example in part.examples:
            # A photo that two datasets have stays in its first split, so it is never in two.
            known = by_photo.setdefault(example.photo, example)
            new = [text for text in example.captions if text not in known.captions]
            is_for_training = example.key.startswith("train/")
            if rules.applies_reviews and is_for_training and known.split != "train":
                num_unused += len(new)
            else:
                known.captions += new
            if known is example:
                if str(example.id) in ids:
                    example.id = f"{number}/{example.name}"
                ids.add(str(example.id))
        if num_unused:
            part.notes.append(f"Captions of validation or test photos, not used: {num_unused:,}.")
    notes = [f"{part.source.name}: {note}" for part in parts for note in part.notes]
    sizes = (f"{len(part.examples):,} photos of {part.source}" for part in parts)
    return replace(
        parts[0],
        examples=list(by_photo.values()),
        skipped=[entry for part in parts for entry in part.skipped],
        missing=[example for part in parts for example in part.missing],
        unused=[example for part in parts for example in part.unused],
        files={file for part in parts for file in part.files},
        notes=[*notes, f"Mixing {' and '.join(sizes)}."],
    )
