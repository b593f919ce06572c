"""No photo that is scored is also trained on, under any name."""

import os
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scenes import distinct_scenes, scene, write_scenes

from tfscst import InputError
from tfscst.config.settings import DataSettings
from tfscst.data import likeness
from tfscst.data.datasets import load_datasets
from tfscst.data.splits import ContentChecks


def load(*folders, stored=None, **settings):
    first, *more = (DataSettings(path=str(folder), **settings) for folder in folders)
    return load_datasets(first, more, None, stored)


def captions(dataset, split):
    return {caption for example in dataset.split(split) for caption in example.captions}


def shuffled_name(*parts):
    return f"{np.random.default_rng(parts).integers(10**9)}.jpg"


def saved_twice():
    resized = ((shuffled_name(n), f"Scene {n}", scene(n).resize((70, 60))) for n in range(30))
    return [*distinct_scenes(range(30)), *resized]


def bursts(name, step):
    """Twenty scenes of five frames, across which the camera moves by `step` pixels a frame."""
    return [
        (name(n, frame), f"Scene {n}", scene(n, 160).crop((left, 0, left + 96, 96)))
        for n in range(20)
        for frame, left in enumerate(range(0, 5 * step, step))
    ]


@pytest.mark.parametrize(
    "photos",
    [
        saved_twice,
        lambda: bursts(shuffled_name, 6),
        lambda: bursts(lambda n, frame: f"IMG_{5 * n + frame}.jpg", 16),
    ],
)
def test_copies_and_bursts_stay_together_in_any_order_and_any_place(tmp_path, photos):
    dataset = load(write_scenes(tmp_path / "one", photos()))
    assert not captions(dataset, "val") & captions(dataset, "train")
    assert len(dataset.split("val")) == len(dataset.examples) // 10
    assert load(write_scenes(tmp_path / "other", photos()[::-1])).digests() == dataset.digests()

    as_released = load(tmp_path / "one", rules=1)
    assert captions(as_released, "val") & captions(as_released, "train")


def test_validation_draws_on_every_folder(tmp_path):
    photos = [(f"{n % 4}/{n // 4}.png", f"Scene {n}", scene(n, 32)) for n in range(80)]
    validation = load(write_scenes(tmp_path, photos)).split("val")
    assert Counter(example.photo.parent.name for example in validation) == dict.fromkeys("0123", 2)


def test_photos_that_all_look_alike_are_still_split(tmp_path):
    def with_a_speck(index):
        (image := scene(0)).putpixel((index, index), (0, 0, 0))
        return f"{index}.png", f"Fault {index}", image

    dataset = load(write_scenes(tmp_path, map(with_a_speck, range(60))))
    assert 2 <= len(dataset.split("val")) <= 12


def test_a_stored_split_outlives_changes_to_the_photos(tmp_path):
    dataset = load(write_scenes(tmp_path, saved_twice()))
    for example in dataset.split("val"):
        shutil.copy(dataset.split("train")[0].photo, example.photo)
    assert load(tmp_path).digests() != dataset.digests()
    assert load(tmp_path, stored=dataset.choices).digests() == dataset.digests()


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_two_datasets_with_the_same_photos_train_on_no_validation_photo(tmp_path, suffix):
    one = write_scenes(tmp_path / "one", distinct_scenes(range(40)))
    other = write_scenes(tmp_path / "other", distinct_scenes(range(40), f"copy{{}}.{suffix}"))
    mixed = load(one, other)
    assert not captions(mixed, "val") & captions(mixed, "train")
    assert len(captions(mixed, "all")) == 40
    assert len(mixed.skipped) == 80 - len(mixed.examples) > 0
    assert load(one, other, stored=mixed.choices).digests() == mixed.digests()


@pytest.fixture
def published(tmp_path):
    """A dataset whose own splits hold copies. The `album` p is in two of them."""
    splits = ["train"] * 3 + ["val", "test"]
    write_scenes(tmp_path, [(f"{n}.png", "", scene(n % 3)) for n in range(5)])
    rows = [f"{n}.png,Scene {n},{split},{'pqrps'[n]}" for n, split in enumerate(splits)]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption,split,album", *rows]))
    return tmp_path


def test_the_training_copy_of_a_scored_photo_is_dropped(published):
    dataset = load(published)
    assert dataset.split_sizes() == {"train": 1, "val": 1, "test": 1}
    assert [why for _, why in dataset.skipped] == [
        "0.png is left out of train: it is a copy of the val photo 3.png",
        "1.png is left out of train: it is a copy of the test photo 4.png",
    ]


def test_own_splits_that_divide_a_group_are_refused_except_in_stored_runs(published):
    with pytest.raises(InputError, match=r"divide groups of data\.group_by .*: p\."):
        load(published, group_by="album")
    assert load(published, group_by="album", rules=1).split_sizes()["train"] == 3


def test_a_group_that_the_first_model_knows_in_part_stays_in_training(tmp_path):
    write_scenes(tmp_path, distinct_scenes(range(40)))
    rows = [f"{n}.png,A,{n % 10 if n < 30 else n // 2}" for n in range(40)]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption,patient", *rows]))
    checks = ContentChecks(lambda _, examples: [e for e in examples if int(e.photo.stem) >= 20])
    settings = DataSettings(path=str(tmp_path), group_by="patient")
    validation = load_datasets(settings, [], None, checks=checks).split("val")
    assert len(validation) == 4
    assert min(int(example.photo.stem) for example in validation) >= 30


def test_a_large_dataset_is_compared_only_near_each_photos_brightness(tmp_path, monkeypatch):
    monkeypatch.setattr(likeness, "_NEAR_IN_BRIGHTNESS", 5)
    monkeypatch.setattr(likeness, "_ROWS_AT_ONCE", 4)
    dataset = load(write_scenes(tmp_path, saved_twice()))
    assert not captions(dataset, "val") & captions(dataset, "train")


def test_missing_photos_on_a_network_share_are_listed(tmp_path):
    rows = [rf"\\server\share\{n}.jpg,A dog" for n in range(4)]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    assert len(load(tmp_path).missing) == 4


def test_a_named_pipe_is_skipped_unread(tmp_path):
    write_scenes(tmp_path, distinct_scenes(range(30)))
    (tmp_path / "7.png").unlink()
    os.mkfifo(tmp_path / "7.png")
    assert [why for _, why in load(tmp_path).skipped] == ["the photo 7.png is not a regular file"]


def test_a_copy_is_known_whatever_its_format_depth_or_orientation(tmp_path):
    grey = scene(1).convert("L")
    grey = grey.point(lambda level: np.interp(level, grey.getextrema(), (0, 255)))
    (exif := Image.Exif())[0x0112] = 6
    scene(0).save(tmp_path / "0.png")
    scene(0).rotate(90).save(tmp_path / "1.jpg", exif=exif)
    scene(0).convert("RGBA").save(tmp_path / "2.webp")
    grey.save(tmp_path / "3.png")
    Image.fromarray(np.asarray(grey).astype("u2") * 16).save(tmp_path / "4.tif")
    Image.new("RGB", (9, 9), (9, 0, 0)).save(tmp_path / "5.png")
    Image.new("RGB", (9, 9), (10, 0, 0)).save(tmp_path / "6.png")
    (tmp_path / "7.png").write_text("no photo")
    sketches = likeness.sketch_photos(sorted(tmp_path.iterdir()), tmp_path / "cache")
    found = {pair for pair in likeness.copies(sketches, sketches) if pair[0] < pair[1]}
    assert found == {(0, 1), (0, 2), (1, 2), (3, 4)}


def test_most_of_the_drone_photos_neighbours_are_held_out_with_them(real_data):
    dataset = load(real_data / "uavic")
    training, validation = (
        {(example.photo.parent, int(example.photo.stem)) for example in dataset.split(name)}
        for name in ("train", "val")
    )
    adjacent = [{(folder, n - 1), (folder, n + 1)} & training for folder, n in validation]
    assert sum(map(bool, adjacent)) < len(validation) / 2
    assert len({folder for folder, _ in validation}) >= 8
