"""Loads and checks the datasets on which a run is trained and evaluated."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfscst.config.data import DataSettings
from tfscst.config.loading import with_data_overrides
from tfscst.config.settings import Config
from tfscst.data.datasets import load_dataset, require_photos, warn_of_skipped
from tfscst.data.examples import Dataset, Example
from tfscst.data.feature_search import find_features
from tfscst.data.folders import Folder
from tfscst.data.layouts import dataset_root
from tfscst.data.mixing import load_datasets
from tfscst.data.readers.base import LAYOUT_OPTIONS
from tfscst.runs.folder import RunFolder, RunMetadata
from tfscst.runs.model_refs import ModelRef
from tfscst.support.errors import InputError
from tfscst.support.terminal import log
from tfscst.text import treebank


def training_data(config: Config) -> Dataset:
    """Loads the config's dataset, and checks that it has training and validation photos."""
    if config.is_demo:
        log.info(
            "No dataset was given (--data PATH), so this is the demo: generated scenes and "
            "captions, and a model that configs/demo.yaml scales down."
        )
    dataset = load_datasets(config.data, config.more_data, config.cache_dir)
    require_photos(dataset, ["train", "val"])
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
    return dataset


def evaluation_data(
    model: ModelRef,
    data: str | Path | None,
    images: str | Path | None,
    features: str | None,
    overrides: Mapping[str, Any] | None = None,
) -> Dataset:
    """Loads the dataset on which to evaluate a model: `data`, or by default its run's own.

    `images`, `features` and `overrides` replace the run's data settings.
    """
    config, run_settings = model.config, model.config.data
    if data is None and run_settings.path is None:
        raise InputError(f"{model.name} has no dataset of its own. Give one with --data PATH.")

    def load(settings: DataSettings) -> Dataset:
        given = {"images": images or settings.images, "features": features or run_settings.features}
        paths = {key: path and str(path) for key, path in given.items()}
        settings = settings.model_copy(update=paths)
        every = [settings, *(config.more_data if data is None else ())]
        first, *more = (with_data_overrides(each, overrides or {}) for each in every)
        return load_datasets(first, more, config.cache_dir)

    dataset = None
    columns = run_settings.model_dump(include={*LAYOUT_OPTIONS}, exclude_none=True)
    if data is not None and columns:
        with suppress(InputError):  # other data need not have the run's columns
            dataset = load(DataSettings(path=str(data), **columns))
    dataset = dataset or load(run_settings if data is None else DataSettings(path=str(data)))
    if dataset.found_features:
        raise InputError(
            f"{model.name} was trained on photos, but {dataset.source} has only features. Name the "
            "photos' folder with --images DIR."
        )
    own_paths = [settings.path for settings in (run_settings, *config.more_data)]
    is_other_data = data is not None and str(dataset.source) not in own_paths
    if run_settings.features and not features and is_other_data:
        root = Folder(dataset_root(dataset.source))
        dataset.found_features = find_features(root, dataset.examples)
    if dataset.digests() != model.dataset:
        if data is None:
            log.warning(
                f"{dataset.source} has changed since training, so its splits may hold other photos."
            )
        elif is_other_data:
            dataset.return_held_out()  # only the run's own data has a part held out from training
    return dataset


def for_tokenizer(examples: Sequence[Example], metadata: RunMetadata | None) -> list[Example]:
    """Returns the examples, with captions rewritten to split as in the run's tokenizer version."""
    if not metadata or (version := metadata.tokenizer_version) == treebank.VERSION:
        return list(examples)
    return [
        replace(
            example, captions=[treebank.as_of_version(text, version) for text in example.captions]
        )
        for example in examples
    ]


def input_files(configs: Iterable[Config], dataset: Dataset | None = None) -> Iterator[str | Path]:
    """Yields the paths that no output may replace: the models' training data, and `dataset`.

    Iterating loads the configs' datasets, which is slow. Do so only if the output file exists.
    """
    for config in configs:
        yield from filter(
            None, [config.data.features, config.encoder.preset, config.decoder.base_model]
        )
        for settings in (config.data, *config.more_data):
            if settings.path and Path(settings.path).is_file():
                yield settings.path
            elif settings.path and Path(settings.path).is_dir():
                with suppress(InputError):
                    yield from load_dataset(settings, config.cache_dir).files
    if dataset:
        yield from dataset.files
        yield from (example.photo for example in dataset.examples)


def check_same_data(run: RunFolder, dataset: Dataset) -> None:
    """Raises `InputError` unless the dataset and tokenizer are those that the run began with."""
    metadata = run.metadata()
    if (version := metadata.tokenizer_version) > treebank.VERSION:
        raise InputError(
            f"{run.path} was trained with version {version} of the tokenizer, and this tfscst has "
            f"{treebank.VERSION}. Upgrade tfscst."
        )
    digests = dataset.digests()
    if differing := [split for split in digests if digests[split] != metadata.dataset[split]]:
        raise InputError(
            f"{run.path} was trained on other data: the {' and '.join(differing)} photos or "
            f"captions of {dataset.source} differ. Choose another --run-dir; to start from this "
            f"run's weights, add --set init_from={run.path}"
        )
