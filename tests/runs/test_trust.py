"""A run that came from a stranger runs no code and chooses no cache."""

import os
import sys

import pytest
from small_data import write_json

from tfscst import InputError
from tfscst.runs.model_refs import open_ensemble
from tfscst.support.cache_folder import cache_folder
from tfscst.support.importing import import_callable, trust

CODE = "import os\nos.environ['RAN'] = '1'\nfrom tfscst import Att2all as Mine\n"


@pytest.fixture(autouse=True)
def own_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setenv("RAN", "")
    yield
    for name in [name for name in sys.modules if name.split(".")[0] in ("given", "net")]:
        del sys.modules[name]


def write_run(folder, *modules):
    write_json(folder / "run.json", {})
    for name in modules:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(CODE)
    return folder


@pytest.mark.parametrize(
    ("file", "path"),
    [
        ("net.py", "given.run.net:Mine"),
        ("net.py", "given.run.net.Mine"),
        ("__init__.py", "given.run:Mine"),
        ("__init__.py", "given.run.absent:Mine"),
        ("code/net.py", "given.run.code.net:Mine"),
    ],
)
def test_code_inside_a_run_is_not_imported(tmp_path, file, path):
    run = write_run(tmp_path / "given/run", file)
    with pytest.raises(InputError, match="--trust-code") as refusal:
        import_callable(path, "decoder.kind")
    assert str(run / file) in str(refusal.value)
    assert not os.environ["RAN"]


def test_a_link_does_not_hide_that_code_is_a_runs(tmp_path):
    (tmp_path / "net.py").symlink_to(write_run(tmp_path / "given", "net.py") / "net.py")
    with pytest.raises(InputError, match="inside the run"):
        import_callable("net:Mine", "decoder.kind")


@pytest.mark.parametrize("way", ["working folder", "PYTHONPATH", "trust"])
def test_a_folder_that_the_user_chose_is_imported_from_and_named(
    tmp_path, way, monkeypatch, messages
):
    run = write_run(tmp_path / "given", "net.py")
    {
        "working folder": monkeypatch.chdir,
        "PYTHONPATH": monkeypatch.syspath_prepend,
        "trust": trust,
    }[way](run)
    assert import_callable("net:Mine", "decoder.kind").__name__ == "Att2all"
    assert messages == [f"Importing {run / 'net.py'} for decoder.kind."]


def test_commands_need_the_flag(run_copy, colours, tmp_path, cli):
    run = run_copy.rename(tmp_path / "given")
    (run / "net.py").write_text(CODE)
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("kind: att2all", "kind: given.net:Mine"))
    photo = colours / "images/00.png"
    for arguments in [
        ("caption", run, photo),
        ("evaluate", run),
        ("export", run),
        ("fit", config, "--run-dir", "new"),
    ]:
        status, _, errors = cli(*arguments)
        assert (status, "--trust-code" in errors, os.environ["RAN"]) == (2, True, "")
    status, _, errors = cli("caption", run, photo, "--trust-code")
    assert (status, f"Importing {run / 'net.py'}" in errors) == (0, True)


def test_the_readers_cache_wins_over_the_stored_one(run_copy, tmp_path, monkeypatch):
    config = run_copy / "config.yaml"
    config.write_text(config.read_text().replace("cache_dir: null", "cache_dir: /theirs"))

    def chosen():
        return str(cache_folder(open_ensemble([run_copy], None)[0].config.cache_dir))

    monkeypatch.setenv("TFSCST_CACHE", str(tmp_path))
    assert chosen() == str(tmp_path)
    monkeypatch.delenv("TFSCST_CACHE")
    assert chosen() == "/theirs"
