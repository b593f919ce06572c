"""`tfscst compare --figure`, on trained runs."""

import shutil
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_figure_names_each_curve_as_text(trained, guided, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    name = "_$\\left$ [bold]"
    shutil.copytree(trained, name)
    with (tmp_path / name / "metrics.jsonl").open("a") as file:
        file.write('{"kind": "tra')
    status, output, _ = cli("compare", name, guided, "--figure", "curves.svg")
    assert status == 0
    figure = (tmp_path / "curves.svg").read_text()
    for text in (f"{name}:xe", f"{guided}:scst"):
        assert text in output
        assert Path(text).name in figure
    assert ":teacher" not in output
    assert "entropy" in figure
    assert cli("compare", name, "--figure", "curves.txt")[0] == 2
