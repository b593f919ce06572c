"""Which model each stage trains, and so which stages may follow which."""

from collections.abc import Iterable
from typing import Literal

from tfscst.config.settings import Config
from tfscst.config.stages import GuidedStage, TeacherStage, TransformationStage
from tfscst.support.errors import InputError

Role = Literal["plain", "teacher", "student"]
"""A decoder starts from zeros, from the references, or from an estimate of that state."""

_NO_TEACHER = "Put a teacher stage before it, or name another run's in init_from."


def role_in(config: Config, name: str, before: Role | None) -> Role:
    """Returns the decoder's role in the stage `name`, given that of any weights it starts from."""
    stage = config.stages[name]
    if isinstance(stage, TeacherStage):
        if before not in (None, "teacher"):
            raise InputError(
                f"order: the teacher '{name}' would start from a captioner, which has learned to "
                "do without the references. Put it first with no init_from, or leave it out."
            )
        return "teacher"
    before = before or "plain"
    if isinstance(stage, TransformationStage | GuidedStage) and before == "plain":
        raise InputError(f"order: '{name}' needs a trained teacher. {_NO_TEACHER}")
    if isinstance(stage, TransformationStage):
        return "student"
    if before == "teacher":
        raise InputError(
            f"order: '{name}' would start from a teacher, which needs the references to write a "
            "caption. Put a transformation stage before it."
        )
    return before


def check_order(config: Config, names: Iterable[str], before: Role | None) -> None:
    for name in names:
        before = role_in(config, name, before)
