"""Whole runs with users' reward classes, among them the manual's."""

import re
import sys
from pathlib import Path

import pytest
from small_data import branch, read, records

from tfscst import CaptionEstimator, InputError

SEEING = """
import tfscst

contexts, seen = [], {}

class Seeing(tfscst.Reward):
    def __init__(self, value: float):
        self.value = value

    def setup(self, context):
        contexts.append(context)

    def score(self, captions):
        for caption in captions:
            seen[caption.photo.path] = caption.photo.features, caption.photo.regions
        return [self.value] * len(captions)
"""


@pytest.fixture
def seeing(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    (tmp_path / "fresh.py").write_text(re.search(r"# fresh\.py\n.*?(?=```)", manual, re.DOTALL)[0])
    (tmp_path / "seeing.py").write_text(SEEING)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("seeing")
    for module in ("seeing", "fresh"):
        sys.modules.pop(module, None)


@pytest.mark.slow
def test_a_class_is_set_up_once_sees_features_and_is_logged(trained, colours, tmp_path, seeing):
    reward = {
        "cider": {"eos": False},
        "fresh:Fresh": {"weight": 0.2, "least_words": 3},
        "seeing:Seeing": {"weight": 0.5, "value": 4},
    }
    run = branch(tmp_path / "run", trained, colours, reward=reward, epochs=1).run_dir

    (context,) = seeing.contexts
    assert (len(context.training), len(context.validation)) == (19, 6)
    assert context.training[1].references == ("A green wall.", "the wall is green", "all green")
    assert context.config.encoder.preset == "builtin:random"
    assert context.tokenizer.decode(context.tokenizer.encode("All red")) == "all red"

    # The photos are red, green and blue in turn, so features tell whose they are.
    photos = sorted(seeing.seen)
    assert [photo.name for photo in photos] == [f"{index:02}.png" for index in range(25)]
    size = read(run / "run.json")["feature_size"]
    for index, photo in enumerate(photos):
        features, regions = seeing.seen[photo]
        assert (features.shape, regions.shape) == ((size,), (4, size))
        distances = [abs(features - seeing.seen[first][0]).sum() for first in photos[:3]]
        assert distances.index(min(distances)) == index % 3

    for record in records(run, "train"):
        assert record["reward/seeing:Seeing"] == pytest.approx(4)
        total = record["reward/cider"] + 0.2 * record["reward/fresh:Fresh"] + 2
        assert record["reward"] == pytest.approx(total, abs=1e-5)
    (validation,) = records(run, "validation")
    assert validation["reward"] >= 2
    assert "+0.5*seeing:Seeing(value=4)|" in validation["signature"]

    reward["seeing:Seeing"]["value"] = 5
    with pytest.raises(InputError, match=r"seeing:Seeing\.value is 4 there and 5 here"):
        branch(run, trained, colours, reward=reward, epochs=2)


@pytest.mark.usefixtures("seeing")
def test_a_later_stages_bad_option_is_named_before_training(colours, tmp_path):
    overrides = {"stages.scst.reward.fresh:Fresh.least_word": 3}
    with pytest.raises(InputError, match=r"Fresh\.least_word: no such option.*'least_words'"):
        CaptionEstimator("fc", tmp_path / "run", overrides=overrides).fit(colours)
    assert not (tmp_path / "run").exists()
