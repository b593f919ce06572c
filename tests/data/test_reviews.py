"""A file of reviewed captions, given after the dataset that it corrects."""

import shutil
from pathlib import Path

import pytest
from small_data import write_photo

from tfscst import InputError
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_datasets
from tfscst.data.reviews import Reviewed

OWN = {
    "0": ("train", ["A cat", "A hat"]),
    "1": ("train", ["A bus"]),
    "2": ("val", ["A cow", "A calf"]),
    "3": ("val", ["A hen"]),
    "4": ("test", ["A fox"]),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(15):
        write_photo(Path("data" if index < 5 else "new", f"{index}.png"), (17 * index, 0, 0))
    rows = [f"{name}.png,{text},{split}" for name, (split, all_) in OWN.items() for text in all_]
    Path("data/captions.csv").write_text("\n".join(["image,caption,split", *rows]))


def load(*rows, name="mine.csv", header="image,caption,tfscst_review"):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    dataset = load_datasets(DataSettings(path="data"), [DataSettings(path=name)], None)
    return {
        each.photo.stem: (each.split, each.captions) for each in dataset.examples
    }, dataset.notes


def test_a_correction_replaces_what_it_corrects_and_all_new_photos_are_trained_on():
    shutil.copy("data/4.png", "new/copy.png")
    by_model = Reviewed.of("model", "a dog")
    found, notes = load(
        ("data/0.png", "A cap", Reviewed.of("dataset", "a hat.")),
        ("data/0.png", "A cat", Reviewed.of("dataset", "A cat")),
        ("data/1.png", "A coach", by_model),
        ("data/2.png", "A bull", Reviewed.of("dataset", "A cow")),
        ("data/3.png", "A cock", Reviewed.of("model", "A hen")),
        ("data/4.png", "A wolf", by_model),
        ("new/copy.png", "A wolf", by_model),
        *((f"new/{index}.png", "A dog", by_model) for index in range(5, 15)),
    )
    assert found == OWN | {
        "0": ("train", ["A cat", "A cap"]),
        "1": ("train", ["A bus", "A coach"]),
        "2": ("val", ["A bull", "A calf"]),
        **{str(index): ("train", ["A dog"]) for index in range(5, 15)},
    }
    assert (
        "mine.csv: Reviewed captions: 11 added, 1 replaced, 1 in the data already, 1 changed among "
        "the validation and test references, 3 not used, because their photos are for validation "
        "or testing."
    ) in notes


def test_a_plain_file_is_a_review_by_its_name_and_otherwise_adds_no_reference():
    rows = [(f"{where}.png", "A dog") for where in ("data/0", "data/4", "new/5", "new/6", "new/7")]
    found, _ = load(*rows, name="corrections.csv", header="image,caption")
    assert found == OWN | {name: ("train", ["A dog"]) for name in "0567"}

    found, notes = load(*rows, name="other.csv", header="image,caption")
    assert (found["0"], found["4"]) == (("train", ["A cat", "A hat", "A dog"]), OWN["4"])
    assert "other.csv: Captions of validation or test photos, not used: 1." in notes


def test_a_review_inside_the_datasets_folder_is_not_taken_for_its_captions():
    found, _ = load(("1.png", "A van", Reviewed.of("dataset", "A bus")), name="data/mine.csv")
    assert found == OWN | {"1": ("train", ["A van"])}


def test_alone_a_review_is_an_ordinary_dataset():
    load(*((f"new/{index}.png", "A dog", Reviewed.of("model", "")) for index in range(5, 15)))
    alone = load_datasets(DataSettings(path="mine.csv"), [], None)
    assert alone.split_sizes() == {"train": 8, "val": 2}


@pytest.mark.parametrize(("cell", "cause"), [("v2-other", "newer tfscst"), ("v1-", "is damaged")])
def test_an_unknown_format_is_refused(cell, cause):
    with pytest.raises(InputError, match=cause):
        load(("data/0.png", "A cap", cell))


def test_the_photos_folders_and_lists_give_a_review_no_splits():
    for index, (split, _) in OWN.items():
        Path("parted", split).mkdir(parents=True, exist_ok=True)
        shutil.copy(f"data/{index}.png", f"parted/{split}")
        Path(f"parted/{split}/{index}.txt").write_text("A thing")
    Path("val.txt").write_text("2.png")
    by_model = Reviewed.of("model", "a dog")
    rows = [f"{name}.png,A dog,{by_model}" for name in ("parted/train/0", "parted/val/2", "new/5")]
    Path("mine.csv").write_text("\n".join(["image,caption,tfscst_review", *rows]))
    for rules in (1, 2):
        dataset, review = DataSettings(path="parted", rules=rules), DataSettings(path="mine.csv")
        mixed = load_datasets(dataset, [review], None)
        with_dog = {
            each.photo.stem: each.split for each in mixed.examples if "A dog" in each.captions
        }
        assert with_dog == {"0": "train", "5": "train"}


def test_a_review_must_come_after_its_dataset():
    load(("data/4.png", "A dog", Reviewed.of("model", "")))
    with pytest.raises(InputError, match=r"is a review.*Give it after"):
        load_datasets(DataSettings(path="mine.csv"), [DataSettings(path="data")], None)
