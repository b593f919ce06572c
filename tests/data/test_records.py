"""Photos that come as bytes or objects: inside Parquet files, and in records from Python."""

import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageOps
from small_data import write_photo
from written_layouts import parquet

from tfscst import InputError
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset, load_references
from tfscst.data.records import store_records


def load(path, cache, **settings):
    return load_dataset(DataSettings(path=str(path), **settings), str(cache))


def png(red):
    Image.new("RGB", (4, 3), (red, 0, 0)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def reds(dataset):
    """Returns the red of each caption's photo."""
    return {
        caption: Image.open(example.photo).convert("RGB").getpixel((0, 0))[0]
        for example in dataset.examples
        for caption in example.captions
    }


def test_embedded_photos_stay_apart_and_inside_the_cache_whatever_their_names(tmp_path):
    names = ["a.png", "a.png", "../../up.png", "/etc/x.png", "..", "é" * 300, "a\0:b", None]
    rows = [
        {"image": {"bytes": png(n), "path": name}, "text": f"Photo {n}"}
        for n, name in enumerate(names)
    ]
    path = parquet(tmp_path / "set/a.parquet", [*rows, rows[0] | {"text": "Again"}, {"text": "No"}])
    ids = {example.id for example in load_references(path)}
    dataset = load(path, tmp_path / "cache")
    assert {example.id for example in dataset.examples} == ids > {"a.png"}
    assert len(ids) == len(names)
    assert reds(dataset) == {"Again": 0, **{f"Photo {n}": n for n in range(len(names))}}
    written = {
        file for file in tmp_path.rglob("*") if file.is_file() and "sketches" not in file.parts
    } - {path}
    assert written == {example.photo for example in dataset.examples}
    assert {file.parents[1] for file in written} == {tmp_path / "cache/photos"}
    assert dataset.skipped == [("a.parquet, row 10", "it names no photo")]


def test_a_photo_is_written_once_and_again_if_it_is_damaged(tmp_path):
    path = parquet(tmp_path / "a.parquet", [{"jpg": png(n), "txt": f"{n}"} for n in (1, 2)])
    whole, damaged = (example.photo for example in load(path, tmp_path / "cache").examples)
    before = whole.stat()
    damaged.write_bytes(bytes(damaged.stat().st_size))
    assert reds(load(path, tmp_path / "cache")) == {"1": 1, "2": 2}
    assert (whole.stat().st_ino, whole.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_of_nameless_twins_in_two_splits_the_training_copy_is_dropped(tmp_path):
    for split, reds in {"train": (1, 2), "validation": (1,)}.items():
        parquet(tmp_path / f"set/{split}.parquet", [{"image": png(n), "text": "A"} for n in reds])
    assert load(tmp_path / "set", tmp_path / "cache").split_sizes() == {"train": 1, "val": 1}


def test_photos_are_streamed(tmp_path):
    """The photos take 75 MB, so that first imports, which may take 8 MB, cannot decide the test."""

    def rows():
        return ({"image": bytes([n]) * 300_000, "text": "A"} for n in range(250))

    path = parquet(tmp_path / "a.parquet", list(rows()))
    for read in (lambda: load(path, tmp_path), lambda: store_records(rows(), tmp_path)):
        tracemalloc.start()
        read()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 25 * 10**6


def test_records_take_every_kind_of_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = [
        png(0),
        {"bytes": png(1), "path": "one.png"},
        {"bytes": None, "path": str(write_photo(tmp_path / "two.png", (2, 0, 0)))},
        write_photo(tmp_path / "three.png", (3, 0, 0)),
        write_photo(tmp_path / "four.png", (4, 0, 0)).name,
        Image.open(write_photo(tmp_path / "five.png", (5, 0, 0))),
        Image.new("RGB", (4, 3), (6, 0, 0)).convert("CMYK"),
        np.full((3, 4, 3), 7, np.uint8),
    ]
    records = [
        {"id": np.int64(n), "image": photo, "captions": np.array([f"Photo {n}"])}
        for n, photo in enumerate(photos)
    ]
    path = store_records(iter(records), tmp_path / "cache")
    assert store_records(records, tmp_path / "cache") == path
    assert store_records(records[1:], tmp_path / "cache") != path
    monkeypatch.chdir(tmp_path / "cache")
    assert reds(load(path, tmp_path / "cache")) == {f"Photo {n}": n for n in range(len(photos))}


def test_a_mapping_gives_the_splits_and_images_finds_bare_names(tmp_path):
    for n in range(2):
        write_photo(tmp_path / f"photos/{n}.png", (n, 0, 0))
    records = {
        name: [{"file": f"{n}.png", "en": "A dog", "de": "Ein Hund"}]
        for n, name in enumerate(["train", "validation"])
    }
    path = store_records(records, tmp_path / "cache")
    dataset = load(path, tmp_path / "cache", images=str(tmp_path / "photos"), caption_column="de")
    assert [(one.photo.name, one.split, one.captions) for one in dataset.examples] == [
        ("0.png", "train", ["Ein Hund"]),
        ("1.png", "val", ["Ein Hund"]),
    ]


def test_an_image_keeps_its_orientation(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (4, 2)).save(tmp_path / "a.jpg", exif=exif)
    path = store_records([{"image": Image.open(tmp_path / "a.jpg"), "text": "A"}], tmp_path)
    (example,) = load(path, tmp_path).examples
    assert ImageOps.exif_transpose(Image.open(example.photo)).size == (2, 4)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([], "no records"),
        ([("a.jpg", "A dog")], "Record 0 is .* not a dictionary"),
        ({"image": ["a.jpg"], "caption": ["A dog"]}, "Record 0 of 'image'"),
        ([{"image": np.zeros((3, 8, 9), np.uint8)}], r"record 0: it is an array \[3, 8, 9\]"),
        ({"val": [{"image": np.zeros((0, 9), np.uint8)}]}, "record 0 of 'val': it has no pixels"),
    ],
)
def test_what_is_no_record_is_refused_and_leaves_nothing(tmp_path, records, message):
    with pytest.raises(InputError, match=message):
        store_records(records, tmp_path)
    assert not list(tmp_path.glob("records/**/[!.]*.*"))
