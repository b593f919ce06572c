"""What lies in the cache folder besides features, and what pruning may take."""

import json
import shutil
import subprocess
import sys

import pytest
from scenes import scene
from small_data import TINY

from tfscst import CaptionEstimator
from tfscst.data.readers.rows import store_photo
from tfscst.features.cache import FeatureCache
from tfscst.support.cache_folder import Lease, held_leases

KILLED_HOLDER = """
import os, pathlib, sys
from tfscst.support.cache_folder import Lease
(lease := Lease(pathlib.Path(sys.argv[1]))).scratch.mkdir()
os._exit(0)
"""


def test_locks_and_scratch_folders_go_with_their_process(tmp_path):
    def names():
        return sorted(path.name for path in tmp_path.glob("[!.]*"))

    (alive := Lease(tmp_path)).scratch.touch()
    subprocess.run([sys.executable, "-c", KILLED_HOLDER, tmp_path], check=True)
    assert (len(names()), held_leases(tmp_path)) == (4, [alive.id])
    Lease(tmp_path)
    assert names() == [alive.id, alive.scratch.name]
    del alive
    assert names() == []


def test_copied_photos_are_listed_and_pruned_unless_an_older_run_needs_them(tmp_path, cli):
    def listed():
        entries = json.loads(cli("cache", "--cache-dir", tmp_path, "--json")[1])
        return {entry["id"]: (entry["photos"], entry["bytes"]) for entry in entries}

    of_parquet, of_older_run = (store_photo(bytes([n] * 9), "a.png", "", tmp_path) for n in (1, 2))
    (tmp_path / "records").mkdir()
    (records := tmp_path / f"records/{'0' * 32}.jsonl").write_text(json.dumps(str(of_older_run)))
    assert listed()["photos"] == (2, 18)
    assert "Photos from Parquet" in cli("cache", "--cache-dir", tmp_path)[1]

    in_use = FeatureCache(tmp_path, {"size": 1}, "an encoder")
    assert "running process" in cli("cache", "--cache-dir", tmp_path, "--remove", "photos")[2]
    assert of_parquet.exists()
    del in_use
    assert cli("cache", "--cache-dir", tmp_path, "--older-than", 0)[0] == 0
    assert [path.exists() for path in (of_parquet, of_older_run, records)] == [False, True, True]


@pytest.mark.parametrize("about", ["", '{"format": 2}'])
def test_a_damaged_or_newer_store_can_be_removed(tmp_path, cli, about):
    (tmp_path / "features/odd").mkdir(parents=True)
    (tmp_path / "features/odd/encoder.json").write_text(about)
    assert "odd" in cli("cache", "--cache-dir", tmp_path)[1]
    assert cli("cache", "--cache-dir", tmp_path, "--remove", "odd")[0] == 0
    assert not (tmp_path / "features/odd").exists()


@pytest.mark.slow
def test_a_run_on_records_needs_nothing_of_the_cache(tmp_path, monkeypatch, stop_at, messages):
    monkeypatch.setenv("TFSCST_CACHE", str(cache := tmp_path / "cache"))
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    monkeypatch.chdir(tmp_path)
    records = [{"image": scene(n), "caption": f"Scene {n % 2}"} for n in range(20)]
    settings = TINY | {"order": ["xe"], "stages.xe.epochs": 2}
    stop_at(("xe epoch 1/2", 2), ("xe epoch 2/2", 2))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            CaptionEstimator("fc", overrides=settings).fit(records)
        shutil.rmtree(cache)
    (run,) = (tmp_path / "runs").iterdir()
    estimator = CaptionEstimator.load(run.rename(tmp_path / "moved")).fit()
    shutil.rmtree(cache)
    assert estimator.evaluate()["images"] == 2
    assert sum(message.startswith("Resuming") for message in messages) == 2
