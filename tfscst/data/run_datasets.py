"""The dataset that a run trains on, and the one that it is scored on."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfscst.config.loading import with_data_overrides
from tfscst.config.settings import Config, DataSettings
from tfscst.data.datasets import load_dataset, require_photos, warn_of_skipped
from tfscst.data.examples import Dataset
from tfscst.data.feature_search import find_features
from tfscst.data.folders import Folder
from tfscst.data.layouts import dataset_root
from tfscst.data.readers.base import READING_OPTIONS
from tfscst.runs.folder import RunFolder
from tfscst.support.errors import InputError
from tfscst.support.terminal import log
from tfscst.text import treebank


def training_data(config: Config) -> Dataset:
    if config.is_demo:
        log.info(
            "No dataset was given (--data PATH), so this is the demo: generated scenes and "
            "captions, and a model that configs/demo.yaml scales down."
        )
    dataset = load_dataset(config.data, config.cache_dir)
    require_photos(dataset, ["train", "val"])
    dataset.split("train")
    if "val" not in dataset.split_sizes():
        raise InputError(
            f"{dataset.source}: training needs at least two captioned photos that differ"
            f"{', also in data.group_by' * bool(config.data.group_by)}. Add more."
        )
    for note in dataset.notes:
        log.info(note)
    warn_of_skipped(dataset.skipped)
    return dataset


def evaluation_data(
    run: RunFolder,
    data: str | Path | None,
    images: str | Path | None,
    features: str | None,
    overrides: Mapping[str, Any] | None = None,
) -> Dataset:
    config = run.config()
    own = config.data

    def load(settings: DataSettings) -> Dataset:
        given = {"images": images or settings.images, "features": features or own.features}
        settings = settings.model_copy(update={key: it and str(it) for key, it in given.items()})
        return load_dataset(with_data_overrides(settings, overrides or {}), config.cache_dir)

    dataset = None
    if data is not None and (
        columns := own.model_dump(include={*READING_OPTIONS}, exclude_none=True)
    ):
        with suppress(InputError):  # other data need not have the run's columns
            dataset = load(DataSettings(path=str(data), **columns))
    dataset = dataset or load(own if data is None else DataSettings(path=str(data)))
    if dataset.found_features:
        raise InputError(
            f"{run.path} was trained on photos, but {dataset.source} has only features. Name the "
            "photos' folder with --images DIR."
        )
    if own.features and not features and data is not None and str(dataset.source) != own.path:
        root = Folder(dataset_root(dataset.source))
        dataset.found_features = find_features(root, dataset.examples)
    if dataset.digests() != run.metadata().dataset:
        if data is None:
            log.warning(
                f"{dataset.source} has changed since training, so its splits may hold other photos."
            )
        elif str(dataset.source) != config.data.path:
            dataset.return_held_out()  # only the run's own data has a part held out from training
    return dataset


def check_same_data(run: RunFolder, dataset: Dataset) -> None:
    if (version := run.metadata().tokenizer_version) != treebank.VERSION:
        raise InputError(
            f"{run.path} was trained with version {version} of the tokenizer, and this tfscst has "
            f"{treebank.VERSION}. Resume it with the tfscst that began it."
        )
    trained_on = run.metadata().dataset
    if differing := [split for split, it in dataset.digests().items() if it != trained_on[split]]:
        raise InputError(
            f"{run.path} was trained on other data: the {' and '.join(differing)} photos or "
            f"captions of {dataset.source} differ. Choose another --run-dir; to start from this "
            f"run's weights, add --set init_from={run.path}"
        )
