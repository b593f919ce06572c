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


def test_only_the_newest_intact_files_are_left_for_xla(tmp_path, monkeypatch):
    for age, name in enumerate(("new", "damaged", "older", "oldest")):
        (tmp_path / f"{name}.pb").write_bytes(bytes(10))
        os.utime(tmp_path / f"{name}.pb", (1000 - age,) * 2)
    backend.record_xla_checksums(tmp_path, {})
    (tmp_path / "damaged.pb").write_bytes(b"\1" + bytes(9))
    (tmp_path / "of_a_killed_command.pb").touch()
    monkeypatch.setattr(backend, "_MAX_XLA_CACHE_BYTES", 30)
    known = backend.prune_xla_cache(tmp_path)
    assert {path.name for path in tmp_path.glob("*.pb")} == known.keys() == {"new.pb", "older.pb"}

    (tmp_path / "older.pb").write_bytes(b"damaged")  # while a command runs
    (tmp_path / "added.pb").write_bytes(bytes(10))
    backend.record_xla_checksums(tmp_path, known)
    assert backend.prune_xla_cache(tmp_path).keys() == {"new.pb", "added.pb"}

    (tmp_path / "checksums.json").write_text("[1")
    assert not backend.prune_xla_cache(tmp_path)
    assert not list(tmp_path.glob("*.pb"))


@pytest.mark.slow
def test_a_repeated_command_finds_what_was_compiled_unless_it_is_damaged(monkeypatch):
    def run():
        ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
        assert ended.stdout == "192\n", ended.stderr
        (path,) = backend.compiled_code_folder("xla").glob("*/*.pb")
        return path, path.stat().st_mtime_ns

    monkeypatch.delenv("TF_XLA_FLAGS", raising=False)
    path, written = run()
    assert run() == (path, written)
    path.write_bytes(path.read_bytes()[:100])
    run()
    assert path.stat().st_size > 100
