"""Fills the templates of the report and of the review, in which users' text stays text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tfscst.inference"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": lambda value: f"{100 * value:.1f}",
        "gain": lambda value: f"{100 * value:+z.1f}".replace("-", "−"),
        "percent": "{:.0%}".format,
        "fine_percent": "{:.1%}".format,
        "number": "{:,}".format,
    }
    return environment
