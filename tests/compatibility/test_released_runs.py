"""Runs, packed models and a feature cache that a release wrote, against what it said of them.

`scripts/write_release_fixtures.py` made the files. They never change.
"""

import json
import shutil
import sys
from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import load_file
from small_data import contents, read, records, write_json

from tfscst import CaptionEstimator, InputError
from tfscst.config.loading import load_config
from tfscst.inference.serving.checking import LoadedExport
from tfscst.runs.checkpoints import open_repaired
from tfscst.runs.contents import FORMAT_VERSION
from tfscst.runs.folder import RunFolder
from tfscst.runs.older_formats.settings import with_rules_of
from tfscst.runs.starting import starting_configs

FIRST, SECOND = "49597c7", "70b1e5b"
RUNS = ["finished", "learned", "hsg", "own"]


def stored(first=(), second=()):
    """Runs a test on these runs, or packed models, of each release."""
    cases = [(FIRST, name) for name in first] + [(SECOND, name) for name in second]
    return pytest.mark.parametrize(("release", "name"), cases, indirect=["release"])


@pytest.fixture
def home(release, tmp_path, monkeypatch):
    """A copy of the release's files, with the paths in runs' configs and records moved along."""
    home = shutil.copytree(release, tmp_path / "home")
    for path in (*home.glob("runs/*/config.yaml"), *home.glob("cache/records/*.jsonl")):
        path.write_text(path.read_text().replace("/example", str(home)))
    monkeypatch.syspath_prepend(home)
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    return home


@pytest.fixture
def upgraded_home(home):
    """The same, after the changelog's step for training a decoder with a layer named `score`."""
    module = home / "released_decoder.py"
    module.write_text(module.read_text().replace("self.score", "self.score_layer"))
    sys.modules.pop("released_decoder", None)
    yield home
    sys.modules.pop("released_decoder", None)


def expected(home, name):
    return read(home / "expected.json")[name]


def photos(home):
    return sorted(home.glob("colours/images/1[4-6].png"))


def assert_same(found, wanted, tolerance):
    """Later code may add keys. Paths and the version in a signature may differ."""
    for ours, theirs in zip(found, wanted, strict=True):
        for key in theirs.keys() - {"image", "signature"}:
            assert ours[key] == pytest.approx(theirs[key], abs=tolerance), key


def test_the_files_are_small_and_name_no_machine(release):
    assert sum(map(len, contents(release).values())) < 2_000_000
    for status in release.glob("runs/*/status.json"):
        assert (read(status)["host"], read(status)["working_folder"]) == ("localhost", "/example")


@stored(RUNS, [*RUNS, "adapted"])
def test_a_run_captions_as_before_and_is_left_unchanged(home, name):
    before = contents(run := home / "runs" / name)
    captions = CaptionEstimator.load(run).predict(photos(home), beam=2)
    assert_same(captions, expected(home, name)["captions"], 1e-3)
    assert contents(run) == before


@stored(["finished"], ["finished", "unsplit", "records"])
def test_a_run_scores_as_before_from_the_released_cache(home, name, messages, monkeypatch):
    """So `unsplit` has kept its validation photos, which today's rules would not choose."""
    monkeypatch.setenv("TFSCST_CACHE", str(home / "cache"))  # it wins over the run's cache_dir
    scores = CaptionEstimator.load(home / "runs" / name).evaluate()
    assert_same([scores], [expected(home, name)["scores"]], 1e-9)
    assert not [message for message in messages if "Extracting" in message or "changed" in message]


@stored(second=["packed/finished", "packed/adapted"])
def test_a_packed_model_captions_and_scores_as_before(home, name):
    estimator, wanted = CaptionEstimator.load(home / name), expected(home, name)
    assert_same(estimator.predict(photos(home), beam=2), wanted["captions"], 1e-3)
    assert_same([estimator.evaluate(home / "colours")], [wanted["scores"]], 1e-9)


@stored(second=["runs/finished", "packed/finished"])
def test_what_is_packed_anew_loses_the_vectors_of_single_photos(home, name):
    packed = CaptionEstimator.load(home / name).pack(home / "again")
    assert set(load_file(packed / "summary.safetensors")) == {"centres", "threshold"}
    found = CaptionEstimator.load(packed).predict(photos(home), beam=2)
    wanted = expected(home, "finished")["captions"]
    assert [row["text"] for row in found] == [row["text"] for row in wanted]


@stored(["finished"], ["finished"])
def test_a_run_without_a_record_of_its_photos_finds_them_in_its_data(home, name):
    images = [image | {"split": ""} for image in read(home / "colours/dataset.json")["images"]]
    other = write_json(home / "other/captions.json", {"images": images})
    estimator = CaptionEstimator.load(home / "runs" / name)
    scores = estimator.evaluate(other, images=home / "colours/images")
    assert (scores["images"], scores["training_photos_left_out"]) == (3, 14)


def test_the_runs_can_be_compared(home, cli):
    status, output, _ = cli("compare", *(home / "runs" / name for name in RUNS), "--json")
    assert status == 0
    assert all(name in json.dumps(json.loads(output)) for name in RUNS)


def test_a_finished_run_is_still_finished(home, messages):
    before = contents(run := home / "runs/finished")
    CaptionEstimator.load(run).fit()
    assert contents(run) == before
    assert messages[0] == f"{run} is finished, and is left as it is."


@pytest.mark.parametrize(
    ("release", "wanted"), [(FIRST, ("name", 1, 1)), (SECOND, ("hash", 1, 2))], indirect=["release"]
)
def test_a_run_keeps_the_rules_that_it_began_with(home, wanted):
    def rules(config):
        return config.data.limit_by, config.data.rules, config.encoder.pixel_rules

    run, today = RunFolder(home / "runs/finished"), load_config("fc")
    assert (
        rules(run.config()) == rules(with_rules_of(run.config(), today)) == wanted != rules(today)
    )
    with pytest.raises(InputError, match=r"data\.rules is 1 there and 2 here"):
        CaptionEstimator(run.config_file, run.path, overrides={"data.rules": 2}).fit()


@stored(second=["adapted"])
def test_a_run_keeps_its_stages_although_the_shipped_config_has_changed(home, name):
    run = RunFolder(home / "runs" / name)
    stages = run.config().stages
    given = {"data.path": "colours", "stages.xe.epochs": 9}
    (kept,) = starting_configs("pretrained", given, run)
    assert kept.stages == stages | {"xe": stages["xe"].model_copy(update={"epochs": 9})}
    assert kept.stages != load_config("pretrained", given).stages

    assert with_rules_of(run.config().model_copy(update={"order": ["xe"]}), kept).order == ["xe"]


def test_damaged_weights_are_rebuilt_from_the_checkpoint(home):
    whole = (weights := home / "runs/finished/weights/scst.safetensors").read_bytes()
    weights.write_bytes(whole[:-16] + bytes(16))
    open_repaired(home / "runs/finished")
    assert weights.read_bytes() == whole


@pytest.mark.slow
@stored(RUNS[1:], [*RUNS[1:], "adapted", "unsplit"])
@pytest.mark.usefixtures("upgraded_home")
def test_a_stopped_run_goes_on_as_it_would_have(home, name):
    """The steps depend on the weights, Adam's moments, the baseline and the random draws."""
    earlier = len(records(run := home / "runs" / name))
    CaptionEstimator.load(run).fit()
    added = [record for record in records(run)[earlier:] if record["kind"] != "change"]
    assert_same(added, expected(home, name)["resumed"], 2e-3)
    assert read(run / "status.json")["state"] == "done"
    assert read(run / "run.json")["format"] == FORMAT_VERSION


@pytest.mark.slow
@stored(RUNS, ["adapted"])
@pytest.mark.usefixtures("upgraded_home")
def test_a_branch_trains_as_it_would_have(home, name):
    run = home / "runs" / name
    changes = {"init_from": f"{run}:xe", "order": ["scst"], "stages.scst.epochs": 1}
    CaptionEstimator(run / "config.yaml", home / "branch", overrides=changes).fit()
    assert_same(records(home / "branch"), expected(home, name)["branched"], 2e-3)


@pytest.mark.slow
@stored(RUNS[1:], ["finished"])
def test_an_export_has_the_released_signatures_and_captions(home, name):
    wanted = expected(home, name)
    folder = CaptionEstimator.load(home / "runs" / name).export(home / "export", beam=2)
    request = {"image_bytes": np.array([photo.read_bytes() for photo in photos(home)], object)}
    with closing(LoadedExport(folder)) as export:
        answer = export.call("serving_default", request)
    assert [text.decode() for text in answer["text"]] == [row["text"] for row in wanted["captions"]]
    for signature, tensors in wanted["signatures"].items():
        definition = export.meta_graph.signature_def[signature]
        found = {**definition.inputs, **definition.outputs}
        assert set(definition.inputs) <= set(tensors)
        for key, (_, shape) in tensors.items():
            sizes = [axis.size for axis in found[key].tensor_shape.dim]
            assert [
                ours if size else None for ours, size in zip(sizes, shape, strict=True)
            ] == shape
