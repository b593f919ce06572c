"""Prints the tables of `tfscst compare`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tfscst.cli.printing import METRIC_NAMES, show, show_json, show_table
from tfscst.runs.comparison.summary import (
    ComparisonSummary,
    Difference,
    GroupSummary,
    StageSummary,
    difference_cells,
    setting_text,
)
from tfscst.support.terminal import score_cells

_COLUMNS = {
    **{key: METRIC_NAMES[key] for key in ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")},
    "distinct_captions": "Distinct",
    "ends_mid_phrase": "Mid-phrase",
}
_MOST_NAMED = 3  # the commonest value of a setting lists no more runs than this


def show_comparison(comparison: ComparisonSummary, as_json: bool) -> None:
    """Prints a comparison, as tables or as JSON."""
    if as_json:
        show_json(comparison)
        return
    runs, groups = comparison["runs"], comparison["groups"]
    keys = [key for key in _COLUMNS if any(key in run["scores"] for run in runs)]
    _show_runs(runs, keys)
    if settings := {key: values for key, values in comparison["settings"].items() if key != "seed"}:
        _show_settings(settings)
    if with_several_seeds := [group for group in groups if group["deviation"]]:
        _show_seeds(with_several_seeds, [key for key in keys if key in METRIC_NAMES])
    gains, differences = comparison["gains"], comparison["differences"]
    if gains:
        _show_gains(gains)
    if any(difference not in gains for difference in differences):
        _show_differences(differences)
    for group in groups:
        show(f"{group['group']}  {group['signature']}")


def _show_runs(runs: Sequence[StageSummary], keys: Sequence[str]) -> None:
    show("Validation scores ×100, at each stage's best epoch:")
    rows = (
        [
            f"{run['run']}:{run['stage']}",
            run["seed"],
            f"{run['best_epoch']}/{run['epochs']}",
            *score_cells(run["scores"], keys),
        ]
        for run in runs
    )
    show_table(["Run and stage", "Seed", "Epoch", *(_COLUMNS[key] for key in keys)], rows)


def _show_seeds(groups: Sequence[GroupSummary], keys: Sequence[str]) -> None:
    show("Mean ± standard deviation, over runs that differ only in seed:")
    rows = []
    for group in groups:
        deviations = score_cells(group["deviation"] or {}, keys)
        pairs = zip(score_cells(group["mean"], keys), deviations, strict=True)
        scores = (f"{mean} ± {deviation}" if mean else "" for mean, deviation in pairs)
        rows.append([group["group"], len(group["seeds"]), *scores])
    show_table(["Runs and stage", "Seeds", *(_COLUMNS[key] for key in keys)], rows)


def _show_settings(settings: Mapping[str, Mapping[str, Any]]) -> None:
    show("Settings that differ, apart from the seed:")
    rows = []
    for key, by_run in settings.items():
        by_value = defaultdict(list)
        for run, value in by_run.items():
            by_value[setting_text(value)].append(run)
        by_rarity = sorted(by_value.items(), key=lambda item: len(item[1]))
        for index, (written, runs) in enumerate(by_rarity):
            is_rest = index == len(by_rarity) - 1 and len(runs) > _MOST_NAMED
            named = f"the other {len(runs)}" if is_rest else ", ".join(runs)
            rows.append(["" if index else key, written, named])
    show_table(["Setting", "Value", "Runs"], rows)


def _show_gains(gains: Sequence[Difference]) -> None:
    show("Each stage's gain in CIDEr over the stage before it, by a paired bootstrap:")
    rows = ([gain["group"], gain["against"], *difference_cells(gain)] for gain in gains)
    show_table(["Runs and stage", "Over", "Gain", "95% interval"], rows)


def _show_differences(differences: Sequence[Difference]) -> None:
    against, images = differences[0]["against"], differences[0]["images"]
    show(f"CIDEr against {against}, by a paired bootstrap over {images:,} images:")
    rows = ([difference["group"], *difference_cells(difference)] for difference in differences)
    show_table(["Runs and stage", "Difference", "95% interval"], rows)
