"""Prints tables, captions and scores. Users' text is never read as markup or escapes."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from tfscst.support.terminal import comparison_with_people, printable, score_cells

METRIC_NAMES = {
    **{f"Bleu_{order}": f"BLEU-{order}" for order in range(1, 5)},
    "METEOR": "METEOR",
    "ROUGE_L": "ROUGE-L",
    "CIDEr": "CIDEr",
    "match": "match",
}


def show(text: object) -> None:
    """Prints text with its control characters escaped."""
    print(printable(text))


def show_json(value: Any) -> None:
    """Prints JSON in printable ASCII, which is safe in any terminal and any encoding."""
    print(json.dumps(value), flush=True)


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a file or a pipe has no width to fold to
    console.print(table)


def show_captions(records: Iterable[Mapping[str, Any]]) -> None:
    """Prints a tab-separated line for each caption as it comes: the photo's id and the text.

    Lists of captions have a header, and a third column with the number that a search ranks by.
    Any match comes next. A terminal, which no program reads, also gets the confidence.
    """
    has_header = False
    for record in records:
        if "error" in record:  # a program that gave this path waits for its line
            print(printable(record["image_id"]), "", sep="\t", flush=True)
            continue
        is_list = "top" in record
        ranked_by = "score" if "score" in record else "log_probability"
        shows_confidence = "confidence" in record and sys.stdout.isatty()
        if is_list and not has_header:
            confidence = ["confidence"] if shows_confidence else []
            match = ["match"] if "match" in record else []
            print("image", "caption", ranked_by, *match, *confidence, sep="\t")
            has_header = True
        for caption in record.get("top", [record]):
            cells = [printable(record["image_id"]), printable(caption["text"])]
            if is_list:
                cells.append(f"{caption[ranked_by]:.3f}")
            if "match" in caption:
                cells.append(f"{caption['match']:.3f}")
            if shows_confidence:
                cells.append(f"{caption['confidence']:.0%}" + ("" if is_list else " confident"))
            print(*cells, sep="\t", flush=True)


def show_json_list(records: Iterable[Mapping[str, Any]]) -> None:
    """Prints one list as its items come, and closes it even if the command is interrupted."""
    has_begun = False
    try:
        for record in records:
            print(", " if has_begun else "[", json.dumps(record), sep="", end="", flush=True)
            has_begun = True
    finally:
        if has_begun:
            print("]")
    if not has_begun:
        print("[]")


def show_scores(scores: Mapping[str, Any], as_json: bool) -> None:
    """Prints the result of `evaluate` or `score`."""
    if as_json:
        show_json(scores)
        return
    details = [f"{key} {scores[key]}" for key in ("split", "stage", "beam") if key in scores]
    if scores.get("training_photos_left_out"):
        details.append(f"without {scores['training_photos_left_out']:,} training photos")
    show(", ".join([f"Scores ×100 on {scores['images']:,} images", *details]) + ":")
    keys = [key for key in METRIC_NAMES if key in scores]
    show_table([METRIC_NAMES[key] for key in keys], [score_cells(scores, keys)])
    if "human_CIDEr" in scores:
        show(comparison_with_people(scores))
    if "CIDEr" not in scores:  # there were no references
        return
    show(
        f"{scores['distinct_captions']:.1%} of the captions are distinct, and "
        f"{scores['ends_mid_phrase']:.1%} end mid-phrase."
    )
    novel = ""
    if "novel_captions" in scores:
        novel = f" {scores['novel_captions']:.1%} are not training captions."
    show(
        f"They use {scores['vocabulary_used']:,} words. {scores['distinct_1']:.1%} of their words "
        f"and {scores['distinct_2']:.1%} of their word pairs are distinct.{novel}"
    )
    if scores.get("unfamiliar"):
        show(f"{scores['unfamiliar']:.1%} of the photos are unlike the training photos.")
    if "confidence_AUC" in scores:
        auc = scores["confidence_AUC"]
        show(f"On validation, confidence has an AUC of {auc:.2f}, where 0.5 is chance.")
    if "groups" in scores:
        rows = (
            [name, f"{group['images']:,}", *score_cells(group, ["CIDEr"])]
            for name, group in scores["groups"].items()
        )
        show_table(["Group", "Images", "CIDEr"], rows)
    show(scores["signature"])
