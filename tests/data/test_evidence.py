"""Columns, layouts and splits are chosen by what the files hold, and not by names alone."""

import hashlib
import json
from collections import Counter
from functools import reduce
from pathlib import Path

import pytest
from small_data import write_json, write_photo
from written_layouts import as_csv, json_lines, lines, parquet

from tfscst import InputError
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset, require_photos
from tfscst.data.records import store_records
from tfscst.inference.results import score_results, write_results
from tfscst.runs.outputs import Output
from tfscst.support.tables import write_table

CAPTIONS = {
    "a.png": "A red kettle stands.",
    "b.png": "A tall ladder leans.",
    "c.png": "An old canoe.",
}
CLEAN = {name: [caption] for name, caption in CAPTIONS.items()}
GENERATED = {"image": "a.png", "caption": "a dog", "text": "A dog.", "mean_log_probability": -1}
YEARS = ["2023/1.png", "2023/2.png", "2024/1.png"]


@pytest.fixture
def root(tmp_path):
    """A folder with the photos of `CAPTIONS`."""
    photos(tmp_path, CAPTIONS)
    return tmp_path


def photos(root, names):
    for name in names:  # each in its own colour, since identical photos are held out as one
        write_photo(root / name, tuple(hashlib.sha256(bytes(root / name)).digest()[:3]))


def table(path, *rows):
    lines(path, [as_csv(rows)])


def load(path, **settings):
    return load_dataset(DataSettings(path=str(path), **settings))


def read(path, **settings):
    return {example.name: example.captions for example in load(path, **settings).examples}


def splits(path, **settings):
    return {example.name: example.split for example in load(path, **settings).examples}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (("SourceFile", "FileName"), lambda path: (f"./{path}", path[5:])),
        (("file_name", "path"), lambda path: (path[5:], f"C:\\me\\{path}")),
        (("Directory", "FileName"), lambda path: (f"./{path[:4]}", path[5:])),
        (("image", "year"), lambda path: (path[5:], path[:4])),
        (("file_name", "stored"), lambda path: (f"upload {path[3]}{path[5:]}", path)),
        (("url", "sku"), lambda path: (f"https://a.org/{path[3]}x{path[5:]}", path[:-4])),
    ],
)
def test_the_photo_column_is_the_one_that_finds_the_most_photos(tmp_path, header, cells):
    photos(tmp_path, YEARS)
    table(
        tmp_path / "table.csv", (*header, "caption"), *((*cells(p), f"Of {p} here") for p in YEARS)
    )
    assert read(tmp_path) == {path: [f"Of {path} here"] for path in YEARS}


def test_namesakes_far_down_a_table_count_too(tmp_path):
    paths = [*(f"2023/{n}.png" for n in range(300)), "2024/7.png"]
    for index, path in enumerate(paths):
        write_photo(tmp_path / path, (index % 256, index // 256, 0))
    rows = [(path, path[5:], f"Photo {path}") for path in paths]
    table(tmp_path / "table.csv", ("SourceFile", "FileName", "caption"), *rows)
    assert read(tmp_path)["2024/7.png"] == ["Photo 2024/7.png"]
    assert read(tmp_path, rules=1)["2023/7.png"] == ["Photo 2023/7.png", "Photo 2024/7.png"]


def test_namesakes_that_no_column_tells_apart_are_refused(tmp_path):
    photos(tmp_path, YEARS)
    table(tmp_path / "table.csv", ("image", "caption"), *((p[5:], f"Of {p} here") for p in YEARS))
    with pytest.raises(InputError, match=r"1\.png, fit several folders .*2023, .*2024"):
        load(tmp_path)
    assert len(read(tmp_path, rules=1)) == 2


def test_a_missing_photo_does_not_send_captions_to_another_years_namesakes(tmp_path):
    photos(tmp_path, YEARS)
    rows = [(f"2024/{n}.png", f"{n}.png", f"Photo {n}") for n in (1, 2)]
    table(tmp_path / "table.csv", ("SourceFile", "FileName", "caption"), *rows)
    assert read(tmp_path) == {"2024/1.png": ["Photo 1"]}


def test_masks_do_not_win_because_the_photos_names_fit_them_too(tmp_path):
    photos(tmp_path, ["images/1.png", "masks/1.png"])
    table(tmp_path / "table.csv", ("image", "mask", "caption"), ("1.png", "masks/1.png", "A dog"))
    with pytest.raises(InputError, match="fit several folders"):
        load(tmp_path)


def test_masks_and_row_numbers_do_not_win_because_a_photo_is_missing(tmp_path):
    photos(
        tmp_path, [*(f"images/{n}.png" for n in range(1, 9)), *(f"masks/{n}.png" for n in range(9))]
    )
    rows = [(8 - n, f"images/{n}.png", f"masks/{n}.png", f"Photo {n}") for n in range(9)]
    table(tmp_path / "table.csv", ("id", "image", "outline", "caption"), *rows)
    assert read(tmp_path) == {f"images/{n}.png": [f"Photo {n}"] for n in range(1, 9)}


def test_two_photo_columns_that_are_as_likely_are_shown(root):
    table(
        root / "table.csv", ("x", "y", "caption"), ("a.png", "b.png", "A"), ("b.png", "c.png", "B")
    )
    with pytest.raises(InputError, match=r"data\.image_column.*'x' holds 'a.png'.*'y' holds 'b"):
        load(root)


@pytest.mark.parametrize(
    ("stamped", "described"),
    [
        ("Comment", "ImageDescription"),
        ("File:Comment", "XMP:Description"),
        ("caption", "description"),
        ("caption_by", "caption_en"),
    ],
)
@pytest.mark.parametrize("stamp", ["Saved with Paintbox 2", ""])
def test_a_column_that_says_the_same_of_every_photo_loses(root, stamped, described, stamp):
    rows = [(name, stamp, caption) for name, caption in CAPTIONS.items()]
    table(root / "table.csv", ("image", stamped, described), *rows)
    assert read(root) == CLEAN


def test_two_caption_columns_that_say_the_same_are_one(root):
    rows = [(name, caption, caption) for name, caption in CAPTIONS.items()]
    table(root / "table.csv", ("image", "ImageDescription", "Description"), *rows)
    assert read(root) == CLEAN


def test_a_stamp_beside_sentences_of_an_unusual_name_is_asked_about(root):
    rows = [(name, "Saved by us", caption) for name, caption in CAPTIONS.items()]
    table(root / "table.csv", ("image", "Comment", "Notiz"), *rows)
    with pytest.raises(InputError, match=r"data\.caption_column.*'Saved by us'.*'A red kettle"):
        load(root)
    assert read(root, rules=1)["a.png"] == ["Saved by us"]


def test_captions_that_repeat_only_at_first_are_no_stamp(root):
    rows = [("a.png", "A field", f"Checked on day {n}") for n in range(40)]
    rows += [("b.png", "A lake", f"Checked on day {n}") for n in range(40)]
    table(root / "table.csv", ("image", "caption", "comment"), *rows)
    assert read(root)["b.png"][0] == "A lake"


def test_a_model_that_says_the_same_of_every_photo_is_still_the_one_scored(root):
    same = {"caption": "a thing", "text": "A thing.", "CIDEr": 0.0}
    write_table(root / "out.csv", [{"image": n, **same, "references": CLEAN[n]} for n in CLEAN])
    assert read(root / "out.csv") == {name: ["a thing"] for name in CLEAN}


def two(caption):
    return [caption, f"Also: {caption}"]


def numbered(keys, caption):
    return dict(zip(keys, two(caption), strict=True))


def records(make):
    return [make(name, caption) for name, caption in CAPTIONS.items()]


JSON_SHAPES = {
    "raw, raw_1": records(lambda n, c: {"filename": n, **numbered(["raw", "raw_1"], c)}),
    "unusual numbered keys": records(lambda n, c: {"file": n, "n": 1, **numbered(["s1", "s2"], c)}),
    "numbered inside": records(lambda n, c: {"file": n, "captions": numbered("12", c)}),
    "records inside": records(
        lambda n, c: {"image": {"width": 9, "file_name": n}, "meta": {"by": "Al B", "text": two(c)}}
    ),
    "a labelling tool's": records(
        lambda n, c: {
            "id": 1,
            "file_upload": f"0a1b2c3d-{n}",
            "data": {"captioning": f"/data/upload/1/0a1b2c3d-{n}"},
            "annotations": [
                {"id": ord(n[0]), "result": [{"type": "area", "value": {"text": two(c)}}]}
            ],
        }
    ),
    "keys that are names": {n: numbered(["caption1", "caption2"], c) for n, c in CAPTIONS.items()},
    "keys that are numbers": dict(enumerate(records(lambda n, c: {"image": n, "text": two(c)}))),
    "keys that are classes": {c: [{"file": n, "captions": two(c)}] for n, c in CAPTIONS.items()},
    "a mapping under a key": {"version": 1, "data": {n: two(c) for n, c in CAPTIONS.items()}},
}


@pytest.mark.parametrize("shape", JSON_SHAPES)
def test_numbered_keys_and_nested_records_are_read_whole(root, shape):
    write_json(root / "data.json", JSON_SHAPES[shape])
    assert read(root) == {name: two(caption) for name, caption in CAPTIONS.items()}


def test_a_labelling_tools_table_has_several_captions_as_json(root):
    rows = [("a.png", json.dumps({"text": two("A dog")})), ("b.png", "A cat")]
    table(root / "table.csv", ("image", "caption"), *rows)
    assert read(root) == {"a.png": two("A dog"), "b.png": ["A cat"]}


def test_a_key_that_only_late_records_have_is_read(root):
    early = [{"file": "a.png", "said": {"raw": f"Photo {n}"}} for n in range(30)]
    late = {"file": "b.png", "said": {"raw": "One dog", "raw_1": "Two dogs"}}
    write_json(root / "data.json", [*early, late])
    assert read(root)["b.png"] == ["One dog", "Two dogs"]


def test_parquet_has_nested_records_too(root):
    parquet(root / "data.parquet", JSON_SHAPES["records inside"])
    assert read(root)["a.png"] == two(CAPTIONS["a.png"])


@pytest.mark.parametrize("copy", ["data.parquet", "DATA.PARQUET"])
def test_parquet_beside_a_table_is_taken_for_its_copy(root, copy):
    table(root / "data.csv", ("image", "caption"), *CAPTIONS.items())
    parquet(root / copy, [{"image": name, "caption": "An older caption."} for name in CAPTIONS])
    assert read(root) == CLEAN


def test_stored_runs_keep_the_first_of_numbered_keys(root):
    write_json(root / "data.json", JSON_SHAPES["raw, raw_1"])
    assert read(root, rules=1) == CLEAN


def test_keys_that_are_classes_tell_namesakes_apart(tmp_path):
    photos(tmp_path, ["images/cats/1.png", "images/dogs/1.png"])
    value = {kind: [{"filename": "1.png", "raw": f"Two {kind}"}] for kind in ("cats", "dogs")}
    write_json(tmp_path / "data.json", value)
    assert read(tmp_path) == {f"images/{kind}/1.png": [f"Two {kind}"] for kind in value}


@pytest.mark.parametrize("spell", [list, str, ", ".join])
def test_each_photo_of_a_list_has_the_rows_caption(root, spell):
    rows = [(["a.png", "b.png"], "Two views"), (["c.png"], "One view")]
    json_lines(
        root / "table.jsonl", [{"image_id": 1, "images": spell(p), "text": c} for p, c in rows]
    )
    assert read(root) == {"a.png": ["Two views"], "b.png": ["Two views"], "c.png": ["One view"]}
    assert len({example.id for example in load(root).examples}) == 3
    assert splits(root)["a.png"] == splits(root)["b.png"]
    assert "a.png" not in read(root, rules=1)


def test_as_many_captions_as_photos_are_not_shared_out_by_guess(root):
    rows = [(["a.png", "b.png"], ["One dog", "Two dogs"]), (["c.png"], ["A cat"])]
    json_lines(root / "table.jsonl", [{"images": names, "text": texts} for names, texts in rows])
    assert read(root) == {"c.png": ["A cat"]}
    assert "2 photos and as many texts" in load(root).skipped[0].why


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("<p>A <b>re</b>d kettle &amp; a wall.</p><p>Worn.</p>", "A red kettle & a wall. Worn."),
        ("A dog<br>runs", "A dog runs"),
        ('<style>p {a: b}</style><img src="a.png">It&#39;s&nbsp;a dog', "It's a dog"),
        ("A <unk> and <b>, 1 < 2 > 0, R&D", "A <unk> and <b>, 1 < 2 > 0, R&D"),
    ],
)
def test_html_is_neither_trained_on_nor_scored(root, monkeypatch, written, plain):
    monkeypatch.setenv("PATH", "")
    table(root / "table.csv", ("image", "caption"), ("a.png", written))
    assert read(root) == {"a.png": [plain]}
    assert read(root, rules=1) == {"a.png": [written]}
    results = write_json(root / "r.json", {"a.png": written})
    assert score_results(results, write_json(root / "g.json", {"a.png": plain}))["ROUGE_L"] == 1


def sidecars(root, captions):
    for name, caption in captions.items():
        lines((root / name).with_suffix(".txt"), [caption])


@pytest.mark.parametrize(
    "rows",
    [
        [("url", "caption"), ("https://a.org/x.png", "A thing"), ("https://a.org/y.png", "No")],
        [("image", "caption"), ("a.png", "A first draft")],
    ],
)
def test_complete_sidecars_beat_a_table_that_finds_few_photos(root, rows):
    sidecars(root, CAPTIONS)
    table(root / "table.csv", *rows)
    assert read(root) == CLEAN
    assert load(root, rules=1).layout == "Delimited text"


def test_a_stray_note_or_boxes_do_not_hide_a_table(root):
    table(root / "text/set/bilder.csv", ("Bild", "Notiz"), *CAPTIONS.items())
    sidecars(root, {"a.png": "Crop this one"})
    assert read(root) == CLEAN
    sidecars(root, dict.fromkeys(CAPTIONS, "0 0.5 0.5 0.1 0.1"))
    assert read(root) == CLEAN


def test_a_table_and_sidecars_that_differ_are_both_shown(root):
    table(root / "table.csv", ("image", "caption"), *CAPTIONS.items())
    sidecars(root, CAPTIONS)
    assert read(root) == CLEAN
    sidecars(root, {"b.png": "A short ladder."})
    with pytest.raises(InputError, match=r"b\.png, table\.csv: 'A tall.* 'A short.*data\.path"):
        load(root)
    assert read(root, rules=1) == read(root, caption_column="caption") == CLEAN


def test_files_that_are_compared_are_read_once(root, monkeypatch):
    table(root / "table.csv", ("image", "caption"), *CAPTIONS.items())
    sidecars(root, CAPTIONS)
    reads, read_bytes = Counter(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.update([path]) or read_bytes(path))
    assert "The captions are taken from table.csv" in load(root).notes[0]
    assert reads[root / "table.csv"] == reads[root / "a.txt"] == 1


def test_photos_inside_files_that_are_only_compared_are_not_written(root, tmp_path_factory):
    for name in CAPTIONS:
        row = {"image": (root / name).read_bytes(), "caption": CAPTIONS[name]}
        parquet(root / f"with_{name[0]}.parquet", [row])
    cache = tmp_path_factory.mktemp("cache")
    with pytest.raises(InputError, match="several caption files"):
        load_dataset(DataSettings(path=str(root)), str(cache))
    assert not (cache / "photos").exists()


def test_a_list_of_licences_does_not_win_by_covering_more_photos(root):
    table(root / "table.csv", ("image", "caption"), ("a.png", "A kettle"))
    table(root / "rights.csv", ("image", "terms"), *((n, f"Free for {n} use") for n in CAPTIONS))
    assert read(root) == {"a.png": ["A kettle"]}


def test_a_table_of_unclear_columns_does_not_lose_to_results(root):
    table(root / "table.csv", ("file", "en", "de"), ("a", "A kettle", "Ein Kessel"))
    write_json(root / "said.json", [{"image_id": "a.png", "caption": "A thing"}])
    with pytest.raises(InputError, match="several caption files"):
        load(root)


def test_files_of_different_photos_are_not_chosen_between(root):
    table(root / "old.csv", ("image", "caption"), ("a.png", "A kettle"))
    table(root / "new.csv", ("image", "caption"), ("b.png", "A ladder"), ("c.png", "A canoe"))
    with pytest.raises(InputError, match=r"several caption files.*a\.png, new\.csv: nothing"):
        load(root)


def test_each_folders_captions_beat_keywords_that_look_like_a_header(tmp_path):
    expected = {}
    for split, kind in [("train", "x"), ("train", "y"), ("test", "x")]:
        folder, names = tmp_path / split / kind, [f"{split}_{kind}{n}" for n in range(2)]
        photos(folder, [f"images/{name}.png" for name in names])
        lines(folder / "captions.txt", [f"{name}\t A photo of {name}" for name in names])
        lines(folder / "keywords.txt", [f"{names[0]}\timage\ttext", f"{names[1]}\twall\tgreen"])
        expected |= {f"{split}/{kind}/images/{n}.png": [f"A photo of {n}"] for n in names}
    assert read(tmp_path) == expected
    assert splits(tmp_path)["test/x/images/test_x0.png"] == "test"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("A kettle stands. It is worn.\n\nIvy climbs behind it.", 1),
        ("A kettle stands by the\nwall, and ivy climbs\nbehind it.", 1),
        ("A kettle stands.\n\nAn old kettle.", 2),
        ("A kettle stands. It is worn.\nAn old kettle.", 2),
        ("a kettle\nan old kettle", 2),
    ],
)
def test_a_sidecars_paragraphs_are_one_caption(root, text, count):
    sidecars(root, dict.fromkeys(CAPTIONS, text))
    assert len(read(root)["a.png"]) == count
    assert " ".join(read(root)["a.png"]).split() == text.split()
    assert len(read(root, rules=1)["a.png"]) > 1


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (("train", "validation", "eval"), ("train", "val", "test")),
        (("train", "test", "evaluation"), ("train", "test", "test")),
        (("partial-train", "partial-validation", "partial-test"), ("train", "val", "test")),
        (("train_images", "ValSet", "images-test"), ("train", "val", "test")),
    ],
)
@pytest.mark.parametrize("one_file", [False, True])
def test_folders_name_their_splits(tmp_path, folders, expected, one_file):
    paths = [f"{folder}/1.png" for folder in folders]
    photos(tmp_path, paths)
    if one_file:
        table(tmp_path / "all.csv", ("image", "caption"), *((path, "A dog") for path in paths))
    for folder in () if one_file else folders:
        json_lines(tmp_path / folder / "metadata.jsonl", [{"file_name": "1.png", "text": "A dog"}])
    assert splits(tmp_path) == dict(zip(paths, expected, strict=True))
    assert splits(tmp_path, rules=1).get(paths[2]) != "test"


def test_the_hubs_partial_folders_are_splits(root):
    for name, split in zip(CAPTIONS, ("train", "validation", "test"), strict=True):
        parquet(root / f"default/partial-{split}/0000.parquet", [{"image": name, "text": "A"}])
    assert splits(root) == {"a.png": "train", "b.png": "val", "c.png": "test"}


def test_a_folder_that_names_no_split_is_not_dropped_in_silence(tmp_path):
    for folder in ("train", "val", "extra"):
        photos(tmp_path, [f"{folder}/1.png"])
        json_lines(tmp_path / folder / "metadata.jsonl", [{"file_name": "1.png", "text": "A dog"}])
    assert [where for where, _ in load(tmp_path).skipped] == ["extra/metadata.jsonl, line 1"]


@pytest.fixture
def captioned(root):
    table(root / "annotations/captions.csv", ("image", "caption"), *CAPTIONS.items())
    return root


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("splits.json", '{"train": ["a.png", "b.png"], "test": ["c.png"]}'),
        ("splits.json", '{"train": [0, 1], "test": [2]}'),
        ("annotations/test.txt", "c.png 7"),
        ("testImages.csv", "image\nc.png"),
        ("splits/fold1/eval.txt", "c"),
    ],
)
def test_split_lists_that_are_not_understood_stop_the_command(captioned, messages, name, content):
    lines(captioned / name, [content])
    with pytest.raises(InputError, match=f"not understood: {name}"):
        load(captioned)
    assert not load(captioned, rules=1).has_own_splits
    assert name in messages[0]


def test_one_list_that_is_understood_does_not_excuse_another(captioned):
    lines(captioned / "train.txt", ["a.png", "b.png"])
    lines(captioned / "val.csv", ["c.png"])
    with pytest.raises(InputError, match=r"not understood: val\.csv"):
        load(captioned)
    (captioned / "val.csv").rename(captioned / "eval.txt")
    assert splits(captioned)["c.png"] == "test"


def test_notes_and_logs_are_no_split_lists(captioned, messages):
    lines(captioned / "train_log.txt", ["epoch 1 loss 0.5", "epoch 2 loss 0.4"])
    lines(captioned / "test notes.txt", ["Buy a new lens"])
    lines(captioned / "train_state.json", ['{"epoch": 1, "step": 200}'])
    lines(captioned / "values.csv", ["a.png"])
    assert read(captioned) == CLEAN
    assert not messages


@pytest.mark.parametrize("folder", ["train", "train_data", "eval"])
def test_a_datasets_own_folder_may_be_named_like_a_split(tmp_path, folder):
    photos(root := tmp_path / folder, CAPTIONS)
    lines(root / "all.txt", [f"{name}#0 {caption}" for name, caption in CAPTIONS.items()])
    lines(root / "train.txt", ["a.png", "b.png"])
    lines(root / "val.txt", ["c.png"])
    assert splits(root) == {"a.png": "train", "b.png": "train", "c.png": "val"}


def write_outputs(root):
    examples = load(root).examples
    write_results(root / "test_results.json", examples, ["a thing"] * 3)
    forms = {"caption": "a thing", "text": "A thing."}
    tables = {"test.csv": {"mean_log_probability": -1}, "val.jsonl": {"CIDEr": 0, "references": []}}
    for name, own in tables.items():
        write_table(root / name, [{"image": photo, **forms, **own} for photo in CAPTIONS])
    table(root / "split.csv", ("image", "caption"), ("a.png", "A thing"))
    (root / ".split.csv.tfscst").touch()
    for name in ("run.json", "config.yaml", "log.txt", "validation/val.json"):
        lines(root / "runs/first" / name, ["{"])


@pytest.mark.parametrize("layout", ["table", "lines", "sidecars"])
def test_tfscsts_own_outputs_are_passed_over_in_silence(root, messages, layout):
    if layout == "sidecars":
        sidecars(root, CAPTIONS)
    else:
        header = ["image\tcaption"] if layout == "table" else []
        lines(root / "said.txt", [*header, *(f"{n}\t{text}" for n, text in CAPTIONS.items())])
    before = load(root)
    write_outputs(root)
    assert read(root) == CLEAN
    assert (load(root).notes, load(root).skipped, messages) == (before.notes, [], [])


def test_an_output_is_the_dataset_if_there_is_no_other(root):
    write_table(root / "out.csv", [GENERATED])
    write_json(root / "about.json", {"name": "Our yard"})
    lines(root / "README.txt", ["Our photos, with captions", "See, a.png"])
    assert read(root) == {"a.png": ["a dog"]}
    (root / "out.csv").rename(root / "train.csv")
    table(root / "val.csv", ("image", "caption"), ("b.png", "A ladder"))
    assert splits(root) == {"a.png": "train", "b.png": "val"}


def test_a_corrected_output_is_not_passed_over(captioned):
    with Output(path := captioned / "out.csv", "--output").replacing() as scratch:
        write_table(scratch, [GENERATED])
    assert read(captioned) == CLEAN
    path.write_bytes(path.read_bytes().replace(b"A dog.", b"A cat."))
    lines(captioned / "annotations/captions.csv", ["image,caption", "a.png,A kettle"])
    with pytest.raises(InputError, match=r"several caption files.*out\.csv: 'A cat"):
        load(captioned)


def test_a_programs_files_are_neither_sidecars_nor_a_split(root):
    sidecars(root, CAPTIONS)
    lines(root / "requirements.txt", ["numpy"])
    lines(root / "log.txt", ["Started"])
    assert not load(root).skipped
    for name, split in zip(CAPTIONS, ("train", "train", "test"), strict=True):
        (root / name).with_suffix(".txt").unlink()
        table(root / f"{split}.csv", ("image", "caption"), (name, "A dog"))
    table(root / "val_log.csv", ("epoch", "loss"), (1, 0.5))
    lines(root / "train_config.json", ['{"rate": 1, // a comment'])
    assert set(read(root)) == {"b.png", "c.png"}


def test_references_in_the_form_of_results_are_no_output(root):
    records = [{"image_id": name, "caption": text} for name in CLEAN for text in two("A dog")]
    lines(root / "said.json", [json.dumps(records)])
    write_results(root / "results.json", load(root).examples, ["a thing"] * 3)
    assert read(root)["a.png"] == two("A dog")


@pytest.mark.parametrize(
    ("name", "content"),
    [("more.json", '[{"image": "c.png", "caption": "A'), ("more.xlsx", "PK"), ("more.parquet", "")],
)
def test_an_unreadable_annotation_file_stops_the_command(captioned, messages, name, content):
    lines(captioned / name, [content])
    with pytest.raises(InputError, match=f"{name}.*move it away"):
        load(captioned)
    assert read(captioned, rules=1) == CLEAN
    assert name in messages[0]


def test_another_programs_broken_file_does_not(captioned):
    lines(captioned / "settings.json", ['{"zoom": 2, // a comment'])
    assert read(captioned) == CLEAN


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"part0.csv": True, "part2.csv": True}, "Of the 3 shards"),
        ({"train-0-of-2.csv": True, "train-1-of-2.csv": False}, "1-of-2.csv has no captions"),
        ({"train.csv": True, "val.csv": False}, "val.csv has no captions"),
    ],
)
def test_a_missing_or_empty_shard_stops_the_command(root, files, message):
    for (name, is_filled), row in zip(files.items(), CAPTIONS.items(), strict=False):
        table(root / name, *([("image", "caption"), row] if is_filled else []))
    with pytest.raises(InputError, match=message):
        load(root)
    assert "a.png" in read(root, rules=1)


def test_an_uploads_prefix_is_dropped_only_if_the_names_stay_apart(root):
    rows = [
        (f"/data/upload/1/0a1b2c3{n}-{name}", CAPTIONS[name]) for n, name in enumerate(CAPTIONS)
    ]
    table(root / "table.csv", ("image", "caption"), *rows)
    assert read(root) == CLEAN
    table(
        root / "table.csv", ("image", "caption"), *rows, ("/data/upload/1/ffffffff-a.png", "Other")
    )
    with pytest.raises(InputError, match="the prefix of an upload"):
        require_photos(load(root), ["all"])


def test_photos_are_named_by_their_paths_within_the_dataset(tmp_path):
    photos(tmp_path / "set", ["07/58.png", "07/59.png"])
    rows = [(f"07/{n}.png", "A dog") for n in (58, 59, 60)]
    for path in (tmp_path / "set/table.csv", tmp_path / "elsewhere/a.csv"):
        table(path, ("image", "caption"), *rows)
        dataset = load(path, images=str(tmp_path / "set"))
        assert sorted(example.name for example in dataset.listed) == [name for name, _ in rows]
        assert dataset.skipped[0].why == "the photo 07/60.png was not found"


def test_images_is_not_advised_once_it_is_given(tmp_path):
    photos(tmp_path, ["all/x/1.png", "all/y/1.png", "other/2.png"])
    table(tmp_path / "table.csv", ("image", "caption"), ("1.png", "A dog"))
    for folder, message in {"all": "several folders", "other": "were not found"}.items():
        with pytest.raises(InputError, match=message) as error:
            require_photos(load(tmp_path, images=str(tmp_path / folder)), ["all"])
        assert "--images" not in str(error.value)


def test_a_result_for_an_image_without_references_is_left_out(tmp_path, monkeypatch, messages):
    monkeypatch.setenv("PATH", "")
    annotations = [{"image_id": n, "caption": "A dog", "is_precanned": n == 2} for n in range(3)]
    value = {"images": [{"id": n} for n in range(3)], "annotations": annotations}
    references = write_json(tmp_path / "references.json", value)
    results = write_json(tmp_path / "r.json", {0: "A dog", 2: "A blur", 1: "A dog"})
    scores = score_results(results, references)
    assert (scores["images"], scores["ROUGE_L"]) == (2, 1)
    assert any("no references: the images 2" in message for message in messages)
    with pytest.raises(InputError, match="these ids are not in"):
        score_results(write_json(results, {0: "A dog", 3: "A blur"}), references)


@pytest.mark.parametrize("depth", [500, 900, 1400])
@pytest.mark.parametrize("form", ["record", "mapping", "COCO", "cell", "Python"])
def test_a_caption_deep_in_lists_is_read_or_refused(root, form, depth):
    spelt = "[" * depth + '"A dog"' + "]" * depth
    texts = {
        "record": f'[{{"image": "a.png", "caption": {spelt}}}]',
        "mapping": f'{{"a.png": {spelt}}}',
        "COCO": '{"images": [{"id": 1, "file_name": "a.png"}], '
        f'"annotations": [{{"image_id": 1, "caption": {spelt}}}]}}',
        "cell": json.dumps([{"image": "a.png", "caption": spelt}]),
    }
    try:
        if form == "Python":
            nested = reduce(lambda inner, _: [inner], range(depth), "A dog")
            path = store_records([{"image": root / "a.png", "caption": nested}], root / "cache")
        else:
            lines(path := root / "a.json", [texts[form]])
        assert read(path) == {"a.png": ["A dog"]}
    except InputError as error:
        assert "nests too deeply" in str(error)
