"""Decides whether settings fit a run that exists: to resume it, or to start from its weights."""

import secrets
import shlex
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfscst.config.order import check_order
from tfscst.config.rules import with_released_rules
from tfscst.config.settings import Config
from tfscst.runs.folder import RunFolder
from tfscst.runs.repair import open_repaired
from tfscst.runs.stage_refs import StageRef, split_stage
from tfscst.runs.state import TrainingState
from tfscst.runs.status import last_state
from tfscst.support.errors import InputError
from tfscst.support.terminal import log

_RUNS = Path("runs")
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
)
_FIXED_IN_A_RUN = (
    *_SHAPES_THE_WEIGHTS,
    "decoder",
    "seed",
    "init_from",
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

Changes = dict[str, tuple[Any, Any]]
"""The old and new value of each dotted key."""


def new_run_folder(name: str, config: Config) -> RunFolder:
    """Names a folder under `runs/`, and points out unfinished runs with the same settings."""
    for path in sorted(_RUNS.glob("*")):
        with suppress(InputError):
            run = RunFolder.open(path)
            if last_state(run) != "done" and run.config() == config:
                log.warning(
                    f"{path} has the same settings and is unfinished. To resume it instead: "
                    + resume_command(run)
                )
    # The random ending keeps apart runs that start together, such as a loop over seeds.
    ending = f"{time.strftime('%Y%m%d-%H%M')}-{secrets.token_hex(3)}"
    return RunFolder(_RUNS / f"{name}{'-demo' * config.is_demo}-{ending}")


def resume_command(run: RunFolder) -> str:
    """Returns the shell command that resumes a run with its own settings."""
    return shlex.join(
        ["python", "-m", "tfscst.fit", str(run.config_file), "--run-dir", str(run.path)]
    )


def check_resume(run: RunFolder, state: TrainingState, config: Config) -> Changes:
    """Refuses settings that contradict what was trained. Returns the other changes."""
    *finished, current = begun = list(state.stages)
    fixed = [
        *_FIXED_IN_A_RUN,
        *(f"stages.{name}" for name in finished),
        *(f"stages.{current}.{key}" for key in _FIXED_IN_A_STAGE),
        *["order"] * (config.order[: len(begun)] != begun),
    ]
    changes = _changes(with_released_rules(state.config), config)
    # A pretrained captioner may move. Its weights are compared instead. The features' scale is
    # stored with the weights, so its setting no longer matters.
    free = {"decoder.preset", "decoder.feature_scale"} | {
        f"stages.{name}.validation_loss_images"
        for name in begun
        if state.stages[name].monitor != "loss"
    }
    compared = {key: change for key, change in changes.items() if key not in free}
    if refused := describe_changes(compared, fixed):
        raise InputError(
            f"{run.path} was trained with other settings: {refused}. Choose another --run-dir, "
            f"or resume it as it was: {resume_command(run)}"
        )
    check_order(config, config.order[len(begun) :], state.stages[current].role)
    return changes


def check_same_as_chief(of_chief: Config, config: Config) -> None:
    """Refuses a worker's settings if they differ from the chief's in more than local paths."""
    changes = _changes(of_chief, config)
    if differing := describe_changes(changes, changes.keys() - set(_LOCAL_TO_A_WORKER)):
        raise InputError(f"The chief has other settings: {differing}. Give all workers the same.")


def find_origin(config: Config) -> StageRef | None:
    """Returns what `init_from` names, having checked that the stages can start from it."""
    if config.init_from is None:
        check_order(config, config.order, None)
        return None
    path, stage = split_stage(config.init_from)
    try:
        run = open_repaired(path)
        origin = StageRef(run, run.trained_stage(stage))
    except InputError as error:
        raise InputError(f"init_from: {error}") from None
    if refused := describe_changes(_changes(run.config(), config), _SHAPES_THE_WEIGHTS):
        raise InputError(f"init_from: {path} has another model: {refused}. Use its settings.")
    check_order(config, config.order, origin.role)
    return origin


def with_origins_pixel_range(config: Config) -> Config:
    """Returns a new run's config, with the `encoder.pixel_range` of its `init_from` if unset."""
    encoder = config.encoder
    if config.init_from and not encoder.pixel_range and encoder.pixel_rules > 1:
        with suppress(InputError):  # which `find_origin` reports
            inherited = (
                RunFolder.open(split_stage(config.init_from)[0]).config().encoder.pixel_range
            )
            encoder = encoder.model_copy(update={"pixel_range": inherited})
    return config.model_copy(update={"encoder": encoder})


def _changes(old: Config, new: Config) -> Changes:
    before, after = flatten(old.model_dump()), flatten(new.model_dump())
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
