"""Whatever a file holds, the answer is a result or a named error, in bounded time and memory."""

import json
import os
import resource
import zipfile
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_data import run_command, write_photo
from written_layouts import LAYOUTS, as_csv, workbook

from tfscst import InputError
from tfscst.config.loading import load_config
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset
from tfscst.data.readers.base import LONGEST_CAPTION
from tfscst.inference.results import score_results
from tfscst.text.treebank import tokenize

NAMES = ["a.csv", "a.txt", "a.json", "a.jsonl", "a.xlsx", "a.parquet"]
KEYS = ["images", "annotations", "sentences", "raw", "tokens", "filename", "file_name", "id"]
KEYS += ["image_id", "image", "caption", "text", "split", "filepath", "p.jpg", ""]
WORDS = st.sampled_from([*KEYS, "val", "/", "..", "\0", "\ud800", "http://", "x" * 300, "['a']"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
    ),
    max_leaves=12,
)
RECORDS = st.lists(st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=2), max_size=2)
PIECES = WORDS | st.sampled_from([*',;|\t"\n\r {}[]:\\', "#0 ", "image,caption\n", "é", "狗"])
TEXTS = st.lists(PIECES, max_size=30).map("".join)
EDGES = st.sampled_from([None, "...", 1.5, "", "?", True, ["A dog"], {}])
GIGABYTE, CPU_SECONDS = 2**30, 20


def encoded(text):
    return text.encode("utf-8", "surrogatepass")


def as_json_lines(records):
    return "\n".join(map(json.dumps, records))


def as_table(rows):
    return as_csv([("image", "caption", "split"), *rows])


def as_token_file(rows):
    return "\n".join(f"{photo}#0\t{caption}" for photo, caption, _ in rows)


def as_records(rows):
    return [{"image": photo, "caption": caption, "split": split} for photo, caption, split in rows]


def as_karpathy(rows):
    images = [
        {"filename": photo, "sentences": [{"raw": caption}], "split": split}
        for photo, caption, split in rows
    ]
    return json.dumps({"images": images})


def as_coco(rows):
    images = [{"id": index, "file_name": row[0], "split": row[2]} for index, row in enumerate(rows)]
    annotations = [{"image_id": index, "caption": row[1]} for index, row in enumerate(rows)]
    return json.dumps({"images": images, "annotations": annotations})


WRITERS = [
    ("a.csv", as_table),
    ("a.txt", as_token_file),
    ("a.json", as_karpathy),
    ("a.json", as_coco),
    ("a.json", lambda rows: json.dumps({str(photo): caption for photo, caption, _ in rows})),
    ("a.jsonl", lambda rows: as_json_lines(as_records(rows))),
]


@st.composite
def mostly(draw, usual):
    """Draws from `usual` more often than not, and otherwise an edge case or any value."""
    return draw(draw(st.sampled_from([usual, usual, usual, usual, EDGES, EDGES, TEXTS | VALUES])))


CONTENTS = st.one_of(
    st.binary(), TEXTS.map(encoded), (VALUES | RECORDS).map(json.dumps).map(encoded)
)
CAPTIONS = mostly(TEXTS.map("A dog {}".format))
PHOTOS = mostly(st.sampled_from(["p.jpg", "q.jpg", "absent.jpg"]))
ROWS = st.lists(st.tuples(PHOTOS, CAPTIONS, mostly(st.just("train"))), min_size=1, max_size=3)
RESULT = st.fixed_dictionaries(
    {"image_id": mostly(st.sampled_from(["p.jpg", "q.jpg", "Q", 7, 7.0])), "caption": CAPTIONS}
)


@st.composite
def annotation_files(draw):
    """Draws a file's name and bytes: arbitrary ones, or a real layout with some odd values.

    Arbitrary bytes alone almost never load, so they would test only the refusals.
    """
    if draw(st.booleans()):
        return draw(st.sampled_from(NAMES)), draw(CONTENTS)
    name, write = draw(st.sampled_from(WRITERS))
    return name, encoded(write(draw(ROWS)))


@st.composite
def results_files(draw):
    """Draws arbitrary bytes, or a list of results with some odd values."""
    write = draw(st.sampled_from([None, json.dumps, as_json_lines]))
    return (
        encoded(write(draw(st.lists(RESULT, min_size=1, max_size=2)))) if write else draw(CONTENTS)
    )


def check_loads_or_explains(path):
    """Returns `loaded` for a sound dataset, or `refused` for an error that names the file."""
    try:
        dataset = load_dataset(DataSettings(path=str(path)))
    except InputError as error:
        assert path.name in str(error)
        return "refused"
    captions = [caption for example in dataset.listed for caption in example.captions]
    assert captions and all(map(tokenize, captions))
    assert all(example.photo.is_file() for example in dataset.examples)
    assert dataset.digests()
    return "loaded"


def check_each_is_common(outcomes, *expected):
    """Fails if the generated inputs have stopped reaching one of the `expected` outcomes."""
    assert all(outcomes[outcome] >= 0.02 * outcomes.total() > 0 for outcome in expected), outcomes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("any")
    write_photo(folder / "p.jpg")
    write_photo(folder / "q.jpg", size=(9, 9))
    return folder


def test_any_bytes_as_annotations(folder):
    outcomes = Counter()

    @settings(max_examples=300)
    @given(annotation_files())
    def check(file):
        name, content = file
        (folder / name).write_bytes(content)
        outcomes[check_loads_or_explains(folder / name)] += 1

    check()
    check_each_is_common(outcomes, "loaded", "refused")


@given(CONTENTS)
def test_any_bytes_as_a_config(folder, content):
    (path := folder / "config.json").write_bytes(content)
    with pytest.raises(InputError, match=r"config\.json"):
        load_config(path)


def test_any_bytes_as_results(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # without Java, METEOR is skipped instead of started each time
    results, references = tmp_path / "results.json", tmp_path / "references.csv"
    references.write_text("image,caption\np.jpg,A dog runs\nq.jpg,Two birds\n7.jpg,A red bus\n")
    outcomes = Counter()

    @settings(max_examples=250)
    @given(results_files())
    def check(content):
        results.write_bytes(content)
        try:
            scores = score_results(results, references)
        except InputError as error:
            assert str(error).startswith(str(results))
            outcomes["wrong ids" if "these ids are" in str(error) else "malformed"] += 1
        else:
            assert 1 <= scores["images"] <= 2
            assert 0 <= scores["CIDEr"] <= 10 and 0 <= scores["Bleu_4"] <= 1
            outcomes["scored"] += 1

    check()
    check_each_is_common(outcomes, "scored", "wrong ids", "malformed")


@pytest.mark.parametrize(
    "layout", ["Karpathy", "COCO", "tokens", "Flickr30k", "workbook", "Parquet by name"]
)
def test_damage_to_a_good_file(layout, tmp_path):
    LAYOUTS[layout](tmp_path)
    files = [file for file in tmp_path.rglob("*.*") if file.suffix != ".jpg"]
    path = max(files, key=os.path.getsize)
    good, outcomes = path.read_bytes(), Counter()

    @settings(max_examples=40)
    @given(st.integers(0, len(good)), st.integers(0, 9), st.binary(max_size=3))
    def check(start, cut, added):
        path.write_bytes(good[:start] + added + good[start + cut :])
        outcomes[check_loads_or_explains(path)] += 1

    check()
    check_each_is_common(outcomes, "loaded", "refused")


def capped(*arguments):
    """Runs a command that is killed if it takes too much memory or processor time."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (GIGABYTE, GIGABYTE))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    # A thread of NumPy's reserves memory for each core.
    return run_command(*arguments, preexec_fn=cap, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})


def sparse(path):
    with path.open("wb") as file:
        file.truncate(3 * GIGABYTE)


def zip_bomb(path):
    workbook(path, Data=[("image", "caption")])
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet2.xml", "w") as part,
    ):
        for _ in range(501):
            part.write(bytes(10**6))


MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)
PAST_A_LIMIT = {
    "caption.csv": ('image,caption\np.jpg,"' + "a, " * 10**6 + '"', "the limit is 5,000"),
    "name.jsonl": (json.dumps({"image": "a/" * 10**6, "text": "A"}), "the limit is 4,096"),
    "nested.json": ("[" * 10**6, "nests too deeply"),
    "huge.txt": (sparse, "2 GB"),
    "bomb.xlsx": (zip_bomb, "500 MB"),
    "nested.yaml": ("a: " + "[" * 10**4, "more than 50 deep"),
    "merges.yaml": (MERGES, "aliases"),
    "long.yaml": ("- a\n" * 10**6, "over 100,000 characters"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_each_limit_is_a_quick_refusal(name, tmp_path):
    content, message = PAST_A_LIMIT[name]
    path = tmp_path / name
    content(path) if callable(content) else path.write_text(content)
    ended = capped("fit" if name.endswith(".yaml") else "data", path)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert message in ended.stderr


def test_awkward_text_within_the_limits_hangs_nothing(tmp_path):
    units = ["a'", "1,", "a-", "a.", "a/", "o'", "n't", "\u0301", "狗a", "('", "A&", "1.-"]
    captions = [("a" + unit * LONGEST_CAPTION)[:LONGEST_CAPTION] for unit in units]
    rows = [
        f"p.jpg\t{caption}" for caption in (*captions, "['a' " + "'b'  " * 900, "[" + '"\\' * 2000)
    ]
    open_quotes = ['"\t"'] * 3000
    write_photo(tmp_path / "p.jpg")
    (tmp_path / "a.tsv").write_text("\n".join(["image\tcaption", *rows, *open_quotes]), "utf-8")
    ended = capped("data", tmp_path, "--json")
    assert json.loads(ended.stdout)["captions"] == len(rows)
