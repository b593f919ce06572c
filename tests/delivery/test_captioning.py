"""Photos from memory and from standard input, and files of captions that resume."""

import csv
import io
import json
import shutil
import sys
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from small_data import read, write_json

from tfscst import CaptionEstimator, InputError
from tfscst.delivery import captioning
from tfscst.delivery.output import OutputFile
from tfscst.delivery.photos import NamedPhoto, PhotoStream, chunks
from tfscst.support.tables import closing_bytes, write_table
from tfscst.text.graph_text import ByteGraphText
from tfscst.text.style import CaptionStyle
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


@pytest.mark.parametrize("given", [7, None, [[1, 2]], [b"", {"a": 1}], [io.StringIO("a")]])
def test_other_types_are_refused(given):
    with pytest.raises(InputError, match=r"Photo \d is"):
        list(PhotoStream.of(given, as_features=False).photos)


def test_photos_in_memory_are_taken_a_few_at_a_time():
    taken = []

    def endless(side):
        while True:
            taken.append(side)
            yield np.broadcast_to(np.uint8(0), (side, side, 3))

    for side, count in [(8, 16), (5000, 2)]:
        next(chunks(PhotoStream.of(endless(side), False).photos, 16))
        assert taken.count(side) == count


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json"])
def test_a_kill_at_any_byte_ends_in_the_unbroken_file(tmp_path, suffix):
    photos = [NamedPhoto(name, name, tmp_path / name) for name in "abcde"]
    path, journal = tmp_path / f"out{suffix}", tmp_path / f".out{suffix}.journal"
    captioned, states = [], []

    def run(job="model"):
        captioned.clear()
        with (output := OutputFile(path, job)).writing():
            for chunk in chunks(output.skip_done(photos), 2):
                records = [{"image": each.name, "caption": "=é\n"} for each in chunk]
                output.add(chunk, [None if each["image"] == "c" else each for each in records])
                captioned.extend(each.name for each in chunk)
                states.append((path.read_bytes(), journal.read_bytes()))

    run()
    whole, (earlier, later, _) = path.read_bytes(), states
    assert not journal.exists()
    rows_end = len(earlier[0]) - len(closing_bytes(path, is_empty=False))
    torn = [(later[0][:size], earlier[1]) for size in range(rows_end, len(later[0]))]
    torn += [(later[0], later[1][:size]) for size in range(len(later[1]) + 1)]
    for path_bytes, journal_bytes in torn:
        path.write_bytes(path_bytes)
        journal.write_bytes(journal_bytes)
        run()
        assert path.read_bytes() == whole
    assert captioned == ["e"]
    journal.write_bytes(later[1])
    run("another model")
    assert (captioned, path.read_bytes()) == (list("abcde"), whole)

    journal.write_bytes(later[1])
    path.write_bytes(edited := whole.replace(b"caption", b"Caption"))
    with pytest.raises(InputError, match="has changed since"):
        run()
    assert path.read_bytes() == edited


def test_a_warm_process_that_starts_again_keeps_its_rows(tmp_path):
    def run(names, ending):
        photos = [NamedPhoto(name, name, tmp_path / name) for name in names]
        with (
            suppress(KeyboardInterrupt),
            (output := OutputFile(tmp_path / "out.json", 0)).writing(),
        ):
            for named in output.skip_done(photos, keeps_all=True):
                output.add([named], [{"image": named.name}])
            if ending:
                raise ending
        return "".join(row["image"] for row in read(tmp_path / "out.json"))

    assert [run("ab", KeyboardInterrupt), run("cb", None), run("", None)] == ["ab", "abc", "abc"]


def test_an_interrupted_command_goes_on(trained, colours, tmp_path, cli, warm, stop_at):
    def run(name):
        return cli(
            "caption", trained, colours / "images", "--sample", 2, "--output", tmp_path / name
        )

    assert run("whole.json")[:2] == (0, "")
    stop_at(("Captioning", 6))
    assert run("cut.json")[0] == 130
    whole = read(tmp_path / "whole.json")
    assert (len(whole), read(tmp_path / "cut.json")) == (50, whole[:12])
    assert "has the first 6 photos already" in run("cut.json")[2]
    assert (tmp_path / "cut.json").read_bytes() == (tmp_path / "whole.json").read_bytes()
    assert {"image", "caption", "text", "log_probability", "confidence"} <= whole[0].keys()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.json", "whole.json"]


def test_the_output_replaces_nobodys_captions(run_copy, colours, tmp_path, cli):
    data, config = shutil.copytree(colours, tmp_path / "data"), run_copy / "config.yaml"
    config.write_text(config.read_text().replace(str(colours), str(data)))
    (tmp_path / "mine.csv").write_text("image,caption\na.png,A wall\n")
    for path, why in {
        data / "dataset.json": "inputs",
        tmp_path / "mine.csv": "did not write",
    }.items():
        status, _, errors = cli("caption", run_copy, colours / "images", "--output", path)
        assert (status, why in errors) == (2, True)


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
    _, output, _ = cli("caption", run_copy, colours / "images/00.png", "--top", 3)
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
