"""What the commands print on standard output: tables for people, JSON for programs."""

import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfscst.cli.printing import METRIC_NAMES, show, show_json, show_table
from tfscst.support.hub import without_revision
from tfscst.support.terminal import log, readable_score, readable_size, score_cells

if TYPE_CHECKING:
    from tfscst.runs.folder import RunFolder
    from tfscst.runs.state import StageResult

_STAGE_COLUMNS = {
    "loss": "Loss",
    "state_loss": "State\nloss",
    **{key: METRIC_NAMES[key] for key in ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")},
    "reward": "Reward",
    "CIDEr_shuffled": "Shuffled\nCIDEr",
}
_SHOWN_IMAGES, _SHOWN_REFERENCES = 4, 3


def show_run(run: "RunFolder") -> None:
    """Prints each stage's best captions of a few validation images, and its best scores."""
    from tfscst.runs.signature import validation_signature
    from tfscst.runs.stage_refs import StageRef

    results, is_demo = run.results(), run.metadata().demo
    captioners = [name for name, result in results.items() if result.can_caption]
    previews = {name: run.previews(name, results[name].best_epoch or 0) for name in captioners}
    if previews:
        show(f"\n{'Generated scenes' if is_demo else 'Photos'} that were not trained on:")
        _show_previews(previews)

    show(f"\nValidation losses, and scores ×100{' (demo)' if is_demo else ''}:")
    is_pretrained = bool(run.metadata().base_model) and not run.config().init_from
    _show_stages(results, shows_start=is_pretrained)
    for name in captioners:
        show(f"{name}: {validation_signature(StageRef(run, name))}")
    if parent := run.parent_scores():
        before, after = (readable_score("CIDEr", each) for each in (parent.before, parent.after))
        show(
            f"On the {parent.images:,} validation photos of {parent.parent}, CIDEr was {before} "
            f"before this run, and is {after} after it."
        )
    for name, result in results.items():
        start = readable_score(result.monitor, (result.start_scores or {}).get(result.monitor, 0))
        if result.best_epoch == 0:
            log.warning(
                f"Every epoch of {name} was worse than the {result.monitor} of {start} that it "
                "started from, so it keeps its first weights. If there are too few validation "
                f"photos to tell, train again with --set stages.{name}.keep_start=false."
            )
        if result.ends_below_its_start:
            log.warning(
                f"{name} ends worse than the {result.monitor} of {start} that it started from. "
                f"Try a lower stages.{name}.learning_rate"
                f"{' or guidance' * (result.role == 'student')}."
            )
    if captioners and (default := run.captioning_stage(None)) != captioners[-1]:
        show(f"The best stage is {default}, so commands use it unless --stage names another.")
    path = shlex.quote(str(run.path))
    if previews:
        show(f"Next: tfscst caption {path} PHOTO_OR_FOLDER")
    else:
        show(f"Next: add stages to `order`, or start another run's with --set init_from={path}")


def _show_previews(previews: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    width = max(map(len, ("reference", *previews)))
    for by_stage in list(zip(*previews.values(), strict=False))[:_SHOWN_IMAGES]:
        show(f"\n{by_stage[0]['photo']}")
        references = by_stage[0]["references"][:_SHOWN_REFERENCES]
        lines = [("reference", reference) for reference in references]
        lines += zip(previews, (preview["greedy"]["caption"] for preview in by_stage), strict=True)
        for label, text in lines:
            show(f"  {label:{width}}  {' '.join(text.split())}")


def _show_stages(results: Mapping[str, "StageResult"], shows_start: bool) -> None:
    """With `shows_start`, the first row has any scores of the weights that the run began with."""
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
    if shows_start and (start := next(iter(results.values())).start_scores):
        rows.insert(0, ["untrained", "", *score_cells(start, keys), ""])
    show_table(["Stage", "Best\nepoch", *(_STAGE_COLUMNS[key] for key in keys), "ms a\nstep"], rows)


def show_scores(scores: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(scores)
        return
    details = [f"{key} {scores[key]}" for key in ("split", "stage", "beam") if key in scores]
    if left_out := scores.get("training_photos_left_out"):
        details.append(f"without {left_out:,} training photos")
    show(", ".join([f"Scores ×100 on {scores['images']:,} images", *details]) + ":")
    keys = [key for key in METRIC_NAMES if key in scores]
    show_table([METRIC_NAMES[key] for key in keys], [score_cells(scores, keys)])
    show(
        f"{scores['distinct_captions']:.1%} of the captions are distinct, and "
        f"{scores['ends_mid_phrase']:.1%} end mid-phrase."
    )
    novel = (
        f" {scores['novel_captions']:.1%} are not training captions."
        if "novel_captions" in scores
        else ""
    )
    show(
        f"They use {scores['vocabulary_used']:,} words. {scores['distinct_1']:.1%} of their words "
        f"and {scores['distinct_2']:.1%} of their word pairs are distinct.{novel}"
    )
    if scores.get("unfamiliar"):
        show(f"{scores['unfamiliar']:.1%} of the photos are unlike the training photos.")
    if groups := scores.get("groups"):
        rows = (
            [name, f"{group['images']:,}", *score_cells(group, ["CIDEr"])]
            for name, group in groups.items()
        )
        show_table(["Group", "Images", "CIDEr"], rows)
    show(scores["signature"])


def show_cache(root: Path, as_json: bool) -> None:
    """Prints what the cache folder `root` holds, as a table or as JSON."""
    from tfscst.features.pruning import COPIES, list_cache, other_bytes

    entries = list_cache(root)
    if as_json:
        show_json(entries)
        return
    show(
        f"{root}: {readable_size(sum(entry['bytes'] for entry in entries))} of features and data, "
        f"and {readable_size(other_bytes(root))} of programs and other files"
    )
    if entries:
        show_table(
            ["ID", "Contents", "Side", "Grid", "Photos", "Size", "Last used"],
            (
                [
                    entry["id"],
                    COPIES.get(entry["id"]) or without_revision(entry["preset"] or "-"),
                    *(entry[key] or "-" for key in ("image_size", "grid")),
                    f"{entry['photos']:,}",
                    readable_size(entry["bytes"]),
                    time.strftime("%Y-%m-%d", time.localtime(entry["last_used"])),
                ]
                for entry in entries
            ),
        )
