"""Writes the rows of `evaluate --per-image`: one for each photo, worst first."""

from pathlib import Path
from typing import Any

from tfscst.data.examples import ImageId
from tfscst.inference.report.evaluated import Evaluated, public_ids
from tfscst.support.tables import write_table


def write_per_image(evaluated: Evaluated, path: Path) -> None:
    """Writes the report's gallery as CSV, JSON Lines or JSON, whichever the name asks for."""
    ids = public_ids(evaluated.examples)
    write_table(path, (_row(evaluated, index, ids[index]) for index in evaluated.worst_first))


def _row(evaluated: Evaluated, index: int, image_id: ImageId) -> dict[str, Any]:
    example, chosen = evaluated.examples[index], evaluated.chosen
    row: dict[str, Any] = {
        "image": evaluated.names[index],
        "image_id": image_id,
        "caption": chosen.captions[index],
        "text": chosen.texts[index],
        "CIDEr": float(evaluated.ciders[chosen.stage][index]),
    }
    if chosen.confidences is not None:
        row["confidence"] = float(chosen.confidences[index])
    if evaluated.unfamiliar is not None:
        row["unfamiliar"] = bool(evaluated.unfamiliar[index])
    if evaluated.group_names is not None:
        row["group"] = evaluated.group_names[index]
    for other in evaluated.stages:
        if other is not chosen:
            row[f"caption_{other.stage}"] = other.captions[index]
            row[f"CIDEr_{other.stage}"] = float(evaluated.ciders[other.stage][index])
    return row | {"references": example.captions}
