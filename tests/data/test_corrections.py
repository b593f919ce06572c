"""The tables that tfscst writes read back, with whatever a user has corrected in them."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_data import write_photo
from written_layouts import as_csv, json_lines, lines, workbook

from tfscst import InputError
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset, load_references
from tfscst.inference.results import _read_results, score_results
from tfscst.support.tables import write_table


def generated(name, caption="a dog runs", text="A dog runs."):
    tokens = len(caption.split()) + 1
    numbers = {"log_probability": -0.7 * tokens, "mean_log_probability": -0.7}
    return {"image": name, "caption": caption, "text": text, **numbers, "image_id": name}


def corrected(path, edits, without=(), rows=None):
    """Writes a table with a row for each edit, and saves it again with the edits made."""
    rows = rows or [generated(f"{n}.jpg") for n in range(len(edits))]
    write_table(original := path.with_name(".original.jsonl"), rows)
    rows = map(json.loads, original.read_text("utf-8").splitlines())
    rows = [row | edit for row, edit in zip(rows, edits, strict=True)]
    rows = [{key: row[key] for key in row if key not in without} for row in rows]
    grid = [list(rows[0]), *(list(row.values()) for row in rows)]
    match path.suffix:
        case ".csv":
            path.write_text(as_csv(grid), "utf-8")
        case ".xlsx":
            workbook(path, Captions=grid)
        case ".json":
            path.write_text(json.dumps(rows, indent=1))
        case _:
            json_lines(path, rows)
    return path


def as_references(path, **settings):
    examples = load_references(path, DataSettings(**settings))
    return [caption for example in examples for caption in example.captions]


def as_results(path):
    return [caption for _, caption in _read_results(path, None)]


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl", ".xlsx"])
def test_the_form_that_was_corrected_is_used_row_by_row(tmp_path, suffix):
    edits = [
        ({}, "a dog runs"),
        ({"text": "A cat runs."}, "A cat runs."),
        ({"caption": "a fox runs"}, "a fox runs"),
        ({"text": "A Dog runs!"}, "A Dog runs!"),
        ({"caption": "two owls", "text": "Two owls."}, "Two owls."),
        ({"caption": "", "text": "An elk."}, "An elk."),
        ({"caption": "", "text": "A new row.", "checksum": ""}, "A new row."),
    ]
    path = corrected(tmp_path / f"out{suffix}", [edit for edit, _ in edits])
    assert as_references(path) == as_results(path) == [used for _, used in edits]


def test_a_blanked_form_takes_its_photo_out(tmp_path):
    assert as_references(corrected(tmp_path / "out.csv", [{"text": ""}, {}])) == ["a dog runs"]


@pytest.mark.parametrize(
    ("edit", "without"),
    [
        ({"caption": "a fox runs", "text": "A cat runs."}, ()),
        ({"text": "A cat runs."}, ("checksum",)),
        ({"text": "A cat runs by."}, ("checksum",)),
        ({"text": "A cat."}, ("checksum", "log_probability", "mean_log_probability")),
    ],
)
def test_a_correction_that_cannot_be_told_is_asked_for(tmp_path, edit, without):
    path = corrected(tmp_path / "out.csv", [{}, edit], without)
    for read in (as_references, as_results):
        with pytest.raises(InputError, match=r"line 3: .*'a \w+ runs'.*'A cat.*data.caption_col"):
            read(path)
    assert as_references(path, caption_column="text")[1] == edit["text"]
    assert as_references(path, rules=1)[1] == edit.get("caption", "a dog runs")


def test_without_a_checksum_forms_that_agree_give_the_caption(tmp_path):
    rows = [generated("a.jpg"), generated("b.jpg", "plan b", "Plan b.")]
    path = corrected(tmp_path / "out.csv", [{}, {}], ["checksum"], rows)
    assert as_references(path) == ["a dog runs", "plan b"]


def test_another_tables_text_is_no_correction(tmp_path):
    lines(tmp_path / "a.csv", ["image,caption,text,checksum", "a.jpg,A sign,STOP,9f3a"])
    assert as_references(tmp_path / "a.csv") == ["A sign"]


def test_a_name_like_a_formula_is_found_and_scored(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    names = ["'-abc.png", "-abc.png", "=1.png"]
    for index, name in enumerate(names):
        write_photo(tmp_path / name, (index, 0, 0))
    write_table(path := tmp_path / "out.csv", [generated(name, f"a {name[1]} x") for name in names])
    dataset = load_dataset(DataSettings(path=str(path)))
    assert sorted(example.photo.name for example in dataset.examples) == names
    references = tmp_path / "references.jsonl"
    json_lines(references, [{"image": name, "caption": f"a {name[1]} x"} for name in names])
    assert score_results(path, references)["ROUGE_L"] == 1
    assert load_references(path, DataSettings(rules=1))[1].id == "'-abc.png"


PIECES = st.sampled_from([*"'''=+-@\",;| \t\\[]{}é狗1", "a", "dog", "<unk>", "['a']", "b.jpg"])
TEXTS = st.lists(PIECES, max_size=6).map("".join)
NAMES = st.lists(TEXTS.map(lambda text: f"{text}.png".strip()), min_size=1, max_size=4, unique=True)


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
def test_any_table_reads_back(tmp_path, suffix):
    @given(NAMES, st.data())
    def check(names, data):
        rows = [generated(name, data.draw(TEXTS), data.draw(TEXTS)) for name in names]
        expected = [(row["image_id"], row["caption"].strip()) for row in rows]
        write_table(path := tmp_path / f"out{suffix}", rows)
        assert _read_results(path, None) == expected
        if suffix == ".csv":
            with path.open(encoding="utf-8-sig", newline="") as file:
                grid = list(csv.reader(file))
            assert not any(cell.lstrip().startswith(tuple("=+@")) for row in grid for cell in row)
            assert _read_results(workbook(tmp_path / "out.xlsx", Out=grid), None) == expected

    check()
