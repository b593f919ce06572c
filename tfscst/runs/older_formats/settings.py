"""The settings that name a run's precision, and the rules by which its data and pixels are read.

New runs get today's rules. A run that exists keeps its own, unless the user sets others.
"""

from collections.abc import Mapping
from typing import Any

from tfscst.config.settings import Config
from tfscst.support.hub import names_commit, without_revision

# A stored run that lacks one of these settings is older than it, and behaved as the value says.
_BEFORE_THE_SETTING: dict[str, dict[str, Any]] = {
    "data": {"limit_by": "name", "encoding": "cp1252", "token_cells": False, "rules": 1},
    "encoder": {"pixel_rules": 1, "pixel_range": None},
}


def with_released_rules(stored: Config) -> Config:
    """Returns a run's stored config, with the earliest rules where it names none."""
    return _in_float32(_with_defaults(stored, _BEFORE_THE_SETTING), training=True, encoder=True)


def with_rules_of(run_config: Config, config: Config) -> Config:
    """Returns `config` with the rules of the run that it resumes, where it names none."""
    rules = {
        section: {key: getattr(getattr(run_config, section), key) for key in keys}
        for section, keys in _BEFORE_THE_SETTING.items()
    }
    if config.encoder.pixel_range is None:  # which asks for it to be measured, as the run has done
        config = config.updated("encoder", pixel_range=run_config.encoder.pixel_range)
    for name in ("data", "decoder"):  # a run also keeps the settings that follow the data
        section = getattr(run_config, name)
        rules[name] = rules.get(name, {}) | section.model_dump(include=set(section.fitted_keys))
    if "order" not in config.model_fields_set:
        config = config.model_copy(update={"order": run_config.order})
    if config.unlabelled:
        labeller = config.labeller or run_config.labeller
        config = config.model_copy(update={"labeller": labeller, "labels": run_config.labels})
    config = with_float32_of(run_config, _with_defaults(config, rules))
    return with_revision_of(run_config, config)


def with_float32_of(run_config: Config, config: Config) -> Config:
    """Returns `config` with each precision that it leaves unset as float32, if the run's is."""
    return _in_float32(
        config,
        training=run_config.precision == "float32",
        encoder=run_config.encoder.precision == "float32",
    )


def with_revision_of(run_config: Config, config: Config) -> Config:
    """Returns `config` with a run's commit, if it names that run's model, and no commit of it."""
    preset = run_config.photo_model or ""
    given = config.photo_model or ""
    is_same_model = without_revision(given) == without_revision(preset)
    if is_same_model and names_commit(preset) and not names_commit(given):
        return config.with_photo_model(preset)
    return config


def _in_float32(config: Config, training: bool, encoder: bool) -> Config:
    if training and "precision" not in config.model_fields_set:
        config = config.model_copy(update={"precision": "float32"})
    return _with_defaults(config, {"encoder": {"precision": "float32"}}) if encoder else config


def _with_defaults(config: Config, defaults: Mapping[str, Mapping[str, Any]]) -> Config:
    for name, values in defaults.items():
        section = getattr(config, name)
        unset = {key: values[key] for key in values.keys() - section.model_fields_set}
        config = config.updated(name, **unset)
    return config
