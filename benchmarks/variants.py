"""Trains every baseline and reward on the demo, from one XE model, and checks that each learns.

It takes about a quarter of an hour on two cores, and fails if a check does.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

from tfscst import CaptionEstimator
from tfscst.config.stages import METRIC_OF_REWARD, BaselineName
from tfscst.runs.folder import RunFolder, read_records

EPOCHS, VARIANCE_BATCHES = 3, 20
MEASURED = ("greedy", "none", "learned", "leave_one_out")
VARIANTS: dict[str, dict[str, Any]] = {
    **{
        name: {"baseline": name, "variance_batches": VARIANCE_BATCHES * (name in MEASURED)}
        for name in get_args(BaselineName)
    },
    "mixer": {"baseline": "learned", "curriculum": True, "curriculum_words": 4},
    **{name: {"reward": name} for name in METRIC_OF_REWARD if name != "cider"},
}
_ROW = "{:17}{:>16}{:>9}{:>17}  {}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the runs, which resume")
    lines = [_ROW.format("", "Sample reward", "Metric", "Validation", "Gradient variance")]
    failures, variances = [], {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = parser.parse_args().keep or Path(temporary)
        CaptionEstimator("att2in", folder / "xe", overrides={"order": ["xe"]}).fit()
        for name, stage in VARIANTS.items():
            changes = {"init_from": folder / "xe", "order": ["scst"]}
            changes["stages.scst"] = {"epochs": EPOCHS, **stage}
            CaptionEstimator("att2in", folder / name, overrides=changes).fit()
            run = RunFolder(folder / name)
            first, *_, last = by_epoch(run, "train", "reward")
            metric, start = (result := run.results()["scst"]).monitor, result.start_scores
            before, after = start[metric], by_epoch(run, "validation", metric)[-1]
            variances[name] = by_epoch(run, "validation", "gradient_variance")
            # The curriculum's reward falls as it gives away less of the reference.
            if not (last > first or "curriculum" in stage):
                failures.append(f"{name} did not raise its reward")
            if "baseline" not in stage and not after > before:
                failures.append(f"{name} did not raise its metric")
            scores = f"{100 * before:.1f} → {100 * after:.1f}"
            spread = ", ".join(f"{variance:.1f}" for variance in variances[name])
            lines.append(_ROW.format(name, f"{first:.3f} → {last:.3f}", metric, scores, spread))
    print("\n".join(lines))
    if not fmean(variances["greedy"]) < fmean(variances["none"]):
        failures.append("SCST's gradient variance is not below REINFORCE's")
    sys.exit("; ".join(failures) or None)


def by_epoch(run: RunFolder, kind: str, key: str) -> list[float]:
    records = [record for record in read_records(run) if record["kind"] == kind and key in record]
    epochs = sorted({record["epoch"] for record in records})
    return [
        fmean(record[key] for record in records if record["epoch"] == epoch) for epoch in epochs
    ]


if __name__ == "__main__":
    main()
