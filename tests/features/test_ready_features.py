"""Features that were made elsewhere, with uneven numbers of regions."""

import base64
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from small_data import TINY, UNTIL_LEARNT, read, set_options

from tfscst import InputError
from tfscst.data.examples import Example
from tfscst.features.extraction import cached_features
from tfscst.features.ready import ReadyFeatures
from tfscst.inference.trained import TrainedModel
from tfscst.runs.model_refs import open_ensemble

ARRAYS = [np.random.default_rng(index).random((2 + index, 8), "f4") for index in range(4)]
EXAMPLES = [Example(f"x{index}", Path(f"COCO_val2014_{index:012}.jpg"), "") for index in range(4)]


def tsv_row(name, array, form="{}"):
    boxes, values = np.zeros((len(array), 4), "f4"), array
    encoded = (form.format(base64.b64encode(array.tobytes()).decode()) for array in (boxes, values))
    return "\t".join(map(str, (name, 640, 480, len(array), *encoded)))


def write_tsv(folder, form="{}", end="\n", header=""):
    rows = [tsv_row(index, array, form) for index, array in enumerate(ARRAYS)]
    (folder / "a.tsv.0").write_text(header + end.join(rows[:3]) + end * 2, newline="")
    (folder / "a.tsv.1").write_text(end.join(rows[2:]), newline="")


def write_arrays(folder, save, name="{}"):
    for index, array in enumerate(ARRAYS):
        save(folder / name.format(index), array)


WRITERS = {
    "npy by number": lambda folder: write_arrays(folder, np.save),
    "npy by id": lambda folder: write_arrays(
        folder, lambda at, a: np.save(at, a[None].astype("f8")), "x{}"
    ),
    "npz by stem": lambda folder: write_arrays(
        folder, lambda at, a: np.savez_compressed(at, boxes=a[:, :4], feat=a), "COCO_val2014_{:012}"
    ),
    "npz by name": lambda folder: write_arrays(folder, np.savez, "COCO_val2014_{:012}.jpg.npz"),
    "tsv": write_tsv,
    "tsv of a port": lambda folder: write_tsv(
        folder, "b'{}'", "\r\n", "\ufeffimage_id\timage_w\r\n"
    ),
}


def load(folder, cache):
    usable, found = cached_features(EXAMPLES, ReadyFeatures(folder, cache), cache, "train")
    return usable, found.read(range(len(found)), with_regions=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "given").mkdir()
    return tmp_path / "given"


@pytest.mark.parametrize("form", WRITERS)
def test_every_form_gives_the_same_features_cold_and_warm(form, folder, tmp_path):
    WRITERS[form](folder)
    for _ in range(2):
        _, batch = load(folder, tmp_path)
        assert batch["region_count"].tolist() == [2, 3, 4, 5]
        for array, mean, regions in zip(ARRAYS, batch["mean"], batch["regions"], strict=True):
            np.testing.assert_allclose(mean, array.mean(axis=0), atol=1e-3)
            np.testing.assert_array_equal(regions[: len(array)], array.astype("f2"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "no features for the id x1"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole .npy"),
        (lambda path: path.write_bytes(b""), "not a whole .npy"),
        (lambda path: np.save(path, {"feat": 1}), "not a whole .npy"),
        (lambda path: np.save(path, np.ones((0, 8))), "not features"),
        (lambda path: np.save(path, np.ones((3, 7))), "size 7, not 8"),
        (lambda path: (path.unlink(), np.savez(path.with_suffix(""), a=1, b=2)), "only a, b"),
        (
            lambda path: (
                path.unlink(),
                path.with_suffix(".tsv").write_text(tsv_row(1, ARRAYS[1])[:-5]),
            ),
            "is cut short",
        ),
    ],
)
def test_bad_features_are_skipped_by_name(damage, message, folder, tmp_path, messages):
    write_arrays(folder, np.save)
    damage(folder / "1.npy")
    assert [example.id for example in load(folder, tmp_path)[0]] == ["x0", "x2", "x3"]
    assert message in messages[-1]


def test_ids_that_look_like_other_photos_names_mislead_no_match(folder, tmp_path):
    write_arrays(folder, np.save)

    def regions(ids):
        examples = [
            Example(image_id, Path(f"{index}.jpg"), "") for index, image_id in enumerate(ids)
        ]
        _, found = cached_features(examples, ReadyFeatures(folder, tmp_path), tmp_path, "train")
        return found.read(range(4), with_regions=True)["region_count"].tolist()

    assert regions([1, 2, 3, 4]) == [2, 3, 4, 5]
    with pytest.raises(InputError, match="fit both"):
        regions([3, 2, 1, 0])


def test_an_empty_or_ambiguous_folder_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match=r"holds no \.npy"):
        load(folder, tmp_path)
    write_arrays(folder, np.save)
    write_tsv(folder)
    with pytest.raises(InputError, match="Several features are named '0'"):
        load(folder, tmp_path)


@pytest.mark.slow
def test_a_run_trains_scores_captions_and_exports_without_a_photo(colours, folder, tmp_path, cli):
    data, run = shutil.copy(colours / "dataset.json", tmp_path), tmp_path / "run"
    for index in range(25):
        regions = np.random.default_rng(index).random((1 + index % 5, 8)) / 10
        regions[-1, index % 3] = 3
        np.save(folder / f"{index:02}.npy", regions)
    options = set_options(TINY | UNTIL_LEARNT | {"order": ["xe"]})
    assert cli("fit", "updown", "--data", data, "--run-dir", run, *options)[0] == 0
    best = read(run / "results.json")["stages"]["xe"]["best_scores"]
    assert best["CIDEr"] > 1.5 * best["CIDEr_shuffled"]

    moved = folder.rename(tmp_path / "moved")
    results = tmp_path / "results.json"
    scores = json.loads(
        cli("evaluate", run, "--features", moved, "--results", results, "--json")[1]
    )
    assert scores["CIDEr"] == pytest.approx(best["CIDEr"])
    other = shutil.copy(data, tmp_path / "other.json")  # its features are found beside it
    assert json.loads(cli("evaluate", run, "--data", other, "--json")[1]) == scores
    captions = {
        result["image_id"][:2]: result["caption"]
        for result in json.loads(cli("caption", run, moved, "--json")[1])
    }
    assert all(captions[result["image_id"][:2]] == result["caption"] for result in read(results))
    assert cli("export", run, "--to", tmp_path / "model")[0] == 0
    status, _, errors = cli("caption", run, colours / "images/00.png")
    assert (status, "give .npy or .npz" in errors) == (2, True)

    # The encoder's settings play no part, so an ensemble's export still has one set of inputs.
    (member,) = open_ensemble([run], None)
    other_grid = replace(member, config=member.config.updated("encoder", grid=5))
    first, second = TrainedModel([member, other_grid]).sources
    assert first is second
