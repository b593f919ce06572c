"""Resolves a config against its dataset and its run. Only trials and labels need TensorFlow."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from tfscst.config.cluster import find_cluster
from tfscst.config.settings import Config, with_paths
from tfscst.data.examples import Dataset
from tfscst.data.pixels.pixel_range import with_pixel_range
from tfscst.data.run_datasets import training_data
from tfscst.data.unlabelled import add_labels
from tfscst.inference.leakage import content_checks
from tfscst.models.registry import open_family
from tfscst.runs.contents import SplitChoices
from tfscst.runs.folder import RunFolder
from tfscst.runs.older_formats.settings import with_rules_of
from tfscst.runs.resuming import unfinished_runs, with_origins_settings
from tfscst.support.backend import explaining_memory, load_tensorflow
from tfscst.support.errors import InputError
from tfscst.support.hub import without_revision
from tfscst.support.terminal import muted
from tfscst.training.labelling import label_photos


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
    config = with_origins_settings(config).model_copy(update={"labels": None})
    dataset = training_data(config, checks=content_checks(config))
    if config.unlabelled:
        labels = label_photos(config, dataset)
        add_labels(dataset, labels)
        config = config.model_copy(update={"labels": str(labels)})
    config = open_family(config).fit_config(dataset)
    return with_pixel_range(config, dataset.examples).pinned(), dataset


def settle_config(configs: Sequence[Config], run: RunFolder | None) -> Config:
    """Returns the one of `starting_configs` that `run` began with, or else that a trial chooses."""
    first = configs[0]
    if len(configs) == 1:
        return first
    begun = BegunRun.read(run)
    if begun:
        return min(configs, key=lambda config: _differences(config, begun.config or first))
    if find_cluster(first):
        raise InputError(
            "The config auto chooses a model on one machine. For several workers, name a config, "
            "such as small or pretrained."
        )
    if run:
        with run.locked():  # a folder that cannot be used is refused before the trial's long work
            pass
    with muted():  # `resolve_config` tells of the data
        dataset = training_data(first, checks=content_checks(first))
    with explaining_memory():
        load_tensorflow()
        from tfscst.training.trial import choose_config

        return choose_config(configs, dataset)


def _differences(config: Config, other: Config) -> tuple[bool, bool]:
    """Returns whether two configs differ in their family, and in the model that reads photos."""
    presets = {without_revision(each.photo_model or "") for each in (config, other)}
    return config.decoder.family != other.decoder.family, len(presets) > 1


def find_unfinished_run(configs: Sequence[Config], name: str) -> RunFolder | None:
    """Returns the run that an earlier `fit` began with these settings and this data, if any.

    Args:
        configs: those of `starting_configs`.
        name: the config's name. `auto` resumes only folders named after it, and so never takes
            over a run that `small` or `pretrained` began.
    """
    for config in configs:
        for run in _unfinished_runs_on_data(config):
            if len(configs) == 1 or run.path.name.startswith(f"{name}-"):
                return run
    return None


def _unfinished_runs_on_data(config: Config) -> Iterator[RunFolder]:
    for run in unfinished_runs(config):
        if config.unlabelled and not run.has_checkpoint():  # resolving would label the photos
            continue
        is_same = False
        with suppress(InputError), muted():
            resolved, dataset = resolve_config(config, BegunRun.read(run))
            stored = run.config()
            fitted = open_family(config).fit_config(dataset)
            is_same = (
                with_paths(resolved, run.own_records).data == stored.data
                and fitted.order == stored.order
                and fitted.decoder.max_length == stored.decoder.max_length
                and fitted.data.min_word_count == stored.data.min_word_count
                and dataset.digests() == run.metadata().dataset
            )
        if is_same:
            yield run
