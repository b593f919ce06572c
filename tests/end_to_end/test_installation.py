"""Installs outside the checkout with plain pip and no constraints, as users do."""

import os
import pty
import select
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from small_data import set_options

ROOT = Path(__file__).parents[2]
SMALL = {"data.limit": 20, "decoder.units": 8, "order": ["xe"], "stages.xe.epochs": 1}
OWN = ("PYTHONPATH", "PIP_CONSTRAINT", "TFSCST_CACHE")


def first_screen(command, **options):
    ours, theirs = pty.openpty()
    seen = b""
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, **options) as app:
        while b"Quit" not in seen and select.select([ours], [], [], 30)[0]:
            seen += os.read(ours, 2**16)
        app.kill()
    os.close(ours)
    os.close(theirs)
    return seen.decode(errors="replace")


@pytest.mark.slow
def test_the_commands_work_in_an_empty_folder_from_a_wheel_and_from_git(tmp_path):
    """The git URL installs what is committed."""
    environment = {name: value for name, value in os.environ.items() if name not in OWN}
    environment["TFSCST_CACHE"], tools = str(tmp_path / "cache"), tmp_path / "venv/bin"

    def run(*command, cwd=tmp_path):
        subprocess.run(command, check=True, cwd=cwd, env=environment)

    run(sys.executable, "-m", "venv", "venv")
    run(tools / "pip", "wheel", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"tfscst/py.typed", "tfscst/config/shipped/coco/att2all.yaml"} <= set(names)
    assert any(name.endswith("LICENSE") for name in names)

    def installed_files():
        (package,) = tmp_path.glob("venv/lib/*/site-packages/tfscst")
        return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}

    (empty := tmp_path / "empty").mkdir()
    run(tools / "pip", "install", "--no-compile", wheel)
    run(tools / "tfscst", "fit", "att2all", "--run-dir=runs/mine", *set_options(SMALL), cwd=empty)
    from_wheel = installed_files()
    run(tools / "pip", "uninstall", "--yes", "tfscst")
    run(tools / "pip", "install", "--no-compile", f"git+{ROOT.as_uri()}")
    assert installed_files() == from_wheel
    run(tools / "tfscst", "export", "runs/mine", cwd=empty)
    assert (empty / "saved_models/mine/1/saved_model.pb").exists()
    assert "✓ done" in first_screen([tools / "tfscst-tui"], cwd=empty, env=environment)
