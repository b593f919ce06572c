"""Damaged files in a run, and outputs that would damage a run or an input."""

import shutil

import pytest
from small_data import TINY, contents, write_photo

from tfscst import CaptionEstimator, InputError
from tfscst.runs.checkpoints import open_repaired
from tfscst.runs.folder import RunFolder
from tfscst.runs.outputs import check_writable


def overwrite(path, byte, start=-64, count=32):
    stored = bytearray(path.read_bytes())
    stored[start : start + count] = bytes([byte]) * count
    path.write_bytes(stored)


@pytest.mark.parametrize("name", ["weights/scst.safetensors", "results.json"])
@pytest.mark.parametrize("byte", [0, 0xFF, None])
def test_what_a_checkpoint_holds_is_rebuilt(trained, run_copy, name, byte, messages):
    path = run_copy / name
    if byte is None:
        path.unlink()
    else:
        overwrite(path, byte)
    open_repaired(run_copy)
    assert path.read_bytes() == (trained / name).read_bytes()
    assert f"{path} is {'missing' if byte is None else 'damaged'}, so it is rebuilt" in messages[0]
    assert path.with_suffix(".damaged").exists() == (byte is not None)


def test_fit_repairs_a_finished_run(trained, run_copy):
    overwrite(run_copy / "weights/scst.safetensors", 0)
    CaptionEstimator.load(run_copy).fit()
    assert contents(run_copy / "weights").items() >= contents(trained / "weights").items()


@pytest.mark.parametrize("byte", [0, 0xFF])
def test_weights_that_no_checkpoint_holds_are_named(run_copy, colours, tmp_path, byte, cli):
    overwrite(weights := run_copy / "weights/xe.safetensors", byte)
    status, _, errors = cli("caption", run_copy, colours / "images/00.png", "--stage", "xe")
    assert (status, f"{weights} is missing or damaged" in errors) == (2, True)
    settings = TINY | {"init_from": f"{run_copy}:xe", "order": ["scst"]}
    with pytest.raises(InputError, match=r"xe\.safetensors is missing or damaged"):
        CaptionEstimator("att2all", tmp_path / "branch", overrides=settings).fit(colours)


def test_lost_results_without_a_checkpoint_are_named(run_copy, colours, cli):
    (run_copy / "results.json").unlink()
    shutil.rmtree(run_copy / "checkpoints")
    assert "results.json is missing" in cli("caption", run_copy, colours / "images")[2]


def test_a_run_that_is_being_trained_is_not_repaired_by_a_reader(run_copy):
    (run_copy / "results.json").unlink()
    with RunFolder(run_copy).locked(), pytest.raises(InputError, match="cannot be rebuilt now"):
        open_repaired(run_copy)


def test_an_edited_grid_is_named(run_copy, colours, cli):
    config = run_copy / "config.yaml"
    config.write_text(config.read_text().replace("grid: 2", "grid: 3"))
    status, _, errors = cli("caption", run_copy, colours / "images/00.png")
    assert (status, "encoder.grid" in errors) == (2, True)


def test_no_file_of_any_run_can_be_an_output(run_copy, tmp_path):
    (tmp_path / "link").symlink_to(run_copy)
    (tmp_path / "scores.json").symlink_to(run_copy / "results.json")
    paths = [tmp_path / "link" / name for name in contents(run_copy)]
    paths += [
        tmp_path / "scores.json",
        run_copy / "weights/../RUN.json",
        run_copy / "checkpoints/9",
    ]
    for path in paths:
        with pytest.raises(InputError, match="belongs to the run"):
            check_writable(path, "--results")
    check_writable(run_copy / "captions.json", "--results")


def test_commands_write_over_no_input(run_copy, colours, tmp_path, cli):
    data = shutil.copytree(colours, tmp_path / "data")
    photos = [write_photo(tmp_path / "photos" / name) for name in ("a.png", "a.png.png")]
    before = contents(tmp_path)
    for arguments in [
        ("evaluate", "--results", run_copy / "results.json"),
        ("evaluate", "--data", data, "--results", data / "dataset.json"),
        ("evaluate", "--data", data, "--results", data / "images/03.png"),
        ("caption", *photos, "--attention", tmp_path / "photos"),
        ("export", "--to", run_copy / "checkpoints"),
        ("compare", "--figure", run_copy / "previews/curves.png"),
    ]:
        status, _, errors = cli(arguments[0], run_copy, *arguments[1:])
        assert (status, "Choose another" in errors) == (2, True), errors
    assert contents(tmp_path) == before
