"""Which model each stage trains, and so which stages may follow which."""

from collections.abc import Iterable

from tfscst.config.decoders import without_hsg
from tfscst.config.settings import Config
from tfscst.config.stages import Role
from tfscst.support.errors import InputError

_NO_TEACHER = "Put a teacher stage before it, or name another run's in init_from."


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
