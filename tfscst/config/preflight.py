"""Finds, before a run starts, what it would lack hours later."""

import shutil
from collections.abc import Callable, Iterable

from tfscst.config.settings import DEMO_ENCODER, Config
from tfscst.support.errors import InputError
from tfscst.support.files import user_path
from tfscst.support.hub import HUB_PREFIX
from tfscst.support.importing import is_import_path


def check_needs(
    config: Config, stages: Iterable[str], check_import: Callable[[str, str], object]
) -> None:
    """Raises an `InputError` if the encoder, Java or a user's module that `stages` need is absent.

    Args:
        check_import: is called with each import path, and the key of the setting that holds it.
    """
    if config.decoder.base_model:
        check_preset(config.decoder.base_model, "decoder.preset")
    elif not config.data.features:
        check_preset(config.encoder.preset)
    for name in stages:
        stage = config.stages[name]
        rewards = stage.reward_names
        if ("meteor" in rewards or stage.metric == "METEOR") and not shutil.which("java"):
            raise InputError(f"stages.{name}: METEOR needs Java, which is not on the PATH.")
        for path in filter(is_import_path, rewards):
            check_import(path, f"stages.{name}.reward")
    if is_import_path(config.decoder.kind):
        check_import(config.decoder.kind, "decoder.kind")


def check_preset(preset: str, key: str = "encoder.preset") -> None:
    """Refuses a model that is neither built in, on Hugging Face, nor a folder."""
    if not (preset.startswith((DEMO_ENCODER, HUB_PREFIX)) or user_path(preset).is_dir()):
        raise InputError(
            f"{key}: '{preset}' is not a folder. Give a local model's folder, or a Hugging Face "
            "name as hf://OWNER/NAME."
        )
