"""tfscst replaces a file only if it wrote it, and nobody has changed it since."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from small_data import read

from tfscst import CaptionEstimator
from tfscst.inference import captioning
from tfscst.support.terminal import Progress


@pytest.fixture(scope="module")
def estimator(trained):
    return CaptionEstimator.load(trained)


@pytest.fixture
def run(estimator, trained, colours, tmp_path, cli, monkeypatch):
    """Runs a command on one warm model, in a folder with two folders of photos."""
    monkeypatch.setattr(CaptionEstimator, "load", lambda *_, **__: estimator)
    monkeypatch.setattr(captioning, "_PHOTOS_A_BATCH", 2)
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    monkeypatch.chdir(tmp_path)
    for folder, count in {"many": 8, "few": 2}.items():
        Path(folder).mkdir()
        for index in range(count):
            shutil.copy(colours / f"images/{index:02}.png", folder)
    return lambda command, *arguments: cli(command, trained, *arguments)


def images_in(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return [row["image"] for row in csv.DictReader(file)]


def listed(*folders):
    return [str(photo) for folder in folders for photo in sorted(Path(folder).iterdir())]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["caption", "few", "--output", "out.csv"], "out.csv"),
        (["caption", "few", "--attention", "figures"], "figures/01.png.png"),
        (["evaluate", "--per-image", "out.csv"], "out.csv"),
        (["evaluate", "--results", "out.json"], "out.json"),
        (["evaluate", "--report", "out.html"], "out.html"),
        (["compare", "--figure", "out.svg"], "out.svg"),
    ],
)
def test_only_what_tfscst_wrote_is_replaced(run, arguments, name):
    def is_refused():
        before = path.read_bytes()
        status, _, errors = run(*arguments)
        return (status, "--overwrite" in errors, path.read_bytes()) == (2, True, before)

    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text("image,caption,mean_log_probability\n")
    assert is_refused()
    assert run(*arguments, "--overwrite")[0] == 0
    assert run(*arguments)[0] == 0
    path.write_bytes(path.read_bytes() + b"a correction")
    assert is_refused()


def test_overwrite_spares_inputs_and_runs(run, trained, colours):
    for path, why in {colours / "dataset.json": "inputs", trained / "run.json": "belongs"}.items():
        status, _, errors = run("evaluate", "--results", path, "--overwrite")
        assert (status, why in errors) == (2, True)


def test_more_photos_are_added_and_a_changed_one_is_replaced(run):
    for folder in ("few", "many", "few"):
        assert run("caption", folder, "--output", "out.csv")[0] == 0
    assert images_in("out.csv") == listed("few", "many")

    shutil.copy("few/00.png", "many/03.png")
    assert "has 7 of these 8 photos" in run("caption", "many", "--output", "out.csv")[2]
    assert sorted(images_in("out.csv")) == listed("few", "many")
    assert images_in("out.csv")[-1] == "many/03.png"

    shutil.copy("out.csv", "copy.csv")
    assert run("caption", "few", "--output", "copy.csv")[0] == 2
    run("caption", "few", "--output", "out.csv", "--overwrite")
    assert images_in("out.csv") == listed("few")


def test_namesakes_in_one_file_have_their_own_ids_paths_and_figures(run, monkeypatch, tmp_path):
    shutil.copytree("few", "again")
    for folder in ("few", "again", "few", "again"):
        monkeypatch.chdir(tmp_path / folder)
        assert run("caption", ".", "--output", "../out.json", "--attention", "../figures")[0] == 0
    rows = read(tmp_path / "out.json")
    assert [row["image_id"] for row in rows] == ["00.png", "01.png", "again/00.png", "again/01.png"]
    assert [len({row[key] for row in rows}) for key in ("image", "attention")] == [4, 4]


@pytest.mark.parametrize("spelling", ["{}/many", "few/../many/", "link"])
def test_an_interrupted_command_goes_on_however_the_folder_is_spelt(
    run, stop_at, tmp_path, spelling
):
    Path("link").symlink_to("many")
    folder = spelling.format(tmp_path)
    assert run("caption", folder, "--sample", 2, "--output", "whole.json")[:2] == (0, "")
    stop_at(("Captioning", 6))
    assert run("caption", "many", "--sample", 2, "--output", "cut.json")[0] == 130
    assert len(read(Path("cut.json"))) == 12
    _, _, errors = run("caption", folder, "--sample", 2, "--output", "cut.json")
    assert "has 6 of these 8 photos already" in errors
    assert Path("cut.json").read_bytes() == Path("whole.json").read_bytes()


def test_a_folder_that_vanishes_fails_the_command_which_then_goes_on(run, monkeypatch):
    advance = Progress.advance

    def unplug(bar, *arguments):
        if bar._task == "Captioning":
            Path("many").rename("away")
        return advance(bar, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "advance", unplug)
        status, _, errors = run("caption", "many", "--output", "out.csv")
    assert (status, "many/02.png has gone" in errors, len(images_in("out.csv"))) == (2, True, 2)
    Path("away").rename("many")
    assert "has 2 of these 8" in run("caption", "many", "--output", "out.csv")[2]
    assert images_in("out.csv") == listed("many")


def test_the_longest_name_gets_a_figure(run):
    Path("few/00.png").rename(f"few/{'é' * 125}x.png")
    status, output, _ = run("caption", "few", "--attention", "figures", "--json")
    assert status == 0
    assert [Path(record["attention"]).is_file() for record in json.loads(output)] == [True, True]


@pytest.mark.parametrize("target", [".", "../link"])
def test_pack_fills_an_empty_folder_in_place(trained, tmp_path, cli, monkeypatch, target):
    """The folder keeps its inode, as a mount point must."""
    (folder := tmp_path / "disk/lost+found").mkdir(parents=True)
    (tmp_path / "link").symlink_to("disk")
    monkeypatch.chdir(folder := folder.parent)
    inode = folder.stat().st_ino
    assert cli("pack", trained, "--to", target)[0] == 0
    assert (folder.stat().st_ino, (tmp_path / "link").is_symlink()) == (inode, True)
    assert not list(folder.glob(".*"))
    assert "# `disk`" in Path("README.md").read_text()
    assert CaptionEstimator.load(".").run_dir
    assert cli("pack", trained, "--to", target)[0] == 2
