"""Whatever a file holds, the answer is a result or a named error, in bounded time and memory."""

import json
import os
import resource
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_data import run_command, write_photo
from written_layouts import LAYOUTS, workbook

from tfscst import InputError
from tfscst.config.loading import load_config
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset
from tfscst.data.readers.base import LONGEST_CAPTION
from tfscst.evaluation.results import score_results
from tfscst.text.treebank import tokenize

NAMES = ["a.csv", "a.txt", "a.json", "a.jsonl", "a.xlsx"]
KEYS = ["images", "annotations", "sentences", "raw", "tokens", "filename", "file_name", "id"]
KEYS += ["image_id", "image", "caption", "text", "split", "filepath", "p.jpg", ""]
WORDS = st.sampled_from([*KEYS, "val", "/", "..", "\0", "\ud800", "http://", "x" * 300, "['a']"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda it: st.lists(it, max_size=3) | st.dictionaries(st.sampled_from(KEYS), it, max_size=4),
    max_leaves=12,
)
RECORDS = st.lists(st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=2), max_size=2)
PIECES = WORDS | st.sampled_from([*',;|\t"\n\r {}[]:\\', "#0 ", "image,caption\n", "é", "狗"])
CONTENTS = st.one_of(
    st.binary(),
    st.lists(PIECES, max_size=30).map(lambda it: "".join(it).encode("utf-8", "surrogatepass")),
    (VALUES | RECORDS).map(lambda it: json.dumps(it).encode()),
)
GIGABYTE, CPU_SECONDS = 2**30, 20


def check_loads_or_explains(path):
    try:
        dataset = load_dataset(DataSettings(path=str(path)))
    except InputError as error:
        assert path.name in str(error) or "line" in str(error) or "[" in str(error)
    else:
        assert all(tokenize(it) for example in dataset.listed for it in example.captions)
        assert dataset.digests()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_photo(tmp_path_factory.mktemp("any") / "p.jpg").parent


@settings(max_examples=300)
@given(st.sampled_from(NAMES), CONTENTS)
def test_any_bytes_as_annotations(folder, name, content):
    (folder / name).write_bytes(content)
    check_loads_or_explains(folder / name)


@given(CONTENTS)
def test_any_bytes_as_a_config_or_as_results(folder, content):
    (path := folder / "other.json").write_bytes(content)
    for read in (load_config, lambda it: score_results(it, folder / "absent.csv")):
        with pytest.raises(InputError, match=r"other\.json|absent\.csv"):
            read(path)


@pytest.mark.parametrize("layout", ["Karpathy", "COCO", "tokens", "Flickr30k", "workbook"])
def test_damage_to_a_good_file(layout, tmp_path):
    LAYOUTS[layout](tmp_path)
    path = max((it for it in tmp_path.rglob("*.*") if it.suffix != ".jpg"), key=os.path.getsize)
    good = path.read_bytes()

    @settings(max_examples=40)
    @given(st.integers(0, len(good)), st.integers(0, 9), st.binary(max_size=3))
    def check(start, cut, added):
        path.write_bytes(good[:start] + added + good[start + cut :])
        check_loads_or_explains(path)

    check()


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
    f"a{it + 1}: &a{it + 1} {{<<: [*a{it}, *a{it}]}}\n" for it in range(40)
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
    captions = [("a" + it * LONGEST_CAPTION)[:LONGEST_CAPTION] for it in units]
    rows = [f"p.jpg\t{it}" for it in (*captions, "['a' " + "'b'  " * 900, "[" + '"\\' * 2000)]
    open_quotes = ['"\t"'] * 3000
    write_photo(tmp_path / "p.jpg")
    (tmp_path / "a.tsv").write_text("\n".join(["image\tcaption", *rows, *open_quotes]), "utf-8")
    ended = capped("data", tmp_path, "--json")
    assert json.loads(ended.stdout)["captions"] == len(rows)
