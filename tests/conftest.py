import logging
import os
import shutil
import signal
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings
from openpyxl import Workbook
from small_data import TINY, TINY_HSG, TINY_TRANSFORMER, write_colour_dataset, write_photo
from tiny_siglip import write_siglip
from tiny_smolvlm import SETTINGS, write_smolvlm

from tfscst import CaptionEstimator
from tfscst.cli.app import main
from tfscst.config.settings import EncoderSettings
from tfscst.runs.starting import starting_configs
from tfscst.support.terminal import Progress, log

# Tiny models spend their time compiling, not running.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
_scratch = tempfile.TemporaryDirectory()
# Runs and compiled programs are shared with pytest's workers and every subprocess.
SHARED = Path(os.environ.setdefault("TFSCST_TEST_SCRATCH", _scratch.name))
os.environ.setdefault("TF_XLA_FLAGS", f"--tf_xla_persistent_cache_directory={SHARED / 'programs'}")
QUIET_CHROMIUM = ["--disable-gpu", "--disable-quic"]
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup, which tfscst would obey
    signal.signal(signal.SIGHUP, lambda *_: None)
# As `load_tensorflow` would. It is not called, so that tests which need no TensorFlow do without.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest tests come first, so that no worker is left to finish one alone."""
    items.sort(key=lambda item: not ("two_workers" in item.name or "twenty_kills" in item.name))


def pytest_itemcollected(item):
    """Marks the Transformer's case of a test of several decoders as slow, since it traces long."""
    kind = item.callspec.params.get("kind") if hasattr(item, "callspec") else None
    if getattr(kind, "__name__", None) == "Transformer":
        item.add_marker(pytest.mark.slow)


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
def once():
    """Has the first worker that asks fill a folder, which all workers then share."""

    def folder(name, fill):
        with FileLock(SHARED / f"{name}.lock"):
            if not (SHARED / name).exists():
                fill(SHARED / name)
        return SHARED / name

    return folder


@pytest.fixture(scope="session")
def colours(once):
    return once("colours", write_colour_dataset)


@pytest.fixture(scope="session")
def trained(colours, once):
    """The folder of a finished run, which tests must leave unchanged."""
    return once(
        "trained", lambda run: CaptionEstimator("att2all", run, overrides=TINY).fit(colours)
    )


@pytest.fixture(scope="session")
def guided(colours, once):
    """The same, with HSG."""
    return once(
        "guided", lambda run: CaptionEstimator("fc_hsg", run, overrides=TINY_HSG).fit(colours)
    )


@pytest.fixture(scope="session")
def transformer(colours, once):
    """The same, with a Transformer."""
    settings = TINY_TRANSFORMER
    return once(
        "transformer",
        lambda run: CaptionEstimator("transformer", run, overrides=settings).fit(colours),
    )


@pytest.fixture(scope="session")
def smolvlm(once):
    """The folder of a tiny pretrained captioner, whose weights are random."""
    return once("smolvlm", write_smolvlm)


@pytest.fixture
def siglip(smolvlm, once, monkeypatch):
    """The folder of a tiny SigLIP with random weights, which stands in for `match`'s model."""
    folder = once("siglip", lambda folder: write_siglip(folder, smolvlm))
    settings = EncoderSettings(preset=str(folder), image_size=32, grid=2)
    monkeypatch.setattr("tfscst.inference.match.MATCH_ENCODER", settings)
    return folder


@pytest.fixture
def browser():
    """It ends with each test, since its event loop would keep others from running theirs."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)


@pytest.fixture
def new_page(browser):
    """Opens pages that share a window. A script's error or an alert in one fails the test."""
    window = browser.new_context(viewport={"width": 360, "height": 700})
    surprises = []
    window.on("weberror", lambda error: surprises.append(error.error))
    window.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    yield window.new_page
    window.close()
    assert not surprises


@pytest.fixture(scope="session")
def exported(trained, once):
    """The folder of `trained`'s export, with a beam of 2."""
    return (
        once(
            "exported", lambda folder: CaptionEstimator.load(trained).export(folder, beam=2, top=3)
        )
        / "1"
    )


@pytest.fixture
def stop_at(monkeypatch):
    """Takes pairs of a progress bar's task and a count, and signals at each in turn."""
    stops, advance, signals = [], Progress.advance, cycle(STOP_SIGNALS)

    def advance_and_stop(bar, *args, **kwargs):
        position = advance(bar, *args, **kwargs)
        if stops and bar._task == stops[0][0] and bar._done >= stops[0][1]:
            stops.pop(0)
            signal.raise_signal(next(signals))
        return position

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


@pytest.fixture
def readers_folder(colours, smolvlm, siglip, tmp_path, monkeypatch):
    """Holds the files that the manual's examples name. Every model is scaled down."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    shutil.copytree(Path(__file__).parents[1] / "configs", "configs")
    shutil.copytree(colours, "data/birds")
    shutil.copytree(colours, "path/to/flickr8k")
    shutil.copytree(colours / "images", "holiday")
    shutil.copy(colours / "images/00.png", "robin.jpg")
    Path("features").mkdir()
    (book := Workbook()).active.title = "2024"
    book.active.append(["photo", "short", "long"])
    for photo in Path("holiday").iterdir():
        np.save(f"features/{photo.stem}.npy", np.ones((2, 3)))
        book.active.append([photo.name, "A wall", "A plain wall"])
    book.save("birds.xlsx")
    for index in range(2):
        write_photo(Path(f"holiday/new-{index}.png"), (200, 90 * index, 90))

    def review_one(session, *_):
        session.decide(session.keys[-1], "A new wall", None)

    monkeypatch.setattr("tfscst.inference.review.reviewing._caption_meanwhile", review_one)
    monkeypatch.setattr("webbrowser.open", lambda _: True)

    def scaled_down(source, overrides, run=None):
        is_pretrained = Path(source).stem == "pretrained"
        return starting_configs(source, overrides | (SETTINGS if is_pretrained else TINY), run)

    def cached_folder(name, file="config.json"):
        return smolvlm if (smolvlm / file).exists() else None

    monkeypatch.setattr("tfscst.support.hub.cached_folder", cached_folder)
    monkeypatch.setattr("tfscst.estimator.starting_configs", scaled_down)


@pytest.fixture
def run_manual_commands(readers_folder, cli, trained, guided, monkeypatch):
    """`fit` stops where training would begin, with its settings, data and `init_from` checked."""
    for name, run in {"birds": trained, "other": trained, "guided": guided}.items():
        shutil.copytree(run, f"runs/{name}")

    def stop(*_, **__):
        raise KeyboardInterrupt

    def run(commands):
        for arguments in commands:
            is_fit = arguments[0] == "fit"  # the last --run-dir wins
            status, _, errors = cli(*arguments, *["--run-dir", "runs/new"] * is_fit)
            assert status == (130 if is_fit else 0), f"{arguments}: {errors}"

    monkeypatch.setattr("tfscst.training.launch.launched", stop)
    return run
