"""Finds the settings in which the runs of a comparison differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from tfscst.config.settings import NETWORK_KEYS, Config
from tfscst.runs.stage_refs import StageRef


def differing_settings(stage_refs: Sequence[StageRef]) -> dict[str, dict[str, Any]]:
    """Returns each run's value, by dotted key and then by run, where the values are not all equal.

    A run has a value only for the settings that apply to it: those of its kind of decoder, and of
    the stages up to the last of its `stage_refs`.
    """
    by_run = defaultdict(list)
    for stage_ref in stage_refs:
        by_run[str(stage_ref.run.path)].append(stage_ref)
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for run, of_run in by_run.items():
        settings = _applied_settings(
            of_run[0].run.config(), [stage_ref.stage for stage_ref in of_run]
        )
        for key, value in settings.items():
            values[key][run] = value
    return {key: of_runs for key, of_runs in values.items() if _differ(*of_runs.values())}


def _differ(first: Any, *others: Any) -> bool:
    return any(other != first for other in others)


def _applied_settings(config: Config, stages: Sequence[str]) -> dict[str, Any]:
    """Returns, by dotted key, the settings that had an effect on the given stages."""
    order = config.order[: max(map(config.order.index, stages)) + 1]
    settings = dict(_by_key(config)) | {"order": order}
    del settings["stages"]
    for name in order:
        settings.update(_by_key(config.stages[name], f"stages.{name}."))
    if config.decoder.base_model or config.data.features:
        for key in NETWORK_KEYS:
            del settings[f"encoder.{key}"]
    return settings


def _by_key(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields dotted keys and their values. A mapping, such as the rewards' weights, stays whole."""
    for key, value in section:
        if isinstance(value, BaseModel):
            yield from _by_key(value, f"{prefix}{key}.")
        else:
            yield prefix + key, section.model_dump(include={key})[key]
