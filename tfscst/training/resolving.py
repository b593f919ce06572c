"""Resolves a config against its dataset and its run. It imports no TensorFlow."""

from contextlib import suppress
from typing import NamedTuple, Self

from tfscst.config.settings import Config, with_paths
from tfscst.data.examples import Dataset
from tfscst.data.pixels.pixel_range import with_pixel_range
from tfscst.data.run_datasets import training_data
from tfscst.inference.leakage import content_checks
from tfscst.models.registry import open_family
from tfscst.runs.contents import SplitChoices
from tfscst.runs.folder import RunFolder
from tfscst.runs.older_formats.settings import with_rules_of
from tfscst.runs.resuming import unfinished_runs, with_origins_settings
from tfscst.support.errors import InputError
from tfscst.support.terminal import muted


class BegunRun(NamedTuple):
    """What a run decided when it began, and keeps from then on."""

    config: Config | None
    """None if its config.yaml is damaged, so that the given config replaces it."""
    split: list[SplitChoices] | None
    digests: dict[str, str]
    """A hash of each split's photos and captions."""
    folder: RunFolder | None = None
    """None on a worker, which hears of the run from the chief."""

    @classmethod
    def read(cls, run: RunFolder | None) -> Self | None:
        """Returns the decisions of a run that has a checkpoint. Any other run starts afresh."""
        if not (run and run.has_checkpoint()):
            return None
        config = None
        with suppress(InputError):
            config = run.config()
        return cls(config, run.split_choices(), run.metadata().dataset, run)


def resolve_config(config: Config, begun: BegunRun | None = None) -> tuple[Config, Dataset]:
    """Loads the dataset, and returns it with the settings that follow from it and from the run.

    A new run takes its pixel range and its model's commit from `init_from`, or else from the photos
    and from Hugging Face. A run that has begun keeps its own, with its rules and its split.
    """
    if begun:
        if begun.config:
            config = with_rules_of(begun.config, config)
        if begun.folder:
            config = with_paths(config, begun.folder.own_records)
        dataset = training_data(config, begun.split, begun.digests)
        return open_family(config).fit_config(dataset), dataset
    config = with_origins_settings(config)
    dataset = training_data(config, checks=content_checks(config))
    config = open_family(config).fit_config(dataset)
    return with_pixel_range(config, dataset).pinned(), dataset


def find_unfinished_run(config: Config) -> RunFolder | None:
    """Returns the run that an earlier `fit` began with these settings and this data, if any."""
    for run in unfinished_runs(config):
        with suppress(InputError), muted():
            resolved, dataset = resolve_config(config, BegunRun.read(run))
            stored = run.config()
            if (
                with_paths(resolved, run.own_records).data == stored.data
                and resolved.decoder.max_length == stored.decoder.max_length
                and dataset.digests() == run.metadata().dataset
            ):
                return run
    return None
