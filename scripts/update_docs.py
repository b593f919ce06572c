"""Writes the generated parts of the manual. With `--check`, only fails if one is stale.

Each part lies between a comment that names it and `<!-- end -->`:

- `<!-- settings: NAMES -->` is a table of settings, from their types and docstrings. Each name is a
  class, for the settings that it declares itself, or `Class.setting`.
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

from tfscst.config import decoders, settings, stages
from tfscst.config.values import Settings

ROOT = Path(__file__).parents[1]
_GENERATED = re.compile(r"(<!-- (settings|source): (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
_HEADER = "| Key | Values | Default | Meaning |\n|---|---|---|---|\n"
_TYPES = {"integer": "integer", "number": "number", "string": "text", "boolean": "true, false"}
_TYPES |= {"array": "list", "object": "mapping", "null": "`null`"}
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
        rows += _rows(model, [only] if only else list(model.__annotations__), prefix)
    return _HEADER + "".join(rows)


def _rows(model: type[Settings], names: list[str], prefix: str = "") -> Iterator[str]:
    schemas = model.model_json_schema()["properties"]
    for name in filter(schemas.__contains__, names):
        field = model.model_fields[name]
        if isinstance(field.default, Settings):
            section = type(field.default)
            yield from _rows(section, list(section.model_fields), f"{prefix}{name}.")
        else:
            default = "" if field.is_required() or field.default is None else _yaml(field.default)
            meaning = " ".join(field.description.split())
            yield f"| `{prefix}{name}` | {_values(schemas[name])} | {default} | {meaning} |\n"


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_values, schema["anyOf"]))
    if choices := schema.get("enum") or [schema.get("const")] * ("const" in schema):
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = (f"{sign} {schema[key]:,}" for key, sign in _BOUNDS.items() if key in schema)
    return f"{_TYPES[schema['type']]} {', '.join(bounds)}".strip()


def _yaml(value: Any) -> str:
    text = (
        f"{value:g}"
        if isinstance(value, float)
        else yaml.safe_dump(value, None, default_flow_style=True)
    )
    return f"`{text.splitlines()[0]}`"


if __name__ == "__main__":
    for path in sorted(ROOT.glob("docs/*.md")):
        if (new := updated(old := path.read_text("utf-8"))) != old:
            if "--check" in sys.argv:
                sys.exit(f"{path} is stale. Run `make docs`.")
            path.write_text(new, "utf-8")
