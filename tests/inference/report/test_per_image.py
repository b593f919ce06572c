"""The rows of `evaluate --per-image`."""

import csv
import json
from dataclasses import replace

from tfscst.inference.report.evaluated import StageCaptions, write_per_image
from tfscst.text.metrics.scorer import Scorer


def rows_of(evaluated, folder):
    write_per_image(evaluated, folder / "rows.jsonl")
    rows = list(map(json.loads, (folder / "rows.jsonl").read_text("utf-8").splitlines()))
    assert all(row.pop("checksum") for row in rows)
    return rows


def test_rows_have_the_scorers_cider_worst_first(evaluated, tmp_path):
    rows, scorer = rows_of(evaluated, tmp_path), Scorer([e.captions for e in evaluated.examples])
    of_xe, of_scst = (scorer.cider_by_image(stage.captions) for stage in evaluated.stages)
    assert [row["CIDEr"] for row in rows] == sorted(of_scst)
    assert next(row for row in rows if row["image_id"] == "lake") == {
        "image": "water/lake.png",
        "image_id": "lake",
        "caption": "a road",
        "text": "a road.",
        "CIDEr": of_scst[1],
        "confidence": 0.3,
        "unfamiliar": True,
        "group": "water",
        "caption_xe": "a café by a still lake",
        "CIDEr_xe": of_xe[1],
        "references": ["A café by a still lake."],
    }


def test_what_is_not_known_has_no_column(evaluated, tmp_path):
    stage = StageCaptions("scst", captions=["a", "b"], texts=["A", "B"])
    plain = replace(evaluated, examples=evaluated.examples[:2], stages=[stage])
    rows = rows_of(plain, tmp_path)
    assert {row["image"] for row in rows} == {"river.png", "lake.png"}
    assert set(rows[0]) == {"image", "image_id", "caption", "text", "CIDEr", "references"}


def test_a_column_replaces_the_folders_and_a_formula_stays_text(evaluated, tmp_path):
    write_per_image(replace(evaluated, groups=list("vwxyz")), tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig", newline="") as file:
        by_name = {row["image"]: row for row in csv.DictReader(file)}
    assert (by_name["land/<b>.png"]["group"], by_name["land/<b>.png"]["caption"]) == ("x", "'=1+1")


def test_an_id_that_is_a_whole_path_names_no_folder_of_the_users(evaluated, tmp_path):
    examples = [replace(example, id=str(example.photo)) for example in evaluated.examples]
    rows = rows_of(replace(evaluated, examples=examples), tmp_path)
    assert [row["image_id"] for row in rows] == [row["image"] for row in rows]
