"""Finds, before a run starts, what would stop it hours later."""

import shutil
from collections.abc import Callable, Iterable

from tfscst.config.decoders import without_hsg
from tfscst.config.settings import BUILTIN_ENCODERS, Config
from tfscst.config.stages import Role
from tfscst.support.errors import InputError
from tfscst.support.files import user_path
from tfscst.support.hub import HUB_PREFIX
from tfscst.support.importing import is_import_path

_NO_TEACHER = "Put a teacher stage before it, or name another run's in init_from."


def check_needs(
    config: Config, stages: Iterable[str], check_import: Callable[[str, str], object]
) -> None:
    """Raises an `InputError` if the encoder, Java or a user's module that `stages` need is absent.

    Args:
        check_import: is called with each import path, and the key of the setting that holds it.
    """
    if config.photo_model:
        check_preset(config.photo_model, f"{config.decoder.preset_section}.preset")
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
    if not (preset.startswith((*BUILTIN_ENCODERS, HUB_PREFIX)) or user_path(preset).is_dir()):
        raise InputError(
            f"{key}: '{preset}' is not a folder. Give a local model's folder, or a Hugging Face "
            "name as hf://OWNER/NAME."
        )


def role_in(config: Config, name: str, before: Role | None) -> Role:
    """Returns the decoder's role in the stage `name`, given that of any weights it starts from."""
    stage = config.stages[name]
    if (stage.trains or stage.needs_teacher) and not config.decoder.supports_hsg:
        raise InputError(without_hsg(f"the {config.decoder.kind} decoder"))
    if stage.trains == "teacher":
        if before not in (None, "teacher"):
            raise InputError(
                f"order: the teacher '{name}' would start from a captioner, which has learned to "
                "do without the references. Put it first with no init_from, or leave it out."
            )
        return "teacher"
    before = before or "plain"
    if stage.needs_teacher and before == "plain":
        raise InputError(f"order: '{name}' needs a trained teacher. {_NO_TEACHER}")
    if stage.trains == "student":
        return "student"
    if before == "teacher":
        raise InputError(
            f"order: '{name}' would start from a teacher, which needs the references to write a "
            "caption. Put a transformation stage before it."
        )
    return before


def check_order(config: Config, names: Iterable[str], before: Role | None) -> None:
    """Refuses stages that cannot follow each other, or cannot start from weights in that role."""
    for name in names:
        before = role_in(config, name, before)
