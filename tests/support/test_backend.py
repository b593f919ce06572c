"""What XLA has compiled is reused by later commands, and never when it is damaged."""

import os
import subprocess
import sys
import time

import pytest

from tfscst.support import backend

PROGRAM = """
from tfscst.support.backend import load_tensorflow
load_tensorflow()
import tensorflow as tf
def doubled(x): return tf.while_loop(lambda x: x < 100, lambda x: [x * 2], [x])[0]
print(int(tf.function(doubled, jit_compile=True)(tf.constant(3))))
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFSCST_CACHE", str(tmp_path / "a cache"))


def test_what_is_unused_for_a_month_is_deleted():
    old, recent = (backend.compiled_code_folder("encoders") / name for name in ("old", "recent"))
    for path, days in ((old, 31), (recent, 29)):
        path.touch()
        os.utime(path, (time.time() - days * 86_400,) * 2)
    assert list(backend.compiled_code_folder("encoders").iterdir()) == [recent]


def start_command(store, name):
    """Returns a command's scratch folder and the links in it."""
    scratch = store.parent / name
    scratch.mkdir()
    return scratch, backend.link_xla_files(store, scratch)


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


def test_only_the_newest_intact_files_are_left_for_xla(store, monkeypatch):
    first, linked = start_command(store, "first")
    for age, name in enumerate(("new", "damaged", "older", "oldest")):
        (first / f"{name}.pb").write_bytes(bytes(10))
        os.utime(first / f"{name}.pb", (1000 - age,) * 2)
    backend.store_xla_files(store, first, linked)
    next(store.glob("damaged.*")).write_bytes(b"\1" + bytes(9))
    (store / "without_a_checksum.pb").touch()
    monkeypatch.setattr(backend, "_MAX_XLA_CACHE_BYTES", 30)
    second, linked = start_command(store, "second")
    assert {path.name for path in linked} == {"new.pb", "older.pb"}
    assert len(list(store.iterdir())) == 2

    (second / "older.pb").write_bytes(b"damaged")  # while a command runs
    (second / "added.pb").write_bytes(bytes(10))
    backend.store_xla_files(store, second, linked)
    _, linked = start_command(store, "third")
    assert {path.name for path in linked} == {"new.pb", "added.pb"}


def test_commands_that_overlap_keep_all_that_each_has_compiled(store):
    running = []
    for name in ("fit", "caption"):
        scratch, linked = start_command(store, name)
        (scratch / f"{name}.pb").write_text(name)
        (scratch / "both.pb").write_text(name)
        running.append((scratch, linked))
    for scratch, linked in running:
        backend.store_xla_files(store, scratch, linked)
    _, linked = start_command(store, "later")
    assert {path.name for path in linked} == {"fit.pb", "caption.pb", "both.pb"}


@pytest.mark.slow
def test_a_repeated_command_finds_what_was_compiled_unless_it_is_damaged(monkeypatch):
    def run():
        ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
        assert ended.stdout == "192\n", ended.stderr
        (path,) = backend.compiled_code_folder("xla").rglob("*.pb*")
        return path, path.stat().st_mtime_ns

    monkeypatch.delenv("TF_XLA_FLAGS", raising=False)
    path, written = run()
    assert run() == (path, written)
    path.write_bytes(path.read_bytes()[:100])
    path, _ = run()
    assert path.stat().st_size > 100
