"""Learning from photos that have no captions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from small_data import TINY, read, set_options, write_photo

from tfscst import CaptionEstimator, InputError
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset
from tfscst.data.unlabelled import photos_to_label
from tfscst.inference.caption_writer import CaptionWriter
from tfscst.runs.folder import RunFolder

BRIEF = TINY | {"order": ["xe"], "stages.xe.epochs": 2}


def write_texture(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(cells).resize((96, 96), Image.Resampling.BICUBIC).save(path)
    return path


@pytest.fixture
def unlabelled(colours, tmp_path, monkeypatch):
    """Sixty new photos, among the dataset's own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFSCST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    folder = shutil.copytree(colours / "images", tmp_path / "more")
    for index in range(60):
        write_photo(folder / f"new-{index}.png", (4 * index, 100, 90))
    return folder


def test_no_captioned_photo_or_near_copy_is_labelled(tmp_path, cli):
    splits = ["train", "train", "train", "val", "val", "test", ""]
    rows = [f"{index}.png,A photo,{split}" for index, split in enumerate(splits)]
    for index in range(9):
        write_texture(tmp_path / f"data/{index}.png", index)
    (tmp_path / "data/captions.csv").write_text("\n".join(["image,caption,split", *rows]))
    described = cli("data", tmp_path / "data")[1]
    assert "no captions: 2." in described
    assert f"tfscst fit distill --data {tmp_path}/data --unlabelled {tmp_path}/data" in described

    other = write_texture(tmp_path / "more/other.png", 99)
    shutil.copy(other, tmp_path / "more/twice.png")
    for index in (0, 3, 4, 5):
        Image.open(tmp_path / f"data/{index}.png").resize((70, 70)).save(
            other.with_name(f"{index}.jpg")
        )
    brighter = Image.open(tmp_path / "data/5.png").point(lambda level: min(255, level + 25))
    brighter.save(other.with_name("edited.png"))
    for shift in range(12):  # the frames of a burst are more like each other than like this photo
        frame = Image.open(tmp_path / "data/3.png").rotate(
            0, translate=(10 + shift % 4, shift // 4)
        )
        frame.save(other.with_name(f"frame-{shift}.png"))
    dataset = load_dataset(DataSettings(path=str(tmp_path / "data"), limit=1))
    chosen = photos_to_label([tmp_path / "data", other.parent], dataset, tmp_path / "cache")
    assert [photo.name for photo in chosen] == ["7.png", "8.png", "other.png"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["distill"], "nothing to label"),
        (["--set", "labeller=run"], "nothing to label"),
        (["distill", "--unlabelled", "nowhere"], "nowhere: no such photo or folder"),
        (["--unlabelled", "more", "--set", "labeller=nowhere"], "labeller: "),
    ],
)
def test_mistakes_are_refused_before_any_training(unlabelled, colours, cli, arguments, cause):
    status, _, errors = cli("fit", *arguments, "--data", colours)
    assert (status, cause in errors, Path("runs").exists()) == (2, True, False), errors


@pytest.mark.slow
def test_labels_survive_a_stop_and_are_only_trained_on(
    unlabelled, trained, colours, cli, stop_at, messages, monkeypatch
):
    (unlabelled / "broken.png").write_text("No photo")
    command = ["fit", "--data", colours, "--unlabelled", unlabelled]
    command += set_options(BRIEF | {"labeller": str(trained), "labels_per_photo": 2})
    write_batches = CaptionWriter.write_batches

    def one_batch(writer, features):
        yield next(write_batches(writer, features))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CaptionWriter, "write_batches", one_batch)
        assert cli(*command)[0] == 130
    stop_at(("xe epoch 2/2", 1))
    assert cli(*command)[0] == 130
    assert any("labelled 31 of them already, and has 30 to go" in line for line in messages)
    shutil.rmtree("cache")  # the run has its own copy
    messages.clear()
    assert cli(*command)[0] == 0
    assert not any("labelled" in line for line in messages)

    (run,) = map(RunFolder, Path("runs").glob("distill-*"))
    labels = list(map(json.loads, Path(run.config().labels).read_text().splitlines()))
    assert sorted(each["image"] for each in labels) == sorted(map(str, unlabelled.glob("new*")))
    assert {each["by_model"] for each in labels} == {str(trained)}
    (beams,) = CaptionEstimator.load(trained).predict(labels[0]["image"], top=2)
    assert labels[0]["captions"] == [each["text"] for each in beams["top"] if each["caption"]]
    assert run.validation_photos() == RunFolder(trained).validation_photos()
    assert read(run.metadata_file)["photo_suffixes"] == {".png": 19 + 60}

    student = CaptionEstimator.load(run.path)
    assert student.evaluate(split="train")["images"] == 19
    assert not any("has changed" in line for line in messages)
    Path("new.csv").write_text("image,caption\nmore/new-1.png,A wall\nmore/new-2.png,A door\n")
    with pytest.raises(InputError, match="was trained on all 2"):
        student.evaluate("new.csv")
    packed = student.pack("packed")
    assert "60 of them are model-labelled" in (packed / "README.md").read_text()
    assert str(unlabelled) not in (packed / "config.yaml").read_text()


@pytest.mark.slow
def test_without_a_labeller_one_is_trained_first(unlabelled, colours, monkeypatch):
    from tfscst.runs.starting import starting_configs

    def scaled_down(source, overrides, run=None):
        return starting_configs(source, overrides | BRIEF, run)[:1]

    monkeypatch.setattr("tfscst.estimator.starting_configs", scaled_down)
    CaptionEstimator(run_dir="student").fit(colours, unlabelled=unlabelled)
    assert RunFolder("student").config().labeller == str(Path("student-labeller").absolute())
    assert RunFolder("student-labeller").metadata().model_labelled == 0
    assert RunFolder("student").metadata().model_labelled == 60
