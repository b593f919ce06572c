"""Turns the config that a user names into those that a new run may have."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tfscst.config.decoders import NETWORK_KEYS
from tfscst.config.loading import is_auto, load_config
from tfscst.config.settings import Config
from tfscst.runs.folder import RunFolder
from tfscst.runs.stage_refs import split_stage
from tfscst.support.errors import InputError

_ALTERNATIVES_TO_AUTO = ("small", "pretrained_500m", "pretrained")
_SET_BY_THE_DEMO = {"encoder": {"preset", "image_size", "grid"}, "decoder": {"units", "dropout"}}


def starting_configs(
    source: str | Path, overrides: Mapping[str, Any], run: RunFolder | None = None
) -> list[Config]:
    """Returns one config, with the model of any `init_from`, or those among which `auto` chooses.

    Those are the ones that the user's settings apply to. Of one family, the better comes first.

    Args:
        run: the folder to train in, if the user has named one.
    """
    kept = _stages_to_keep(run)
    if kept and run and run.config().is_demo:  # these must also win over the demo's overlay
        overrides = kept | run.config().model_dump(include=_SET_BY_THE_DEMO) | dict(overrides)
    configs: list[Config] = []
    refusals = []
    for alternative in (None, *_ALTERNATIVES_TO_AUTO) if is_auto(source) else (None,):
        try:
            config = load_config(source, overrides, in_place_of_shipped=alternative, inherited=kept)
        except InputError as error:
            refusals.append(error)
            continue
        if config not in configs:
            configs.append(config)
    if not configs:
        raise refusals[0]
    first = configs[0]
    _check_labelling(first)
    if first.init_from:
        with suppress(InputError):  # `find_origin` explains it, unless the run has begun already
            return [_with_origins_model(first, source, overrides, kept)]
    return [first] if first.is_demo or first.init_from or first.unlabelled else configs


def _check_labelling(config: Config) -> None:
    if not config.unlabelled and (config.unlabelled == [] or config.labeller):
        raise InputError("There is nothing to label. Name the photos with --unlabelled FOLDER.")
    if config.unlabelled and (config.is_demo or config.data.features):
        raise InputError("--unlabelled needs captioned photos too. Give them with --data PATH.")


def _stages_to_keep(run: RunFolder | None) -> dict[str, Any]:
    """Returns the stages of a run that another version began, whose shipped configs may differ."""
    with suppress(InputError):  # `fit` explains a damaged run
        if run and run.has_checkpoint() and run.metadata().begun_by != version("tfscst"):
            return run.config().model_dump(include={"stages", "least_validation_photos"})
    return {}


def _with_origins_model(
    config: Config, source: str | Path, overrides: Mapping[str, Any], kept: Mapping[str, Any]
) -> Config:
    """Loads the config again, with its `init_from`'s encoder and decoder where the user names none.

    A shipped config's stages suit one family of models, so another family brings its own.
    """
    origin = RunFolder.open(split_stage(str(config.init_from))[0]).config()
    decoder = origin.decoder.model_dump(exclude=set(origin.decoder.fitted_keys))
    is_same_family = origin.decoder.family == config.decoder.family
    if is_same_family:
        decoder |= config.decoder.model_dump(include={"max_length", "dropout"}, exclude_unset=True)
    encoder = origin.encoder.model_dump(include=set(NETWORK_KEYS) - set(origin.unused_encoder_keys))
    # None first drops the shipped decoder, whose keys the origin's kind may lack.
    inherited: dict[str, Any] = {**kept, "decoder": None}
    for section, values in {"decoder": decoder, "encoder": encoder}.items():
        inherited |= {f"{section}.{key}": value for key, value in values.items()}
    keeps_stages = is_same_family and not is_auto(source)
    shipped = None if keeps_stages else origin.decoder.config_name
    return load_config(source, overrides, in_place_of_shipped=shipped, inherited=inherited)
