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
        ranked_by = ["score" if "score" in record else "log_probability"] * ("top" in record)
        shows_confidence = "confidence" in record and sys.stdout.isatty()
        if ranked_by and not has_header:
            print("image", "caption", *ranked_by, *["confidence"] * shows_confidence, sep="\t")
            has_header = True
        for caption in record.get("top", [record]):
            cells = [printable(record["image_id"]), printable(caption["text"])]
            cells += [f"{caption[key]:.3f}" for key in ranked_by]
            if shows_confidence:
                cells.append(f"{caption['confidence']:.0%}{' confident' * (not ranked_by)}")
            print(*cells, sep="\t", flush=True)


def show_as_json(records: Records, as_lines: bool) -> None:
    """Prints JSON Lines, or one list, which is closed even if the command is interrupted."""
    if as_lines:
        for record in records:
            print(json.dumps(record), flush=True)
        return
    opening = "["
    try:
        for record in records:
            print(opening, json.dumps(record), sep="", end="", flush=True)
            opening = ", "
    finally:
        if opening != "[":
            print("]")
    if opening == "[":
        print("[]")
