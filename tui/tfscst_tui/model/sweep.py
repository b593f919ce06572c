"""Expands settings that were given several values into a run for each combination."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import yaml

from tfscst.support.errors import InputError

_MAX_RUNS = 100
_LONGEST_IN_A_NAME = 24


class Variant(NamedTuple):
    suffix: str
    """What tells this run's name from the others', such as `-units-128`."""
    assignments: list[str]


def expand(assignments: Sequence[str]) -> list[Variant]:
    """Returns a variant for each combination of the values in `KEY=VALUE,VALUE` assignments."""
    choices = [_choices(assignment) for assignment in assignments]
    count = math.prod(map(len, choices))
    if count > _MAX_RUNS:
        raise InputError(f"These values make {count:,} runs. Queue at most {_MAX_RUNS} at once.")
    swept = [index for index, each in enumerate(choices) if len(each) > 1]
    keys = [assignments[index].partition("=")[0] for index in swept]
    variants = []
    seen = Counter[str]()
    for chosen in product(*choices):
        values = (chosen[index].partition("=")[2] for index in swept)
        suffix = "".join(map(_name_part, _shortened(keys), values))
        seen[suffix] += 1  # different values may be spelled alike in a name
        if seen[suffix] > 1:
            suffix += f"-{seen[suffix]}"
        variants.append(Variant(suffix, list(chosen)))
    return variants


def _choices(assignment: str) -> list[str]:
    """Splits a value at the commas that are outside its brackets and quotes."""
    key, _, value = assignment.partition("=")
    listed = f"[{value}]"
    try:
        parsed = yaml.compose(listed, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):  # `parse_overrides` explains it, if it is wrong
        return [assignment]
    if not ("," in value and isinstance(parsed, yaml.SequenceNode) and parsed.value):
        return [assignment]
    return [f"{key}={listed[item.start_mark.index : item.end_mark.index]}" for item in parsed.value]


def _shortened(keys: Sequence[str]) -> list[str]:
    """Returns the keys' last parts, if those tell them apart."""
    last_parts = [key.rpartition(".")[2] for key in keys]
    if len(set(last_parts)) == len(keys):
        return last_parts
    return [key.removeprefix("stages.") for key in keys]


def _name_part(key: str, value: str) -> str:
    spelled = re.sub(r"[^\w.]+", "-", f"{key}-{value[-_LONGEST_IN_A_NAME:]}")
    return f"-{spelled.strip('-')}"
