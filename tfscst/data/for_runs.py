"""The dataset that a run trains on, and the one that it is scored on."""

from pathlib import Path

from tfscst.config.settings import Config, DataSettings
from tfscst.data.examples import Dataset
from tfscst.data.loading import load_dataset, require_photos, warn_of_skipped
from tfscst.runs.folder import RunFolder
from tfscst.support.errors import InputError
from tfscst.support.terminal import log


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
        raise InputError(f"{dataset.source}: training needs at least two captioned photos.")
    for note in dataset.notes:
        log.info(note)
    warn_of_skipped(dataset.skipped)
    return dataset


def evaluation_data(
    run: RunFolder, data: str | Path | None, images: str | Path | None, features: str | None
) -> Dataset:
    config = run.config()
    settings = config.data if data is None else DataSettings(path=str(data))
    changes = {"images": images or settings.images, "features": features or config.data.features}
    settings = settings.model_copy(update={key: it and str(it) for key, it in changes.items()})
    dataset = load_dataset(settings, config.cache_dir)
    if dataset.digests() != run.about().dataset:
        if data is None:
            log.warning(
                f"{dataset.source} has changed since training, so its splits may hold other photos."
            )
        elif str(dataset.source) != config.data.path:
            dataset.return_held_out()  # only the run's own data has a part held out from training
    return dataset


def check_same_data(run: RunFolder, dataset: Dataset) -> None:
    trained_on = run.about().dataset
    if differing := [split for split, it in dataset.digests().items() if it != trained_on[split]]:
        raise InputError(
            f"{run.path} was trained on other data: the {' and '.join(differing)} photos or "
            f"captions of {dataset.source} differ. Choose another --run-dir; to start from this "
            f"run's weights, add --set init_from={run.path}"
        )
