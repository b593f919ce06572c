"""Photos from memory and from standard input, and files of captions that resume."""

import csv
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from small_data import read, write_json

from tfscst import CaptionEstimator
from tfscst.inference import captioning
from tfscst.support.tables import write_table
from tfscst.text.graph_text import ByteGraphText
from tfscst.text.tokenizer import CaptionStyle
from tfscst.text.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def estimator(trained):
    return CaptionEstimator.load(trained)


@pytest.fixture
def warm(estimator, monkeypatch):
    """Has commands use one estimator, which compiles once, on batches of two photos."""
    monkeypatch.setattr(CaptionEstimator, "load", lambda *_, **__: estimator)
    monkeypatch.setattr(captioning, "_PHOTOS_A_BATCH", 2)


def test_every_kind_of_photo_gets_its_files_caption(estimator, colours, warm):
    paths = [colours / f"images/{index:02}.png" for index in range(5)]

    def photos():
        yield str(paths[0])
        with Image.open(paths[1]) as image:
            yield image
        yield (frame := np.array(Image.open(paths[2])))
        frame[:] = 0
        yield paths[3].read_bytes()
        with paths[4].open("rb") as file:
            yield file
        yield b"no photo"

    found, wanted = estimator.predict(photos()), estimator.predict(iter(paths))
    assert [(each["image_id"], each["image"]) for each in found[1:]] == [
        (index, None) for index in range(1, 5)
    ]
    scores = [each["log_probability"] for each in wanted]
    assert [each["log_probability"] for each in found] == pytest.approx(scores, abs=1e-5)
    assert len(set(scores)) == 5
    assert [each["image_id"] for each in wanted] == [path.name for path in paths]
    assert len(estimator.predict(np.zeros((8, 8, 3), "u1"))) == 1
    assert len(estimator.predict(np.zeros((2, 8, 8, 3), "u1"))) == 2


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", " @x", "-lrb- a", 'a, "b"\nc', "ü"]
    write_table(tmp_path / "out.csv", ({"text": text, "number": -1.5} for text in texts))
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == ["'=1+1", "' @x", "'-lrb- a", *texts[3:]]
    assert rows[0]["number"] == "-1.5"


def test_each_path_from_standard_input_is_answered_before_the_next_is_read(
    trained, colours, cli, warm, monkeypatch, capsys
):
    answers = []

    def lines():
        for line in (colours / "images/00.png", "absent.png", colours / "images/01.png"):
            yield f"{line}\r\n".encode()
            answers.append(json.loads(capsys.readouterr().out))

    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=lines()))
    assert cli("caption", trained, "-", "--json")[0] == 0
    assert ["caption" in answer for answer in answers] == [True, False, True]
    assert "no such photo" in answers[1]["error"]


def test_a_runs_defaults_apply_and_top_shows_what_it_ranks_by(run_copy, colours, cli):
    config = run_copy / "config.yaml"
    config.write_text(config.read_text().replace("length_penalty: 0", "length_penalty: 1"))
    write_json(path := run_copy / "vocabulary.json", read(path) | {"ending": "."})
    _, output, _ = cli(
        "caption", run_copy, colours / "images/00.png", "--top", 3, "--stage", "scst"
    )
    header, *rows = (line.split("\t") for line in output.splitlines())
    assert (header, len(rows)) == (["image", "caption", "score"], 3)
    assert sorted(rows, key=lambda row: -float(row[2])) == rows
    assert all(text.endswith(".") for _, text, _ in rows)


@pytest.mark.parametrize(
    ("captions", "texts"),
    [
        (["A dog .", "A dog. ", "a dog"], ["A dog.", "A u.s.", ""]),
        (["A dog.", "a dog"], ["A dog", "A u.s.", ""]),
        (["狗。"], ["A dog。", "A u.s.", ""]),
    ],
)
def test_text_ends_as_the_training_captions_do(captions, texts):
    written = Vocabulary(["a", "dog", "u.s."]).graph_text(CaptionStyle.of(captions))
    found = written.for_people(np.array([[4, 5, 2], [4, 6, 2], [2, 0, 0]]))
    assert [text.decode() for text in found.numpy()] == texts


def test_subwords_are_put_in_the_training_captions_style():
    written = ByteGraphText([b"", " été".encode(), b" iPhone", b"!"], " +", CaptionStyle(True, "."))
    found = written.for_people(np.array([[1, 2], [2, 1], [1, 3], [0, 0]]))
    assert [text.decode() for text in found.numpy()] == ["Été iPhone.", "iPhone été.", "Été!", ""]
