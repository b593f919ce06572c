"""The model that answers is the one that was trained, and tells nothing of single photos."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from huggingface_hub import errors
from safetensors.numpy import load_file
from small_data import TINY, contents, read, write_json, write_resnet

from tfscst import CaptionEstimator, InputError
from tfscst.config.loading import load_config
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import open_ensemble
from tfscst.runs.older_formats.settings import with_rules_of
from tfscst.runs.state import StageResult, best_stage
from tfscst.runs.summary import cluster_centres
from tfscst.support import hub
from tfscst.support.files import without_own_folders

QUICK = TINY | {"order": ["xe"], "stages.xe.epochs": 1}
FIRST, SECOND = "a" * 40, "b" * 40


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """A Hugging Face repository, with a folder for each commit, and an empty cache of it."""
    remote = SimpleNamespace(main=FIRST, commits=tmp_path / "commits", cache=tmp_path / "hub")

    def snapshot_download(repository, revision, allow_patterns):
        commit, cached = revision or remote.main, remote.cache / "models--some--model"
        (snapshot := cached / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        if not revision:
            (cached / "refs").mkdir(exist_ok=True)
            (cached / "refs/main").write_text(commit)
        for pattern in allow_patterns:
            for path in (remote.commits / commit).glob(pattern):
                (copy := snapshot / path.relative_to(remote.commits / commit)).parent.mkdir(
                    exist_ok=True
                )
                shutil.copy(path, copy)
        return snapshot

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(remote.cache))
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    return remote


@pytest.mark.slow
def test_a_change_upstream_reaches_no_run_or_pack(remote, colours, tmp_path):
    write_resnet(remote.commits / FIRST, [1] * 4, [64, 4, 4, 4])
    write_resnet(remote.commits / SECOND, [1] * 4, [64, 4, 4, 8])
    settings = QUICK | {"encoder.preset": "hf://some/model"}
    estimator = CaptionEstimator("fc", tmp_path / "run", overrides=settings).fit(colours)
    wanted = estimator.predict(photo := colours / "images/00.png")

    older = shutil.copytree(tmp_path / "run", tmp_path / "older") / "config.yaml"
    older.write_text(older.read_text().replace(f"@{FIRST}", ""))
    packed = CaptionEstimator.load(older.parent).pack(tmp_path / "packed")
    assert "base_model:\n- some/model\n" in (packed / "README.md").read_text()

    remote.main = SECOND
    shutil.rmtree(remote.cache)
    assert CaptionEstimator.load(packed).predict(photo) == wanted
    for name, changes in {"run": {"stages.xe.epochs": 2}, "new": {"init_from": packed}}.items():
        CaptionEstimator("fc", tmp_path / name, overrides=settings | changes).fit(colours)
        assert RunFolder(tmp_path / name).config().encoder.preset == f"hf://some/model@{FIRST}"
    assert not list(remote.cache.rglob(SECOND))


def test_a_name_may_have_a_revision(remote, trained):
    for commit, stage in {FIRST: "xe", SECOND: "scst"}.items():
        CaptionEstimator.load(trained).pack(remote.commits / commit, stage=stage)
    (latest,), (named,) = (
        open_ensemble([f"hf://some/model{at}"], None) for at in ("", f"@{SECOND}")
    )
    assert (latest.stage, named.stage, named.export_name) == ("xe", "scst", "model")


@pytest.mark.parametrize(("given", "used"), [("", FIRST), ("@main", FIRST), (f"@{SECOND}", SECOND)])
def test_a_run_resumes_on_its_commit_unless_another_is_named(given, used):
    stored, config = (
        load_config("fc", {"encoder.preset": f"hf://some/model{at}"}) for at in (f"@{FIRST}", given)
    )
    assert with_rules_of(stored, config).encoder.preset == f"hf://some/model@{used}"


def test_paths_that_are_handed_on_name_no_user():
    paths = [Path("/home/alice/drone/1.jpg"), Path("/Users/bob/2.jpg"), Path("/data/3.jpg")]
    assert without_own_folders(paths) == ["drone/1.jpg", "2.jpg", "data/3.jpg"]
    assert without_own_folders([Path("/srv/carol/a/1.jpg"), Path("/srv/carol/2.jpg")]) == [
        "a/1.jpg",
        "2.jpg",
    ]


@pytest.mark.parametrize("kind", [errors.GatedRepoError, errors.RepositoryNotFoundError])
def test_the_user_of_a_gated_or_private_model_is_told_to_log_in(monkeypatch, kind):
    refusal = kind("no", response=Mock(headers={}, status_code=401))
    monkeypatch.setattr("huggingface_hub.snapshot_download", Mock(side_effect=refusal))
    with pytest.raises(InputError, match="log in with `hf auth login`"):
        hub.download("hf://some/model", ["config.json"])


def test_an_estimator_follows_its_runs_weights(run_copy, colours):
    estimator, photo = CaptionEstimator.load(run_copy), colours / "images/00.png"
    of_xe, before = (estimator.predict(photo, stage=stage)[0] for stage in ("xe", "scst"))
    shutil.copyfile(run_copy / "weights/xe.safetensors", run_copy / "weights/scst.safetensors")
    after = estimator.predict(photo, stage="scst")[0]
    assert after["log_probability"] == of_xe["log_probability"] != before["log_probability"]


@pytest.fixture(params=["run", "packed"])
def model(request, run_copy, tmp_path):
    return (
        run_copy if request.param == "run" else CaptionEstimator.load(run_copy).pack(tmp_path / "p")
    )


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_sorted_vocabulary_is_refused(model, colours, cli):
    stored = read(model / "vocabulary.json")
    write_json(model / "vocabulary.json", stored | {"words": sorted(stored["words"])[::-1]})
    status, _, message = cli("caption", model, colours / "images/00.png")
    assert (status, "vocabulary.json is damaged" in message) == (2, True)


@pytest.mark.parametrize(
    ("old", "new"),
    [("image_size: 32", "image_size: 64"), ("drop_attended: false", "drop_attended: true")],
)
def test_an_edit_to_the_models_settings_is_refused(model, colours, cli, old, new):
    edit(model / "config.yaml", old, new)
    status, _, message = cli("caption", model, colours / "images/00.png")
    assert (status, f"{old.split(':')[0]} is" in message, "damaged" in message) == (2, True, True)


def test_the_settings_of_decoding_may_be_edited(model):
    edit(model / "config.yaml", "no_repeat: 0", "no_repeat: 2")
    edit(model / "config.yaml", "max_length: 6", "max_length: 9")
    (member,) = open_ensemble([model], None)
    assert (member.config.decoding.no_repeat, member.config.decoder.max_length) == (2, 9)


@pytest.mark.parametrize(
    ("ciders", "best"),
    [([1, 2], "b"), ([2, 1], "a"), ([1, 1], "b"), ([3, 1, 2], "a"), ([1, 3, 2], "b")],
)
def test_the_best_stage_is_the_one_with_the_highest_score(ciders, best):
    results, start = {}, None
    for name, cider in zip("abc", ciders, strict=False):
        scores = {"CIDEr": cider}
        results[name] = StageResult(monitor="CIDEr", start_scores=start, best_scores=scores)
        start = scores
    assert best_stage(results) == best


def test_a_stage_is_judged_by_its_own_monitor():
    first = StageResult(monitor="loss", best_scores={"loss": 1, "CIDEr": 9})
    scores = {"start_scores": {"reward": 1}, "best_scores": {"reward": 2, "CIDEr": 5}}
    assert best_stage({"a": first, "b": StageResult(monitor="reward", **scores)}) == "b"


def test_commands_pass_over_a_last_stage_that_made_things_worse(run_copy, colours, tmp_path):
    results = (run := RunFolder(run_copy)).results()
    results["scst"].best_scores["CIDEr"] = -1.0
    run.write_results(results)
    estimator, photo = CaptionEstimator.load(run_copy), colours / "images/00.png"
    assert estimator.predict(photo) == estimator.predict(photo, stage="xe")
    assert list(RunFolder(estimator.pack(tmp_path / "packed")).results()) == ["xe"]
    assert run.trained_stage(None) == "xe"


@pytest.mark.slow
def test_the_same_fit_resumes_without_a_run_dir(colours, tmp_path, monkeypatch, stop_at, messages):
    def fit(data, **changes):
        estimator = CaptionEstimator("fc", overrides=QUICK | changes)
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(data)
        return estimator.run_dir

    monkeypatch.chdir(tmp_path)
    data = shutil.copytree(colours, tmp_path / "data")
    stop_at(("xe epoch 1/1", 2))
    first = fit(data)
    with monkeypatch.context() as patch:
        patch.setattr("tfscst.training.launch.launched", Mock(side_effect=KeyboardInterrupt))
        assert fit(data) == first != fit(data, seed=1)
        with RunFolder(first).locked():
            assert fit(data) != first
        edit(data / "dataset.json", "red wall", "pink wall")
        assert fit(data) != first
        edit(data / "dataset.json", "pink wall", "red wall")
    assert CaptionEstimator("fc", overrides=QUICK).fit(data).run_dir == first
    assert f"Resuming {first} on one CPU." in messages
    assert list(Path("runs").iterdir()) == [first]


@pytest.mark.parametrize(("count", "smallest"), [(3, 3), (9, 9), (19, 5), (137, 10)])
def test_every_centre_is_the_mean_of_several_photos(count, smallest):
    """Each photo has an axis of its own, so a centre shows which photos it stands for."""
    members = cluster_centres(np.eye(count) + np.diag(np.arange(count) % 3)) > 0
    assert members.sum(axis=0).tolist() == [1] * count
    assert members.sum(axis=1).min() >= smallest


def test_a_pack_holds_nothing_of_any_one_photo_or_caption(trained, tmp_path):
    packed = CaptionEstimator.load(trained).pack(tmp_path / "packed")
    summary = load_file(packed / "summary.safetensors")
    assert set(summary) == {"centres", "threshold"}
    assert len(summary["centres"]) <= 19 // 5
    hashes = [
        *load_file(trained / "photos.safetensors")["hashes"],
        *load_file(trained / "summary.safetensors")["captions"],
    ]
    stored = b"".join(contents(packed).values())
    assert not [each for each in hashes if each.tobytes() in stored]
    assert b".png#" not in stored
