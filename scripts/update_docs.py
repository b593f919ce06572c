"""Writes the generated parts of the manual. With `--check`, only fails if one is stale.

Each part lies between a comment that names it and `<!-- end -->`:

- `<!-- settings: NAMES -->` is a table of settings, from their types and docstrings. Each name is a
  class, for the settings that it declares itself, or `Class.setting`. The defaults are those of the
  shipped config that a user gets.
- `<!-- source: FILE Class.method -->` is that method's code.
"""

import ast
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from tfscst.config import decoders, settings, stages
from tfscst.config.loading import load_config
from tfscst.config.values import Settings

ROOT = Path(__file__).parents[1]
_GENERATED = re.compile(r"(<!-- (settings|source): (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
FOR_STORED_RUNS = {
    "data.token_cells",
    "data.rules",
    "data.limit_by",
    "encoder.pixel_rules",
    "labels",
}
"""Settings that only runs store, and that the manual leaves out."""
_HEADER = "| Key | Values | Default | Meaning |\n|---|---|---|---|\n"
_TYPES = {"integer": "integer", "number": "number", "string": "text", "boolean": "true, false"}
_TYPES |= {"array": "list", "object": "mapping"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def updated(page: str) -> str:
    def generate(match: re.Match[str]) -> str:
        opening, kind, names, closing = match.groups()
        return opening + (_table if kind == "settings" else _source)(names.split()) + closing

    return _GENERATED.sub(generate, page)


def _source(names: list[str]) -> str:
    path, dotted_name = names
    node: Any = ast.parse(text := (ROOT / path).read_text("utf-8"))
    for name in dotted_name.split("."):
        node = next(child for child in node.body if getattr(child, "name", None) == name)
    return f"```python\n{textwrap.dedent(ast.get_source_segment(text, node, padded=True))}\n```\n"


def _table(names: list[str]) -> str:
    rows: list[str] = []
    for name in names:
        owner, _, only = name.partition(".")
        model = (vars(decoders) | vars(settings) | vars(stages))[owner]
        prefix = "decoder." if issubclass(model, decoders.DecoderSettings) else ""
        rows += _rows(
            model, [only] if only else list(model.__annotations__), prefix, _shipped(model)
        )
    return _HEADER + "".join(rows)


def _shipped(model: type[Settings]) -> list[Settings]:
    """Returns the sections of this class in the first shipped config that has any."""
    for name in ("auto", "pretrained", "transformer", "fc_hsg"):
        config = load_config(name, {"data.path": "PATH"})
        sections = [config, config.decoder, *(config.stages[stage] for stage in config.order)]
        if found := [section for section in sections if isinstance(section, model)]:
            return found
    return [model()]


def _rows(
    model: type[Settings], names: list[str], prefix: str, sections: list[Settings]
) -> Iterator[str]:
    schemas = model.model_json_schema()["properties"]
    for name in filter(schemas.__contains__, names):
        field = model.model_fields[name]
        key = prefix + name
        values = [getattr(section, name) for section in sections]
        if isinstance(field.default, Settings):
            section = type(field.default)
            yield from _rows(section, list(section.model_fields), f"{key}.", values)
        elif key not in FOR_STORED_RUNS:
            default = ", ".join(dict.fromkeys(map(_yaml, values)))
            if name in model.fitted_keys and name not in sections[0].model_fields_set:
                default = "`auto`"
            if key in ("data.path", "stages") or default == "`null`":
                default = ""
            meaning = " ".join(field.description.split())
            yield f"| `{key}` | {_values(schemas[name])} | {default} | {meaning} |\n"


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_values(each) for each in schema["anyOf"] if each.get("type") != "null")
    if choices := schema.get("enum") or [schema.get("const")] * ("const" in schema):
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = (f"{sign}{schema[key]:,}" for key, sign in _BOUNDS.items() if key in schema)
    return f"{_TYPES[schema['type']]} {' '.join(bounds)}".strip()


def _yaml(value: Any) -> str:
    if isinstance(value, float):
        return f"`{value:g}`"
    plain = TypeAdapter(Any).dump_python(value)
    return f"`{yaml.safe_dump(plain, default_flow_style=True).splitlines()[0]}`"


if __name__ == "__main__":
    for path in sorted(ROOT.glob("docs/*.md")):
        if (new := updated(old := path.read_text("utf-8"))) != old:
            if "--check" in sys.argv:
                sys.exit(f"{path} is stale. Run `make docs`.")
            path.write_text(new, "utf-8")
