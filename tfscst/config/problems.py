"""Turns pydantic's findings into one message: the file, the key, the cause and a remedy."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError

from tfscst.config.decoders import SETTINGS_BY_KIND
from tfscst.config.settings import Config, DataSettings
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
    location = problem["loc"]
    kind = problem["type"]
    keys = list(location)
    # Pydantic adds a stage's objective, or the decoder's kind, which is no key of the config.
    if keys[:1] == ["stages"]:
        del keys[2:3]
    elif keys[:1] == ["decoder"]:
        del keys[1:2]

    if kind == "extra_forbidden":
        cause = _describe_unknown_key(keys, _section(location[:-1]))
    elif kind == "literal_error":
        choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
        cause = f"'{problem['input']}' is not known. " + suggest(str(problem["input"]), choices)
    elif kind == "union_tag_invalid":
        keys.append("objective")
        tag = problem["ctx"]["tag"]
        cause = f"'{tag}' is not known. " + suggest(tag, _STAGE_TYPES)
    elif kind == "union_tag_not_found":
        cause = f"a new stage needs an objective ({', '.join(_STAGE_TYPES)})."
        others = [str(name) for name in merged["stages"] if name != keys[-1]]
        if others:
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


def _describe_unknown_key(keys: Sequence[Any], section: type[Settings]) -> str:
    """Says to which other stages or decoders a key belongs, or else suggests a known key."""

    def owners(sections: Mapping[str, type[Settings]]) -> str:
        return " or ".join(name for name, each in sections.items() if keys[-1] in each.model_fields)

    if len(keys) == 3 and keys[0] == "stages" and owners(_STAGE_TYPES):
        return f"this is a setting of stages whose objective is {owners(_STAGE_TYPES)}."
    if len(keys) == 2 and keys[0] == "decoder" and owners(SETTINGS_BY_KIND):
        return f"this is a setting of decoders whose kind is {owners(SETTINGS_BY_KIND)}."
    known = list(section.model_fields)
    if section is Config:
        known.append("extends")
    return "no such setting. " + suggest(str(keys[-1]), known)


def _section(location: Sequence[Any]) -> type[Settings]:
    """Returns the class of the section at one of pydantic's locations."""
    section: Any = Config
    if location and location[0] == "stages":
        section = _STAGE_TYPES[location[2]]
        location = location[3:]
    elif location and location[0] == "decoder":
        section = SETTINGS_BY_KIND[location[1]]
        location = location[2:]
    elif location and location[0] == "more_data":
        return DataSettings
    for key in location:
        section = section.model_fields[key].annotation
    return section


def _holds(values: Any, keys: Sequence[Any]) -> bool:
    if not keys or isinstance(values, list):
        return True
    return isinstance(values, dict) and keys[0] in values and _holds(values[keys[0]], keys[1:])
