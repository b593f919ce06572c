import logging
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from small_data import TINY, TINY_HSG, write_colour_dataset

from tfscst import CaptionEstimator
from tfscst.backend import load_tensorflow
from tfscst.cli.app import main
from tfscst.support.terminal import Progress, log

load_tensorflow()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFSCST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("TFSCST_REAL_DATA")):
        pytest.skip("TFSCST_REAL_DATA does not name the folder of Flickr8k and COCO data")
    return Path(folder).resolve()


@pytest.fixture
def messages():
    """What tfscst tells the user on standard error."""
    told = []
    handler = logging.Handler()
    handler.emit = lambda record: told.append(record.getMessage())
    log.addHandler(handler)
    yield told
    log.removeHandler(handler)


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    return write_colour_dataset(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def trained(colours, tmp_path_factory):
    """The folder of a finished run, which tests must leave unchanged."""
    run_dir = tmp_path_factory.mktemp("runs") / "trained"
    CaptionEstimator("att2all", run_dir, overrides=TINY).fit(colours)
    return run_dir


@pytest.fixture(scope="session")
def guided(colours, tmp_path_factory):
    """The same, with HSG."""
    run_dir = tmp_path_factory.mktemp("runs") / "guided"
    CaptionEstimator("fc_hsg", run_dir, overrides=TINY_HSG).fit(colours)
    return run_dir


@pytest.fixture
def stop_at(monkeypatch):
    """Takes pairs of a progress bar's task and a count, and sends SIGTERM at each in turn."""
    stops, advance = [], Progress.advance

    def advance_and_stop(bar, *args, **kwargs):
        advance(bar, *args, **kwargs)
        if stops and bar._task == stops[0][0] and bar._done >= stops[0][1]:
            stops.pop(0)
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Progress, "advance", advance_and_stop)
    return lambda *places: stops.extend(places)


@pytest.fixture
def run_copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `tfscst` in this process. Returns its exit status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tfscst", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run
