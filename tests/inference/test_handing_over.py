"""Packed models, `evaluate`'s files, and fine-tuning."""

import csv
import json
import re
import shutil
from dataclasses import replace

import pytest
from huggingface_hub import ModelCard
from PIL import Image
from small_data import (
    TINY,
    contents,
    read,
    set_options,
    write_colour_dataset,
    write_json,
    write_photo,
)

from tfscst import CaptionEstimator, InputError
from tfscst.config.loading import load_config
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_datasets
from tfscst.data.run_datasets import GivenDataset, evaluation_data
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import open_ensemble
from tfscst.runs.older_formats.settings import with_rules_of
from tfscst.runs.resuming import with_origins_settings
from tfscst.text.metrics.scorer import diversity


@pytest.fixture
def packed(run_copy, tmp_path, cli):
    """A packed model, moved to another folder, whose run is gone."""
    assert cli("pack", run_copy, "--stage", "scst", "--to", tmp_path / "first")[0] == 0
    shutil.rmtree(run_copy)
    return (tmp_path / "first").rename(tmp_path / "packed")


def test_packed_format_2(packed, trained, colours, tmp_path):
    """These names are in users' hands. Changing one needs a new format and a migration."""
    names = ["config.yaml", "results.json", "run.json", "summary.safetensors", "vocabulary.json"]
    assert read(packed / "packed.json") == {
        "format": 2,
        "files": [*names, "weights/scst.safetensors"],
        "fine_tuned": False,
    }
    for path, stored in contents(packed).items():
        for folder in (tmp_path.parent, trained.parent):
            assert str(folder).encode() not in stored, path
    card = ModelCard.load(packed / "README.md")
    cider = round(100 * RunFolder(trained).results()["scst"].best_scores["CIDEr"], 1)
    assert (card.data.pipeline_tag, card.data.eval_results[0].metric_value) == (
        "image-to-text",
        cider,
    )
    assert "19 photos of `colours`" in card.text
    assert "baseline=greedy|beam=1" in card.text
    (example,) = re.findall(r"```python\n(.*?)```", card.text, re.DOTALL)
    photo = colours / "images/00.png"
    printed = []
    example = example.replace("PACKED_FOLDER", str(packed)).replace("photo.jpg", str(photo))
    exec(example, {"print": printed.append})
    assert printed == [CaptionEstimator.load(trained).predict(photo)[0]["text"]]

    with pytest.raises(InputError, match="exists already"):
        CaptionEstimator.load(trained).pack(packed)
    with pytest.raises(InputError, match="no dataset of its own"):
        CaptionEstimator.load(packed).evaluate()
    with pytest.raises(InputError, match="init_from"):
        CaptionEstimator.load(packed).fit(colours)
    write_json(packed / "packed.json", {"format": 3})
    with pytest.raises(InputError, match="Upgrade"):
        CaptionEstimator.load(packed)


def test_a_packed_model_on_the_hub_captions_as_its_run(
    packed, trained, colours, tmp_path, monkeypatch
):
    repository = tmp_path / "hub/models--owner--name"
    snapshot = shutil.copytree(packed, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    fetched = []

    def download(name, revision, allow_patterns):
        fetched.extend(allow_patterns)
        return shutil.copytree(packed, snapshot, dirs_exist_ok=True)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    photo = colours / "images/21.png"
    wanted = CaptionEstimator.load(trained).predict(photo, stage="scst")
    assert (CaptionEstimator.load("hf://owner/name").predict(photo), fetched) == (wanted, [])
    (snapshot / "weights/scst.safetensors").unlink()
    assert open_ensemble(["hf://owner/name:scst"], None)[0].weights.exists()
    assert "weights/scst.safetensors" in fetched


def test_a_local_base_model_travels_inside(run_copy, tmp_path):
    write_json(tmp_path / "encoder/config.json", {})
    (tmp_path / "encoder/README.md").write_text("---\nlicense: mit\n---\n# A: [model\n")
    config = run_copy / "config.yaml"
    config.write_text(config.read_text().replace("builtin:random", str(tmp_path / "encoder")))
    packed = CaptionEstimator.load(run_copy).pack(tmp_path / "packed")
    assert RunFolder.open(packed).config().encoder.preset == str(packed / "base_model")
    assert (packed / "base_model/config.json").exists()
    assert "licence is `mit`" in (packed / "README.md").read_text()
    assert not [path for path, stored in contents(packed).items() if bytes(tmp_path) in stored]


def test_evaluate_writes_rows_groups_and_a_report(trained, colours, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    images = read(colours / "dataset.json")["images"][19:]
    rows = [
        {
            "image": each["filename"],
            "caption": each["sentences"][0]["raw"],
            "kind": f"kind {index % 2}",
        }
        for index, each in enumerate(images)
    ]
    outputs = ["--per-image", tmp_path / "rows.csv", "--report", tmp_path / "page.html"]
    data = ["--data", write_json(tmp_path / "data.json", rows), "--images", colours / "images"]
    _, output, errors = cli(
        "evaluate", trained, *data, *outputs, "--group-by", "kind", "--stage", "scst", "--json"
    )
    scores = json.loads(output or pytest.fail(errors))
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        found = list(csv.DictReader(file))
    assert sorted(row["image"] for row in found) == [row["image"] for row in rows]
    assert {"caption", "caption_xe", "confidence", "unfamiliar"} <= found[0].keys()
    for group, wanted in {**scores["groups"], "": scores}.items():
        ciders = [float(row["CIDEr"]) for row in found if group in row["group"]]
        assert (wanted["images"], wanted["CIDEr"]) == pytest.approx(
            (len(ciders), sum(ciders) / len(ciders))
        )
    seen = {"a {} wall", "the wall is {}", "all {}"}
    seen = {text.format(colour) for text in seen for colour in ("red", "green", "blue")}
    assert scores["novel_captions"] == sum(row["caption"] not in seen for row in found) / 6
    assert "kind 1" in (tmp_path / "page.html").read_text()
    for name in ("rows.csv", "page.html"):
        assert str(trained.parent) not in (tmp_path / name).read_text()


def test_diversity():
    found = diversity(["A dog, a dog.", "a cat", ""])
    assert found == {"distinct_1": 3 / 6, "distinct_2": 3 / 4, "vocabulary_used": 3}


def test_mixed_datasets_keep_their_own_splits(colours, trained, tmp_path):
    rows = [
        {
            "image": write_photo(tmp_path / f"far/away/{index}.png", (index, 0, 0)).name,
            "caption": "new",
        }
        for index in range(10)
    ]
    new = write_json(tmp_path / "new/captions.json", rows)
    alone = load_datasets(DataSettings(path=str(new), images=str(tmp_path / "far/away")), [], None)
    first = DataSettings(path=str(colours), images=str(tmp_path / "far/away"))
    mixed = load_datasets(
        first, [DataSettings(path=str(new)), DataSettings(path=str(colours))], None
    )
    assert mixed.split_sizes() == {"train": 19 + 8, "val": 6 + 2}
    assert mixed.split("val")[6:] == alone.split("val")
    assert len(mixed.examples[0].captions) == 2

    model = open_ensemble([trained], None)[0]
    model = replace(
        model, config=model.config.model_copy(update={"more_data": [DataSettings(path=str(new))]})
    )
    model = replace(model, run=None)  # whose split is that of `colours` alone
    assert evaluation_data(model, GivenDataset(new, tmp_path / "far/away")).split(
        "val"
    ) == alone.split("val")
    twins = DataSettings(path=str(write_colour_dataset(tmp_path / "twins")))
    assert (
        len(
            {
                each.id
                for each in load_datasets(twins, [DataSettings(path=str(colours))], None).examples
            }
        )
        == 50
    )


def test_a_pixel_range_is_inherited_and_kept(run_copy):
    path = run_copy / "config.yaml"
    unset = load_config(path, {"init_from": str(run_copy)})
    path.write_text(path.read_text().replace("pixel_range: null", "pixel_range: [0, 4095]"))
    for config in (
        with_origins_settings(unset),
        with_rules_of(RunFolder(run_copy).config(), unset),
    ):
        assert config.encoder.pixel_range == (0, 4095)


@pytest.mark.slow
def test_fine_tuning_reports_the_score_on_the_parents_photos(
    trained, colours, tmp_path, cli, monkeypatch
):
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    doors = write_colour_dataset(tmp_path / "doors", train=4, val=3, noun="door")
    settings = TINY | {"init_from": str(trained), "order": ["xe"], "stages.xe.epochs": 1}
    settings["stages.xe.scheduled_sampling"] = {"increase": 0}
    _, output, _ = cli(
        "fit", "att2all", "--data", doors, "--run-dir", tmp_path / "run", *set_options(settings)
    )
    found = RunFolder(tmp_path / "run").parent_scores()
    assert found.before == max(
        each.best_scores["CIDEr"] for each in RunFolder(trained).results().values()
    )
    assert found.after == CaptionEstimator.load(tmp_path / "run").evaluate(colours)["CIDEr"]
    assert f"On the 6 validation photos of {trained}, CIDEr was {100 * found.before:.1f}" in output


def test_fit_takes_several_datasets_records_and_a_packed_start(
    packed, colours, tmp_path, monkeypatch
):
    begun = []

    def stop(run, config, dataset, start, **_):
        begun.append((dataset.split_sizes(), start))
        raise KeyboardInterrupt

    monkeypatch.setattr("tfscst.training.launch.launched", stop)
    doors = write_colour_dataset(tmp_path / "doors", train=4, val=3, noun="door")
    records = ({"image": Image.new("RGB", (4, 4), (red, 0, 0)), "text": "red"} for red in range(10))
    for data in ([colours, doors], records):
        with pytest.raises(KeyboardInterrupt):
            CaptionEstimator(
                "att2all", tmp_path / "run", overrides=TINY | {"init_from": str(packed)}
            ).fit(data)
    assert [sizes for sizes, _ in begun] == [{"train": 23, "val": 6}, {"train": 8, "val": 2}]
    assert str(begun[0][1]) == f"{packed}:scst"
