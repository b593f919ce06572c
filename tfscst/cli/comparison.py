"""What `tfscst compare` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfscst.cli.printing import METRIC_NAMES, cells, show, show_json, show_table

_COLUMNS = {
    **{key: METRIC_NAMES[key] for key in ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")},
    "distinct_captions": "Distinct",
    "ends_mid_phrase": "Mid-phrase",
}

Rows = Sequence[Mapping[str, Any]]


def show_comparison(comparison: Mapping[str, Rows], as_json: bool) -> None:
    if as_json:
        show_json(comparison)
        return
    runs, groups = comparison["runs"], comparison["groups"]
    keys = [key for key in _COLUMNS if any(key in it["scores"] for it in runs)]
    _show_runs(runs, keys)
    if seeded := [group for group in groups if group["deviation"]]:
        _show_seeds(seeded, [key for key in keys if key in METRIC_NAMES])
    if differences := comparison["differences"]:
        _show_differences(differences)
    for group in groups:
        show(f"{group['group']}  {group['signature']}")


def _show_runs(runs: Rows, keys: Sequence[str]) -> None:
    show("Validation scores ×100, at each stage's best epoch:")
    rows = (
        [
            f"{it['run']}:{it['stage']}",
            it["seed"],
            f"{it['best_epoch']}/{it['epochs']}",
            *cells(it["scores"], keys),
        ]
        for it in runs
    )
    show_table(["Run and stage", "Seed", "Epoch", *(_COLUMNS[key] for key in keys)], rows)


def _show_seeds(groups: Rows, keys: Sequence[str]) -> None:
    show("Mean ± standard deviation, over runs that differ only in seed:")
    rows = []
    for it in groups:
        pairs = zip(cells(it["mean"], keys), cells(it["deviation"], keys), strict=True)
        rows.append(
            [it["group"], len(it["seeds"]), *(mean and f"{mean} ± {by}" for mean, by in pairs)]
        )
    show_table(["Runs and stage", "Seeds", *(_COLUMNS[key] for key in keys)], rows)


def _show_differences(differences: Rows) -> None:
    against, images = differences[0]["against"], differences[0]["images"]
    show(f"CIDEr against {against}, by a paired bootstrap over {images:,} images:")
    rows = (
        [
            it["group"],
            f"{100 * it['difference']:+.1f}",
            " to ".join(f"{100 * end:+.1f}" for end in it["interval"]),
        ]
        for it in differences
    )
    show_table(["Runs and stage", "Difference", "95% interval"], rows)
