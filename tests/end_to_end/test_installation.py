"""The package works outside the checkout, installed as users install it."""

import os
import pty
import re
import select
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from small_data import run_command, set_options

ROOT = Path(__file__).parents[2]
SMALL = {"data.limit": 20, "decoder.units": 8, "order": ["xe"], "stages.xe.epochs": 1}
OWN = ("PYTHONPATH", "PIP_CONSTRAINT", "TFSCST_CACHE")
PIP = (sys.executable, "-m", "pip")


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}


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


def newest_python():
    """Returns the newest Python that the package allows, for which pip picks the newest of all."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    first_refused = int(re.search(r"<3\.(\d+)", project["requires-python"])[1])
    name = f"python3.{first_refused - 1}"
    return shutil.which(name) or pytest.fail(f"This test needs {name} on PATH.")


@pytest.fixture
def wheel(tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", ROOT], check=True, cwd=tmp_path)
    (built,) = tmp_path.glob("*.whl")
    return built


@pytest.mark.slow
def test_a_wheel_holds_every_file_and_finds_its_configs(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    shipped = {f"tfscst/config/shipped/{name}" for name in files_in(ROOT / "configs")}
    assert shipped | {f"tfscst/{name}" for name in files_in(ROOT / "tfscst")} <= names
    assert {f"tfscst_tui/{name}" for name in files_in(ROOT / "tui/tfscst_tui")} <= names
    assert any(name.endswith("LICENSE") for name in names)

    subprocess.run([*PIP, "install", "--no-deps", "--target=site", wheel], check=True, cwd=tmp_path)
    (tmp_path / "site/tfscst/config/shipped/fc.yaml").rename(
        tmp_path / "site/tfscst/config/shipped/only_installed.yaml"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    options = set_options({"data.limit": 2})
    ended = run_command("features", "only_installed", *options, cwd=tmp_path, env=environment)
    assert (ended.returncode, ended.stdout[:7]) == (0, "Cached:"), ended.stderr


@pytest.mark.soak
def test_the_commands_work_in_an_empty_folder_from_a_wheel_and_from_git(wheel, tmp_path):
    """With plain pip, no constraints and the newest Python. Git installs what is committed."""
    environment = {name: value for name, value in os.environ.items() if name not in OWN}
    environment["TFSCST_CACHE"], tools = str(tmp_path / "cache"), tmp_path / "venv/bin"

    def run(*command, cwd=tmp_path):
        subprocess.run(command, check=True, cwd=cwd, env=environment)

    run(newest_python(), "-m", "venv", "venv")

    def installed_files():
        (package,) = tmp_path.glob("venv/lib/*/site-packages/tfscst")
        return files_in(package)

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
