"""What the commands print on standard output: tables for people, JSON for programs."""

import json
import re
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from tfscst.support.terminal import log, printable, readable_score, readable_size

if TYPE_CHECKING:
    from tfscst.data.examples import Dataset
    from tfscst.runs.folder import RunFolder
    from tfscst.runs.state import StageResult

_METRIC_NAMES = {
    **{f"Bleu_{order}": f"BLEU-{order}" for order in range(1, 5)},
    "METEOR": "METEOR",
    "ROUGE_L": "ROUGE-L",
    "CIDEr": "CIDEr",
}
_STAGE_COLUMNS = {
    "loss": "Loss",
    "state_loss": "State\nloss",
    **{key: _METRIC_NAMES[key] for key in ("Bleu_4", "ROUGE_L", "CIDEr")},
    "CIDEr_shuffled": "Shuffled\nCIDEr",
}
_SHOWN_IMAGES, _SHOWN_REFERENCES, _SHOWN_SKIPS = 4, 3, 10
_RAW_IN_JSON = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def show(text: object = "") -> None:
    print(printable(text))


def show_run(run: "RunFolder") -> None:
    """Prints each stage's best captions of a few validation images, and its best scores."""
    results, is_demo = run.results(), run.about().demo
    able = [name for name, result in results.items() if result.can_caption]
    previews = {name: run.previews(name, results[name].best_epoch or 0) for name in able}
    if previews:
        show(f"\n{'Generated scenes' if is_demo else 'Photos'} that were not trained on:")
        _show_previews(previews)

    show(f"\nValidation losses, and greedy scores ×100{' (demo)' if is_demo else ''}:")
    _show_stages(results)
    for name, result in results.items():
        if result.ends_below_its_start:
            start = readable_score(result.monitor, (result.start_scores or {})[result.monitor])
            log.warning(
                f"{name} ends worse than the {result.monitor} of {start} that it started from. "
                f"Try a lower learning_rate{' or guidance' * (result.role == 'student')}, or for "
                f"SCST temperature 0.5.{' --stage picks earlier weights.' * (name in able[1:])}"
            )
    path = shlex.quote(str(run.path))
    if previews:
        show(f"Next: tfscst caption {path} PHOTO_OR_FOLDER")
    else:
        show(f"Next: add stages to `order`, or start another run's with --set init_from={path}")


def _show_previews(previews: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    width = max(map(len, ("reference", *previews)))
    for by_stage in list(zip(*previews.values(), strict=False))[:_SHOWN_IMAGES]:
        show(f"\n{by_stage[0]['photo']}")
        lines = [("reference", it) for it in by_stage[0]["references"][:_SHOWN_REFERENCES]]
        lines += zip(previews, (it["greedy"]["caption"] for it in by_stage), strict=True)
        for label, text in lines:
            show(f"  {label:{width}}  {' '.join(text.split())}")


def _show_stages(results: Mapping[str, "StageResult"]) -> None:
    scores = {name: result.best_scores or {} for name, result in results.items()}
    for name, result in results.items():
        if result.role == "student" and not result.can_caption:  # its loss is L_0
            scores[name] = {"state_loss": scores[name]["loss"]}
    keys = [key for key in _STAGE_COLUMNS if any(key in it for it in scores.values())]
    _show_table(
        ["Stage", "Best\nepoch", *(_STAGE_COLUMNS[key] for key in keys), "ms a\nstep"],
        (
            [
                name,
                f"{result.best_epoch}/{result.epochs}",
                *_cells(scores[name], keys),
                f"{1000 * (result.seconds_per_step or 0):,.0f}",
            ]
            for name, result in results.items()
        ),
    )


def show_scores(scores: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        return _show_json(scores)
    details = [f"{key} {scores[key]}" for key in ("split", "stage", "beam") if key in scores]
    show(", ".join([f"Scores ×100 on {scores['images']:,} images", *details]) + ":")
    keys = [key for key in _METRIC_NAMES if key in scores]
    return _show_table([_METRIC_NAMES[it] for it in keys], [_cells(scores, keys)])


def show_captions(results: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        _show_json(results)
        return
    for result in results:
        print(printable(result["image_id"]), printable(result["caption"]), sep="\t")


def show_dataset(dataset: "Dataset", as_json: bool) -> None:
    examples, splits = dataset.examples, dataset.split_sizes()
    captions = sum(len(example.captions) for example in examples)
    if as_json:
        counts = {"images": len(examples), "captions": captions, "splits": splits}
        skipped = [entry._asdict() for entry in dataset.skipped]
        _show_json({**counts, "skipped": skipped, "layout": dataset.layout, "notes": dataset.notes})
        return
    show(f"{dataset.source}: {dataset.layout}")
    show(f"{len(examples):,} images, {captions:,} captions")
    show("Splits: " + ", ".join(f"{name} {count:,}" for name, count in splits.items()))
    for note in dataset.notes:
        show(note)
    if dataset.skipped:
        more = ", of which --json lists all" if len(dataset.skipped) > _SHOWN_SKIPS else ""
        show(f"Skipped {len(dataset.skipped):,}{more}:")
        for where, why in dataset.skipped[:_SHOWN_SKIPS]:
            show(f"  {where}: {why}")


def list_dataset(dataset: "Dataset") -> None:
    for where, why in dataset.skipped:
        log.warning(f"Skipped {where}: {why}.")
    for it in dataset.examples:
        _show_json({"image": str(it.photo), "split": it.split, "captions": it.captions})


def show_cache(root: Path, stores: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        _show_json(stores)
        return
    show(f"{root}: {readable_size(sum(store['bytes'] for store in stores))} of features")
    if stores:
        _show_table(
            ["ID", "Encoder", "Side", "Grid", "Photos", "Size", "Last used"],
            (
                [
                    *(store[key] for key in ("id", "preset", "image_size", "grid")),
                    f"{store['photos']:,}",
                    readable_size(store["bytes"]),
                    time.strftime("%Y-%m-%d", time.localtime(store["last_used"])),
                ]
                for store in stores
            ),
        )


def _cells(scores: Mapping[str, float], keys: Iterable[str]) -> list[str]:
    return [readable_score(key, scores[key]) if key in scores else "" for key in keys]


def _show_json(value: Any) -> None:
    text = json.dumps(value, ensure_ascii=False)
    print(_RAW_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def _show_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a file or a pipe has no width to fold to
    console.print(table)
