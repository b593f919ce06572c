"""Runs `tfscst compare` on the marked runs, and lays its result out as tables of text."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfscst_tui.model.commands import OnMessage, run_command
from tfscst_tui.model.configs import setting_text
from tfscst_tui.model.run import Run


class Section(NamedTuple):
    title: str
    rows: list[list[str]]
    """The first row is the header."""


async def compare(runs: Sequence[Run], on_warning: OnMessage) -> list[Section]:
    """Returns the runs' scores against the first run's, and the settings in which they differ."""
    first = next((run for run in runs if run.kept), runs[0])
    arguments = [
        "compare",
        "--json",
        f"--against={first.argument}",
        *(run.argument for run in runs),
    ]
    result = json.loads(await run_command(arguments, on_warning))
    for run in runs:
        run.config.read()
    by_path = {run.argument: run for run in runs}
    labels = {group["group"]: _label(group, by_path) for group in result["groups"]}
    sections = [
        _scores(result, labels, first, by_path),
        _gains(result, labels),
        _settings(result, by_path),
    ]
    return [section for section in sections if len(section.rows) > 1]


def _label(group: Mapping[str, Any], by_path: Mapping[str, Run]) -> str:
    """Names a stage of one run, or of runs that differ only in their seeds."""
    first, *others = runs = [by_path[path] for path in group["runs"]]
    stage = group["group"].rpartition(":")[2].split()[0]
    name = os.path.commonprefix([run.name for run in runs])  # noqa: RUF071
    return f"{name}{f'* ({len(runs)} seeds)' if others else ''} {first.stage_label(stage)}"


def _scores(
    result: Mapping[str, Any], labels: Mapping[str, str], first: Run, by_path: Mapping[str, Run]
) -> Section:
    differences = {each["group"]: each for each in result["differences"]}
    rows = [["Run and stage", "CIDEr", "Difference", "95% interval"]]
    for group in result["groups"]:
        spread = f" ± {100 * group['deviation']['CIDEr']:.1f}" if group["deviation"] else ""
        is_alike = by_path[group["runs"][0]].validation_set == first.validation_set
        cells = ["", "" if is_alike else "other photos"]
        if difference := differences.get(group["group"]):
            cells = _cells(difference)
        rows.append([labels[group["group"]], f"{100 * group['mean']['CIDEr']:.1f}{spread}", *cells])
    against = [f", against {labels[each['against']]}" for each in result["differences"][:1]]
    return Section(f"CIDEr ×100 of the kept epochs{''.join(against)}", rows)


def _gains(result: Mapping[str, Any], labels: Mapping[str, str]) -> Section:
    rows = [[labels[gain["group"]], *_cells(gain)] for gain in result["gains"]]
    return Section("Gain over the stage before", [["Run and stage", "Gain", "95% interval"], *rows])


def _settings(result: Mapping[str, Any], by_path: Mapping[str, Run]) -> Section:
    rows = [["Setting", *(run.name for run in by_path.values())]]
    for key, values in result["settings"].items():
        rows.append(
            [key, *(setting_text(values[path]) if path in values else "" for path in by_path)]
        )
    return Section("Settings that differ", rows)


def _cells(difference: Mapping[str, Any]) -> list[str]:
    interval = " to ".join(f"{100 * end:+.1f}" for end in difference["interval"])
    return [f"{100 * difference['difference']:+.1f}", interval]
