"""Decides whether settings fit a run that exists: to resume it, or to start from its weights."""

import secrets
import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfscst.config.preflight import check_order
from tfscst.config.settings import Config
from tfscst.runs.folder import RunFolder
from tfscst.runs.older_formats.pixels import pixel_rules
from tfscst.runs.older_formats.settings import (
    with_float32_of,
    with_released_rules,
    with_revision_of,
    with_rules_of,
)
from tfscst.runs.stage_refs import StageRef, open_stage, split_stage
from tfscst.runs.state import TrainingState
from tfscst.runs.status import last_state
from tfscst.support.cache_folder import is_locked
from tfscst.support.errors import InputError

RUNS = Path("runs")
# A preset's name is not among these: its weights are compared instead.
_SHAPES_THE_WEIGHTS = (
    "encoder.image_size",
    "encoder.grid",
    "encoder.layers",
    "decoder.kind",
    "decoder.units",
    "decoder.standardize",
    "decoder.word_prior",
    "decoder.global_feature",
    "decoder.layers",
    "decoder.encoder_layers",
    "decoder.heads",
    "decoder.feedforward_units",
    "decoder.lora_rank",
    "decoder.image_layer",
    "decoder.options",
)
_FIXED_IN_A_RUN = (
    *_SHAPES_THE_WEIGHTS,
    "decoder",
    "seed",
    "init_from",
    "unlabelled",
    "labeller",
    "labels_per_photo",
    "data.min_word_count",
    "data.limit",
    "data.limit_by",
    "data.rules",
    "encoder.pixel_range",
    "encoder.pixel_rules",
    "data.caption_limit",
)
# These decide what a stage's scores mean, or what its checkpoints hold.
_FIXED_IN_A_STAGE = (
    "objective",
    "monitor",
    "validation_beam",
    "average_epochs",
    "baseline",
    "reward",
    "reward_eos",
    "bleu_smoothing",
    "kl",
    "keep_start",
    "validation_loss_images",
)
_LOCAL_TO_A_WORKER = (
    "data.path",
    "data.images",
    "data.features",
    "more_data",
    "encoder.preset",
    "decoder.preset",
    "cache_dir",
    "init_from",
)

_TAKEN_FROM_THE_DATA = {"data.path", "data.features"}

Changes = dict[str, tuple[Any, Any]]
"""The old and new value of each dotted key."""


def unfinished_runs(config: Config) -> Iterator[RunFolder]:
    """Yields the idle, unfinished runs under `runs/` that have these settings, newest first.

    Settings that `fit` takes from the data are not compared.
    """
    paths = RUNS.glob("*/run.json")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(InputError, OSError):
            run = RunFolder.open(path.parent)
            if run.is_packed or last_state(run) == "done":
                continue
            stored = run.config()
            changes = _changes(stored, with_rules_of(stored, config))
            if changes.keys() <= _TAKEN_FROM_THE_DATA and not is_locked(run.lock_file):
                yield run


def new_run_folder(name: str, config: Config) -> RunFolder:
    """Names a new folder under `runs/`."""
    # The random ending keeps apart runs that start together, such as a loop over seeds.
    ending = f"{time.strftime('%Y%m%d-%H%M')}-{secrets.token_hex(3)}"
    return RunFolder(RUNS / (f"{name}-demo-{ending}" if config.is_demo else f"{name}-{ending}"))


def resume_command(run: RunFolder) -> str:
    """Returns the shell command that resumes a run with its own settings."""
    return shlex.join(
        ["python", "-m", "tfscst.fit", str(run.config_file), "--run-dir", str(run.path)]
    )


def check_resume(run: RunFolder, state: TrainingState, config: Config) -> Changes:
    """Refuses settings that contradict what was trained. Returns the other changes."""
    begun = list(state.stages)
    *finished, current = begun
    fixed = [
        *_FIXED_IN_A_RUN,
        *(f"stages.{name}" for name in finished),
        *(f"stages.{current}.{key}" for key in _FIXED_IN_A_STAGE),
    ]
    if config.order[: len(begun)] != begun:
        fixed.append("order")
    changes = _changes(with_released_rules(state.config), config)
    # A pretrained captioner may move. Its weights are compared instead. The features' scale is
    # stored with the weights, so its setting no longer matters.
    free = {"decoder.preset", "decoder.feature_scale"} | {
        f"stages.{name}.validation_loss_images"
        for name in begun
        if state.stages[name].monitor != "loss"
    }
    compared = {key: change for key, change in changes.items() if key not in free}
    refused = describe_changes(compared, fixed)
    if refused:
        raise InputError(
            f"{run.path} was trained with other settings: {refused}. Choose another --run-dir, "
            f"or resume it as it was: {resume_command(run)}"
        )
    check_order(config, config.order[len(begun) :], state.stages[current].role)
    return changes


def check_same_as_chief(chief_config: Config, config: Config) -> None:
    """Refuses a worker's settings if they differ from the chief's in more than local paths."""
    changes = _changes(chief_config, config)
    differing = describe_changes(changes, changes.keys() - set(_LOCAL_TO_A_WORKER))
    if differing:
        raise InputError(f"The chief has other settings: {differing}. Give all workers the same.")


def find_origin(config: Config) -> StageRef | None:
    """Returns what `init_from` names, having checked that the stages can start from it."""
    if config.init_from is None:
        check_order(config, config.order, None)
        return None
    try:
        origin = open_stage(config.init_from)
        origin_config = origin.run.checked_config()
    except InputError as error:
        raise InputError(f"init_from: {error}") from None
    refused = describe_changes(_changes(origin_config, config), _SHAPES_THE_WEIGHTS)
    if refused:
        path, _ = split_stage(config.init_from)
        raise InputError(f"init_from: {path} has another model: {refused}. Use its settings.")
    check_order(config, config.order, origin.role)
    return origin


def with_origins_settings(config: Config) -> Config:
    """Returns a new run's config with its `init_from`'s pixel range, commit and any float32."""
    if not config.init_from:
        return config
    try:
        origin = RunFolder.open(split_stage(config.init_from)[0]).config()
    except InputError:  # which `find_origin` reports
        return config
    if not config.encoder.pixel_range and pixel_rules(config.encoder).reads_all_bits:
        config = config.updated("encoder", pixel_range=origin.encoder.pixel_range)
    return with_revision_of(origin, with_float32_of(origin, config))


def _changes(old: Config, new: Config) -> Changes:
    before = flatten(old.model_dump())
    after = flatten(new.model_dump())
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def describe_changes(changes: Changes, sections: Iterable[str]) -> str:
    """Lists the changes to the given dotted keys, or to keys under them. It is empty for none."""
    prefixes = tuple(f"{section}." for section in sections)
    return "; ".join(
        f"{key} is {old} there and {new} here"
        for key, (old, new) in changes.items()
        if f"{key}.".startswith(prefixes)
    )
