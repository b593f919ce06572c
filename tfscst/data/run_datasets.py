"""Loads and checks the datasets on which a run is trained and evaluated."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tfscst.config.loading import with_data_overrides
from tfscst.config.settings import Config, DataSettings
from tfscst.data.datasets import load_datasets, require_photos, warn_of_skipped
from tfscst.data.examples import Dataset, Example
from tfscst.data.folders import Folder
from tfscst.data.locating import dataset_root, find_features
from tfscst.data.readers.base import LAYOUT_OPTIONS
from tfscst.data.splits import NO_CHECKS, ContentChecks
from tfscst.data.unlabelled import add_labels
from tfscst.runs.contents import RunMetadata, SplitChoices
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.older_formats.folders import as_of_version
from tfscst.runs.older_formats.reading import in_other_code_pages
from tfscst.support.errors import InputError
from tfscst.support.files import absolute
from tfscst.support.terminal import log, muted
from tfscst.text import treebank

_READING_SETTINGS = {"rules", "encoding", "token_cells"}
"""The settings of a run without which its own data might be read differently."""


def training_data(
    config: Config,
    stored: Sequence[SplitChoices] | None = None,
    digests: Mapping[str, str] | None = None,
    checks: ContentChecks = NO_CHECKS,
) -> Dataset:
    """Loads the config's dataset, and checks that it has training and validation photos.

    Args:
        stored: the choices of splits of a run that has begun.
        digests: the hashes of that run's splits.
        checks: what else keeps a photo out of a new run's splits.
    """
    if config.is_demo:
        log.info(
            "No dataset was given (--data PATH), so this is the demo: generated scenes and "
            "captions, and a model that configs/demo.yaml scales down."
        )
    load = partial(load_datasets, cache_dir=config.cache_dir, stored=stored, checks=checks)
    dataset = _load_as_trained(load, [config.data, *config.more_data], digests)
    if stored and "val" not in dataset.split_sizes():  # it is other data, which resuming refuses
        dataset = load_datasets(config.data, config.more_data, config.cache_dir)
    require_photos(dataset, ["train", "val"])
    if "train" not in dataset.split_sizes() and any(each.left_out for each in dataset.choices):
        raise InputError(
            f"{dataset.source}: every training photo is a copy of a validation or test photo. "
            "Give each split photos of its own."
        )
    dataset.split("train")  # raises if there is no such split
    if "val" not in dataset.split_sizes():
        in_groups = ", also in data.group_by" if config.data.group_by else ""
        raise InputError(
            f"{dataset.source}: training needs at least two captioned photos that differ"
            f"{in_groups}. Add more."
        )
    for note in dataset.notes:
        log.info(note)
    warn_of_skipped(dataset.skipped)
    if config.labels:
        add_labels(dataset, Path(config.labels))
    return dataset


@dataclass
class GivenDataset:
    """The options of `evaluate` that name a dataset. Where unset, they are the run's own."""

    path: str | Path | None = None
    images: str | Path | None = None
    features: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)


def evaluation_data(model: ModelRef, given: GivenDataset | None = None) -> Dataset:
    """Loads the dataset on which to evaluate a model.

    Its run's own data, or an exact copy, has the splits that it had in training. Other data has
    only the splits that it names.
    """
    given = given or GivenDataset()
    if given.path is None or _part_of_run(model, given) is not None:
        dataset = split_as_in_training(model, given)
        if given.path is None and dataset.digests() != model.dataset:
            log.warning(f"{dataset.source} has changed since training.")
        return dataset
    if model.dataset:
        with suppress(InputError), muted():
            dataset = split_as_in_training(model, given)
            if dataset.digests() == model.dataset:
                return _with_own_features(dataset, model, given)
    return _with_own_features(unsplit_data(model, given), model, given)


def split_as_in_training(model: ModelRef, given: GivenDataset) -> Dataset:
    """Loads a dataset by the rules of the model's run, and splits it as that run did."""
    stored = model.run.split_choices() if model.run else None
    if stored:
        stored = stored[_part_of_run(model, given) or 0 :]
    return _load(model, given, stored, reads_as_run=True)


def unsplit_data(model: ModelRef, given: GivenDataset) -> Dataset:
    """Loads a dataset with only the splits that it names."""
    return _load(model, given, stored=[], reads_as_run=_part_of_run(model, given) is not None)


def _part_of_run(model: ModelRef, given: GivenDataset) -> int | None:
    """Returns which of the run's datasets the given path is, if any."""
    paths = [settings.path for settings in (model.config.data, *model.config.more_data)]
    path = given.path and str(absolute(given.path))
    return paths.index(path) if path in paths else None


def _load(
    model: ModelRef, given: GivenDataset, stored: Sequence[SplitChoices] | None, reads_as_run: bool
) -> Dataset:
    """Loads the given data, or the run's own. `reads_as_run` applies its `_READING_SETTINGS`."""
    config = model.config
    own = config.data
    if given.path is None and own.path is None:
        raise InputError(f"{model.name} has no dataset of its own. Give one with --data PATH.")

    def load(settings: DataSettings, *more: DataSettings) -> Dataset:
        images = str(given.images) if given.images else settings.images
        features = str(given.features) if given.features else own.features
        settings = settings.model_copy(update={"images": images, "features": features})
        all_settings = [with_data_overrides(each, given.overrides) for each in (settings, *more)]
        read = partial(load_datasets, cache_dir=config.cache_dir, stored=stored)
        dataset = _load_as_trained(read, all_settings, model.dataset)
        if dataset.found_features:
            raise InputError(
                f"{model.name} was trained on photos, but {dataset.source} has only features. Name "
                "the photos' folder with --images DIR."
            )
        return dataset

    if given.path is None:
        return load(own, *config.more_data)
    reading = own.model_dump(include=_READING_SETTINGS) if reads_as_run else {}
    settings = DataSettings(path=str(given.path), **reading)
    columns = own.model_dump(include={*LAYOUT_OPTIONS}, exclude_none=True)
    if columns:
        with suppress(InputError):  # other data need not have the run's columns
            return load(settings.model_copy(update=columns))
    return load(settings)


def _load_as_trained(
    load: Callable[..., Dataset], settings: list[DataSettings], digests: Mapping[str, str] | None
) -> Dataset:
    """Calls `load` in the code page that gives a run's `digests`, or else as usual."""
    dataset = load(settings[0], settings[1:])
    if digests and dataset.digests() != digests:
        for first, *more in in_other_code_pages(settings, dataset.files):
            with suppress(InputError), muted():
                other = load(first, more)
                if other.digests() == digests:
                    return other
    return dataset


def _with_own_features(dataset: Dataset, model: ModelRef, given: GivenDataset) -> Dataset:
    """Has a model of ready-made features read those that lie beside other data."""
    if model.config.data.features and not given.features:
        root = Folder(dataset_root(dataset.source))
        dataset.found_features = find_features(root, dataset.examples)
    return dataset


def for_tokenizer(examples: Sequence[Example], metadata: RunMetadata | None) -> list[Example]:
    """Returns the examples, with captions rewritten to split as in the run's tokenizer version."""
    if not metadata:
        return list(examples)
    rewritten = []
    for example in examples:
        captions = [as_of_version(text, metadata.tokenizer_version) for text in example.captions]
        rewritten.append(replace(example, captions=captions))
    return rewritten


def input_files(configs: Iterable[Config], dataset: Dataset | None = None) -> Iterator[str | Path]:
    """Yields the paths that no output may replace: the models' training data, and `dataset`.

    Iterating loads the configs' datasets, which is slow. Do so only if the output file exists.
    """
    for config in configs:
        yield from filter(None, [config.data.features, config.photo_model])
        for settings in (config.data, *config.more_data):
            if settings.path and Path(settings.path).is_file():
                yield settings.path
            elif settings.path and Path(settings.path).is_dir():
                with suppress(InputError):
                    yield from load_datasets(settings, [], config.cache_dir, stored=[]).files
    if dataset:
        yield from dataset.files
        yield from (example.photo for example in dataset.examples)


def check_same_data(run: RunFolder, dataset: Dataset) -> None:
    """Raises `InputError` unless the dataset and tokenizer are those that the run began with."""
    metadata = run.metadata()
    if metadata.tokenizer_version > treebank.VERSION:
        raise InputError(
            f"{run.path} was trained with version {metadata.tokenizer_version} of the tokenizer, "
            f"and this tfscst has {treebank.VERSION}. Upgrade tfscst."
        )
    digests = dataset.digests()
    differing = [split for split in digests if digests[split] != metadata.dataset[split]]
    if differing:
        raise InputError(
            f"{run.path} was trained on other data: the {' and '.join(differing)} photos or "
            f"captions of {dataset.source} differ. Choose another --run-dir; to start from this "
            f"run's weights, add --set init_from={run.path}"
        )
