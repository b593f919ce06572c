"""Prints what `fit` and `compare` say of runs."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfscst.cli.printing import METRIC_NAMES, show, show_table
from tfscst.config.decoders import PretrainedSettings
from tfscst.runs.comparing import (
    ComparisonSummary,
    GroupSummary,
    difference_cells,
    rows_of_test_scores,
    setting_text,
)
from tfscst.runs.folder import RunFolder
from tfscst.runs.stage_refs import StageRef, validation_signature
from tfscst.runs.state import StageResult
from tfscst.support.terminal import log, readable_score, score_cells

_SCORE_COLUMNS = {key: METRIC_NAMES[key] for key in ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")}
_STAGE_COLUMNS = {
    "loss": "Loss",
    "state_loss": "State\nloss",
    **_SCORE_COLUMNS,
    "reward": "Reward",
    "CIDEr_shuffled": "Shuffled\nCIDEr",
}
_RUN_COLUMNS = _SCORE_COLUMNS | {"distinct_captions": "Distinct", "ends_mid_phrase": "Mid-phrase"}
_IMAGES_SHOWN = 4
_REFERENCES_SHOWN = 3
_RUNS_NAMED = 3  # the commonest value of a setting lists no more runs than this


def show_run(folder: Path) -> None:
    """Prints each stage's best captions of a few validation images, and its best scores."""
    run = RunFolder(folder)
    results = run.results()
    is_demo = run.metadata().demo
    captioners = run.captioning_stages()
    previews = {name: run.previews(name, results[name].best_epoch or 0) for name in captioners}
    if previews:
        show(f"\n{'Generated scenes' if is_demo else 'Photos'} that were not trained on:")
        _show_previews(previews)

    show(f"\nValidation losses, and scores ×100{' (demo)' if is_demo else ''}:")
    _show_stages(results, shows_start=not run.config().init_from)
    for name in captioners:
        show(f"{name}: {validation_signature(StageRef(run, name))}")
    if run.config().is_demo and captioners:
        _show_share_named_rightly(run, captioners)
    parent = run.parent_scores()
    if parent:
        show(
            f"On the {parent.images:,} validation photos of {parent.parent}, CIDEr was "
            f"{readable_score('CIDEr', parent.before)} before this run, and is "
            f"{readable_score('CIDEr', parent.after)} after it."
        )
    review = run.review_scores()
    if review and review.interval:
        low, high = (f"{100 * bound:+.1f}" for bound in review.interval)
        show(
            f"On the same {review.images:,} validation photos, the reviewed model {review.parent} "
            f"scores a CIDEr of {readable_score('CIDEr', review.before)}, and this one "
            f"{readable_score('CIDEr', review.after)}. The gain's 95% interval is {low} to {high}."
        )
    for name, result in results.items():
        _warn_if_worse(name, result)
    best = run.captioning_stage(None) if captioners else None
    if best and best != captioners[-1]:
        show(f"The best stage is {best}, so commands use it unless --stage names another.")
    path = shlex.quote(str(run.path))
    if is_demo and previews:
        show("This model knows only these shapes. Next, on photos of your own:")
        show(f"  tfscst caption {PretrainedSettings().preset} PHOTO_OR_FOLDER")
        show("  tfscst fit --data captions.csv   # with the columns image and caption")
    elif previews:
        show(f"Next: tfscst caption {path} PHOTO_OR_FOLDER")
    else:
        show(f"Next: add stages to `order`, or start another run's with --set init_from={path}")


def _show_share_named_rightly(run: RunFolder, stages: Sequence[str]) -> None:
    from tfscst.data.demo import share_named_rightly  # Pillow is slow to import

    names = [Path(photo["photo"]).name for photo in run.validation_photos()]
    shares = []
    for stage in stages:
        written = run.epoch_captions(stage, run.results()[stage].best_epoch or 0)
        if written and len(written.captions) == len(names):
            share = share_named_rightly(dict(zip(names, written.captions, strict=True)))
            if share is not None:
                shares.append(f"{stage} {share:.0%}")
    if shares:
        show(f"Captions that name every colour and shape rightly: {', '.join(shares)}.")


def _warn_if_worse(name: str, result: StageResult) -> None:
    start = readable_score(result.monitor, (result.start_scores or {}).get(result.monitor, 0))
    if result.best_epoch == 0:
        log.warning(
            f"Every epoch of {name} was worse than the {result.monitor} of {start} that it "
            "started from, so it keeps its first weights. If there are too few validation "
            f"photos to tell, train again with --set stages.{name}.keep_start=false."
        )
    if result.ends_below_its_start:
        also = " or guidance" if result.role == "student" else ""
        log.warning(
            f"{name} ends worse than the {result.monitor} of {start} that it started from. "
            f"Try a lower stages.{name}.learning_rate{also}."
        )


def _show_previews(previews: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    width = max(map(len, ("reference", *previews)))
    for by_stage in list(zip(*previews.values(), strict=False))[:_IMAGES_SHOWN]:
        show(f"\n{by_stage[0]['photo']}")
        references = by_stage[0]["references"][:_REFERENCES_SHOWN]
        lines = [("reference", reference) for reference in references]
        lines += zip(previews, (preview["greedy"]["caption"] for preview in by_stage), strict=True)
        for label, text in lines:
            show(f"  {label:{width}}  {' '.join(text.split())}")


def _show_stages(results: Mapping[str, StageResult], shows_start: bool) -> None:
    """With `shows_start`, a first row has the untrained scores, if `keep_start` measured them."""
    scores = {name: result.best_scores or {} for name, result in results.items()}
    for name, result in results.items():
        # HSG's transformation stage minimizes a state loss, L_0, and not cross-entropy.
        if result.role == "student" and not result.can_caption:
            scores[name] = {"state_loss": scores[name]["loss"]}
    recorded = {key for stage_scores in scores.values() for key in stage_scores}
    keys = [key for key in _STAGE_COLUMNS if key in recorded]
    rows = [
        [
            name,
            f"{result.best_epoch}/{result.epochs}",
            *score_cells(scores[name], keys),
            f"{1000 * result.seconds_per_step:,.0f}" if result.seconds_per_step else "",
        ]
        for name, result in results.items()
    ]
    start = next(iter(results.values())).start_scores if shows_start else None
    if start:
        rows.insert(0, ["untrained", "", *score_cells(start, keys), ""])
    show_table(["Stage", "Best\nepoch", *(_STAGE_COLUMNS[key] for key in keys), "ms a\nstep"], rows)


def show_comparison(comparison: ComparisonSummary) -> None:
    """Prints the tables of `compare`, each if it has rows."""
    runs = comparison["runs"]
    keys = [key for key in _RUN_COLUMNS if any(key in run["scores"] for run in runs)]
    show("Validation scores ×100, at each stage's best epoch:")
    rows = []
    for run in runs:
        name = f"{run['run']}:{run['stage']}"
        epoch = f"{run['best_epoch']}/{run['epochs']}"
        rows.append([name, run["seed"], epoch, *score_cells(run["scores"], keys)])
    show_table(["Run and stage", "Seed", "Epoch", *(_RUN_COLUMNS[key] for key in keys)], rows)
    header, *test_rows = rows_of_test_scores(runs)
    if test_rows:
        show("Test scores ×100, as `evaluate --split test` last measured them:")
        show_table(header, test_rows)

    settings = {key: values for key, values in comparison["settings"].items() if key != "seed"}
    if settings:
        _show_settings(settings)
    with_several_seeds = [group for group in comparison["groups"] if group["deviation"]]
    if with_several_seeds:
        _show_seeds(with_several_seeds, [key for key in keys if key in _SCORE_COLUMNS])

    gains = comparison["gains"]
    if gains:
        show("Each stage's gain in CIDEr over the stage before it, by a paired bootstrap:")
        rows = [[gain["group"], gain["against"], *difference_cells(gain)] for gain in gains]
        show_table(["Runs and stage", "Over", "Gain", "95% interval"], rows)
    differences = comparison["differences"]
    if any(difference not in gains for difference in differences):
        against = differences[0]["against"]
        images = differences[0]["images"]
        show(f"CIDEr against {against}, by a paired bootstrap over {images:,} images:")
        rows = [[difference["group"], *difference_cells(difference)] for difference in differences]
        show_table(["Runs and stage", "Difference", "95% interval"], rows)
    for group in comparison["groups"]:
        show(f"{group['group']}  {group['signature']}")


def _show_seeds(groups: Sequence[GroupSummary], keys: Sequence[str]) -> None:
    show("Mean ± standard deviation, over runs that differ only in seed:")
    rows = []
    for group in groups:
        deviations = score_cells(group["deviation"] or {}, keys)
        pairs = zip(score_cells(group["mean"], keys), deviations, strict=True)
        scores = (f"{mean} ± {deviation}" if mean else "" for mean, deviation in pairs)
        rows.append([group["group"], len(group["seeds"]), *scores])
    show_table(["Runs and stage", "Seeds", *(_SCORE_COLUMNS[key] for key in keys)], rows)


def _show_settings(settings: Mapping[str, Mapping[str, Any]]) -> None:
    show("Settings that differ, apart from the seed:")
    rows = []
    for key, by_run in settings.items():
        by_value = defaultdict(list)
        for run, value in by_run.items():
            by_value[setting_text(value)].append(run)
        by_rarity = sorted(by_value.items(), key=lambda item: len(item[1]))
        for index, (written, runs) in enumerate(by_rarity):
            is_rest = index == len(by_rarity) - 1 and len(runs) > _RUNS_NAMED
            named = f"the other {len(runs)}" if is_rest else ", ".join(runs)
            rows.append(["" if index else key, written, named])
    show_table(["Setting", "Value", "Runs"], rows)
