"""Captions go where other tools read them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from small_data import write_photo

from tfscst import CaptionEstimator, InputError
from tfscst.support.tables import write_table


def test_sidecars_replace_nothing_and_captioned_photos_are_skipped(trained, colours, tmp_path, cli):
    for index, name in enumerate(["a.png", "a.jpg", "b.png", "c.png"]):
        write_photo(tmp_path / name, (200, 10 * index, 0))
    (tmp_path / "b.txt").write_text("Mine")
    shutil.copy(colours / "images/20.png", tmp_path / "renamed.png")

    def captioned(*options):
        status, output, errors = cli("caption", trained, tmp_path, "--json", *options)
        assert status == 0, errors
        return {each["image_id"]: each["text"] for each in json.loads(output)}

    texts = captioned("--skip-captioned", "--output", tmp_path / "all.csv")
    assert list(texts) == ["a.jpg", "a.png", "c.png"]
    captioned("--sidecars", "--output", tmp_path / "all.csv")
    written = {path.stem: path.read_text() for path in tmp_path.glob("*.txt")}
    assert written.keys() == {"a", "b", "c", "renamed"}
    assert [written[name] for name in "abc"] == [
        f"{texts['a.jpg']}\n",
        "Mine",
        f"{texts['c.png']}\n",
    ]
    assert captioned("--skip-captioned") == {}


@pytest.mark.slow
def test_a_prompt_is_the_pretrained_models_instruction(smolvlm, trained, colours):
    photo = colours / "images/00.png"
    estimator = CaptionEstimator.load(smolvlm)
    prompts = [None, "Describe this photo in one short sentence.", "Go"]
    usual, same, other = (estimator.predict(photo, prompt=prompt) for prompt in prompts)
    assert usual == same != other
    with pytest.raises(InputError, match="--prompt is for a pretrained captioner"):
        CaptionEstimator.load(trained).predict(photo, prompt="Go")


def test_the_manuals_line_writes_our_table_into_the_photos(tmp_path):
    if not shutil.which("exiftool"):
        pytest.skip("There is no exiftool on PATH")
    manual = "".join(path.read_text() for path in Path(__file__).parents[2].glob("docs/*.md"))
    (line,) = re.findall(r"^.*\| exiftool .*$", manual, re.MULTILINE)
    texts = {"holiday/a b.jpg": 'A café, and a "bar".', "holiday/old/2.png": "一只狗。"}
    rows = []
    for name, text in texts.items():
        write_photo(tmp_path / name)
        rows.append({"image": name, "caption": "words", "text": text, "log_probability": -1})
    write_table(tmp_path / "captions.csv", rows)
    subprocess.run(line, shell=True, cwd=tmp_path, check=True)
    read = ["exiftool", "-json", "-XMP-dc:Description", *texts]
    found = json.loads(subprocess.run(read, cwd=tmp_path, capture_output=True).stdout)
    assert {each["SourceFile"]: each["Description"] for each in found} == texts
