"""Turns pydantic's findings into one message: the file, the key, the cause and a remedy."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from tfscst.config.decoders import SETTINGS_BY_FAMILY
from tfscst.config.settings import Config
from tfscst.config.stages import Stage
from tfscst.config.values import Settings
from tfscst.support.errors import suggest

_STAGE_TYPES: dict[str, type[Settings]] = {
    get_args(stage.model_fields["objective"].annotation)[0]: stage for stage in get_args(Stage)
}


class Layer(NamedTuple):
    """The settings that one file, or one override, gives."""

    source: str
    values: dict[str, Any]


def describe_problem(error: ValidationError, layers: list[Layer], merged: dict[str, Any]) -> str:
    """Returns the message for the first problem in `merged`, naming the layer that set its key."""
    # A mistyped key also makes the intended one missing; the typo is the cause.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    location, kind = problem["loc"], problem["type"]
    # Pydantic puts a stage's objective, and the decoder's family, into the location.
    tag_at = {"stages": 2, "decoder": 1}.get(str(location[0]), len(location)) if location else 0
    keys = [*location[:tag_at], *location[tag_at + 1 :]]

    if kind == "extra_forbidden" and (owners := _objectives_with(keys)):
        cause = f"this is a setting of stages whose objective is {' or '.join(owners)}."
    elif kind == "extra_forbidden" and (owners := _decoders_with(keys)):
        cause = f"this is a setting of decoders whose kind is {' or '.join(owners)}."
    elif kind == "extra_forbidden":
        known = [*_section(location[:-1]).model_fields, *["extends"] * (len(keys) == 1)]
        cause = "no such setting. " + suggest(str(keys[-1]), known)
    elif kind == "literal_error":
        choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
        cause = f"'{problem['input']}' is not known. " + suggest(str(problem["input"]), choices)
    elif kind == "union_tag_invalid":
        keys.append("objective")
        tag = problem["ctx"]["tag"]
        cause = f"'{tag}' is not known. " + suggest(tag, _STAGE_TYPES)
    elif kind == "union_tag_not_found":
        cause = f"a new stage needs an objective ({', '.join(_STAGE_TYPES)})."
        if others := [str(name) for name in merged["stages"] if name != keys[-1]]:
            cause += " For an existing stage: " + suggest(str(keys[-1]), others)
    elif kind == "missing":
        cause = "not set. Set it, or start the file with `extends: base.yaml`."
    elif kind == "value_error":
        cause = re.sub(r"(?<![.?])$", ".", str(problem["ctx"]["error"]))
    elif kind in ("model_type", "model_attributes_type", "dict_type"):
        cause = f"this is a section of settings, not the value {problem['input']!r}."
    else:
        cause = f"{problem['msg']}, not {problem['input']!r}."

    keys = keys or ["order"]
    source = next((layer.source for layer in reversed(layers) if _holds(layer.values, keys)), None)
    return f"{source or layers[0].source}: {'.'.join(map(str, keys))}: {cause}"


def _objectives_with(keys: Sequence[Any]) -> list[str]:
    if len(keys) != 3 or keys[0] != "stages":
        return []
    return [name for name, stage in _STAGE_TYPES.items() if keys[2] in stage.model_fields]


def _decoders_with(keys: Sequence[Any]) -> list[str]:
    if len(keys) != 2 or keys[0] != "decoder":
        return []
    return [name for name, family in SETTINGS_BY_FAMILY.items() if keys[1] in family.model_fields]


def _section(location: Sequence[Any]) -> type[Settings]:
    section: Any = Config
    if location and location[0] == "stages":
        section, location = _STAGE_TYPES[location[2]], location[3:]
    elif location and location[0] == "decoder":
        section, location = SETTINGS_BY_FAMILY[location[1]], location[2:]
    for key in location:
        section = section.model_fields[key].annotation
    return section


def _holds(values: Any, keys: Sequence[Any]) -> bool:
    if not keys or isinstance(values, list):
        return True
    return isinstance(values, dict) and keys[0] in values and _holds(values[keys[0]], keys[1:])
