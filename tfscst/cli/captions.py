"""Prints captions as they are written."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from tfscst.support.terminal import printable

Records = Iterable[Mapping[str, Any]]


def show_as_lines(records: Records) -> None:
    """Prints a tab-separated line for each caption: the photo's id and the text.

    Lists of captions have a header, and a third column with the number that a search ranks by.
    A terminal, which no program reads, also gets the confidence.
    """
    has_header = False
    for record in records:
        if "error" in record:  # a program that gave this path waits for its line
            print(printable(record["image_id"]), "", sep="\t", flush=True)
            continue
        is_list, ranked_by = "top" in record, "score" if "score" in record else "log_probability"
        shows_confidence = "confidence" in record and sys.stdout.isatty()
        if is_list and not has_header:
            confidence = ["confidence"] if shows_confidence else []
            print("image", "caption", ranked_by, *confidence, sep="\t")
            has_header = True
        for caption in record.get("top", [record]):
            cells = [printable(record["image_id"]), printable(caption["text"])]
            if is_list:
                cells.append(f"{caption[ranked_by]:.3f}")
            if shows_confidence:
                cells.append(f"{caption['confidence']:.0%}" + ("" if is_list else " confident"))
            print(*cells, sep="\t", flush=True)


def show_as_json(records: Records, as_lines: bool) -> None:
    """Prints JSON Lines, or one list, which is closed even if the command is interrupted."""
    if as_lines:
        for record in records:
            print(json.dumps(record), flush=True)
        return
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
