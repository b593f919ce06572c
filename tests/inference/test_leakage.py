"""`evaluate` scores no photo that the model was trained on."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scenes import distinct_scenes, write_scenes
from small_data import TINY

from tfscst import CaptionEstimator, InputError
from tfscst.config.loading import load_config
from tfscst.data.datasets import load_dataset
from tfscst.data.examples import Example
from tfscst.inference.leakage import (
    PhotoIndex,
    record_training_photos,
    training_photos,
)
from tfscst.runs.arrays import read_arrays, write_arrays
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import open_ensemble

QUICK = TINY | {"order": ["xe"], "stages.xe.epochs": 1}


@pytest.fixture(scope="module")
def home(once):
    """Holds `data` of 30 photos without splits, and a `run` that was trained on 27 of them."""

    def fill(folder):
        data = write_scenes(folder / "data", distinct_scenes(range(30)))
        CaptionEstimator("fc", folder / "run", overrides=QUICK).fit(data).pack(folder / "packed")

    return once("scenes", fill)


@pytest.fixture(scope="module")
def estimator(home):
    return CaptionEstimator.load(home / "run")


@pytest.fixture(autouse=True)
def without_java(monkeypatch):
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start


def counts(scores):
    keys = ("images", "training_photos_left_out", "may_include_training_photos")
    return tuple(scores.get(key) for key in keys)


def edited_copy(home, folder):
    captions = shutil.copytree(home / "data", folder) / "captions.csv"
    captions.write_text(captions.read_text().replace("Scene 7", "View 7"))
    return folder


def test_an_edited_copy_is_scored_on_the_validation_photos_alone(
    estimator, home, tmp_path, messages
):
    copy = edited_copy(home, tmp_path / "copy")
    assert counts(estimator.evaluate()) == (3, 0, False)
    assert counts(estimator.evaluate(copy, report=tmp_path / "page.html")) == (3, 27, False)
    assert "Left out 27 of 30 photos, which were trained on." in messages
    assert "<b>27</b> training photos left out" in (tmp_path / "page.html").read_text()
    assert estimator.evaluate(copy, split="all")["images"] == 30
    assert estimator.evaluate(split="train")["images"] == 27


def test_renamed_and_resized_copies_are_known_without_the_runs_data(home, tmp_path):
    run = shutil.copytree(home / "run", tmp_path / "run")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace(str(home), "/gone"))
    photos = distinct_scenes(range(35), "IMG_{}.jpg")
    other = write_scenes(
        tmp_path / "other", [(*about, im.resize((64, 64))) for *about, im in photos]
    )
    assert counts(CaptionEstimator.load(run).evaluate(other)) == (8, 27, False)


def test_nothing_but_training_photos_is_refused(estimator, home, tmp_path):
    (held_out,) = (choices.held_out for choices in RunFolder(home / "run").split_choices())
    trained = [n for n in range(30) if f"train/{n}.png#0" not in held_out]
    with pytest.raises(InputError, match=r"trained on all 27 .* --split all"):
        estimator.evaluate(write_scenes(tmp_path, distinct_scenes(trained)))


def test_a_pack_knows_a_copy_of_its_data_and_doubts_any_other(home, tmp_path, messages):
    packed = CaptionEstimator.load(home / "packed")
    assert counts(packed.evaluate(home / "data")) == (3, 0, False)
    assert not any("may include" in message for message in messages)
    assert counts(packed.evaluate(edited_copy(home, tmp_path / "copy"))) == (3, 27, True)
    renamed = write_scenes(tmp_path / "renamed", distinct_scenes(range(3), "IMG_{}.png"))
    assert counts(packed.evaluate(renamed)) == (3, 0, True)
    assert any("may include training photos" in message for message in messages)


def test_an_ensemble_leaves_out_what_any_member_knows(estimator, home, tmp_path):
    data = write_scenes(tmp_path / "data", distinct_scenes(range(40, 45)))
    other = shutil.copytree(home / "run", tmp_path / "other")
    photos = [Example(n, data / f"{n}.png", "") for n in (40, 41)]
    known = PhotoIndex.of(photos, None, tmp_path / "cache")
    write_arrays(
        RunFolder(other).training_photos_file, known._asdict() | {"is_whole": np.array(True)}
    )
    assert counts(estimator.evaluate(data, ensemble=other)) == (3, 2, False)


@pytest.mark.slow
def test_fine_tuning_validates_on_photos_that_the_parent_never_saw(estimator, home, tmp_path):
    data = write_scenes(tmp_path / "data", distinct_scenes(range(20, 40), "IMG_{}.jpg"))
    parent = shutil.copytree(home / "run", tmp_path / "parent")
    settings = QUICK | {"init_from": str(parent)}
    child = CaptionEstimator("fc", tmp_path / "child", overrides=settings).fit(data)
    shutil.rmtree(parent)
    assert counts(child.evaluate()) == (2, 0, False)
    (member,) = open_ensemble([tmp_path / "child"], None)
    assert len(training_photos(member).hashes) == 27 + 18
    assert counts(CaptionEstimator.load(child.pack(tmp_path / "packed")).evaluate(data))[2]


def test_a_record_grows_on_resuming_and_says_what_it_lacks(home, tmp_path):
    data = write_scenes(tmp_path / "data", distinct_scenes(range(40, 70)))
    config = load_config("fc", {"data.path": data, "init_from": home / "packed"})
    run, dataset = RunFolder(tmp_path / "run"), load_dataset(config.data)
    record_training_photos(run, config, replace(dataset, examples=dataset.examples[2:]), False)
    record_training_photos(run, config, replace(dataset, examples=dataset.examples[:9]), True)
    stored = read_arrays(run.training_photos_file)
    assert (len(stored["hashes"]), bool(stored["is_whole"])) == (27, False)


@pytest.mark.slow
def test_ready_made_features_are_known_by_their_content(tmp_path):
    def write(folder, names):
        folder.mkdir()
        for seed, name in enumerate(names):
            np.save(folder / f"{name}.npy", np.random.default_rng(seed).random((2, 4)))
        (folder / "captions.json").write_text(json.dumps({f"{n}.jpg": "A wall" for n in names}))
        return folder

    estimator = CaptionEstimator("fc", tmp_path / "run", overrides=QUICK)
    estimator.fit(write(tmp_path / "one", range(10)))
    assert counts(estimator.evaluate(write(tmp_path / "other", range(100, 112)))) == (4, 8, False)
