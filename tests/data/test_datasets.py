import json
from collections import Counter

import pytest
from small_data import write_json, write_photo

from tfscst import InputError, References, Vocabulary
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset, load_references, require_photos
from tfscst.data.photo_listing import list_photos
from tfscst.text.vocabulary import EOS, PAD

CAPTIONS = {
    "a.jpg": ("train", ["A dog, running.", "Un café « noir »"]),
    "b.jpg": ("train", ["[bold]A cat[/] \x1b[2J"]),
    "c.jpg": ("val", ["A bird", "Two birds", "Three birds"]),
}


def write_own_photo(path):
    """Writes a photo that is no copy of another of `CAPTIONS`."""
    write_photo(path, size=(20 + list(CAPTIONS).index(path.name), 16))


def flickr(root, encoding="utf-8", newline="\n"):
    lines = [
        f"{name}#{n}\t{caption}"
        for name, (_, all_) in CAPTIONS.items()
        for n, caption in enumerate(all_)
    ]
    (root / "Flickr8k.token.txt").write_text("\n".join(lines), encoding, newline=newline)
    (root / "Flickr_8k.trainImages.txt").write_text("a.jpg\nb.jpg\n", encoding, newline=newline)
    (root / "Flickr_8k.devImages.txt").write_text("c.jpg\n", encoding, newline=newline)
    for name in CAPTIONS:
        write_own_photo(root / "Flicker8k_Dataset" / name)


def coco(root):
    for split in ("train", "val"):
        names = [name for name in CAPTIONS if CAPTIONS[name][0] == split]
        images = [{"id": index, "file_name": name} for index, name in enumerate(names)]
        annotations = [
            {"image_id": str(index), "caption": caption}
            for index, name in enumerate(names)
            for caption in CAPTIONS[name][1]
        ]
        path = root / f"annotations/captions_{split}2017.json"
        write_json(path, {"images": images, "annotations": annotations})
        for name in names:
            write_own_photo(root / f"{split}2017" / name)
    write_json(root / "annotations/instances_val2017.json", {"images": [], "annotations": [{}]})


def karpathy(root):
    images = [
        {
            "filename": name,
            "filepath": "val2014",
            "split": "restval" if name == "b.jpg" else split,
            "sentences": [{"raw": caption, "tokens": []} for caption in captions],
        }
        for name, (split, captions) in CAPTIONS.items()
    ]
    write_json(root / "dataset_coco.json", {"images": images})
    for name in CAPTIONS:
        write_own_photo(root / "val2014" / name)


def load(path, **settings):
    return load_dataset(DataSettings(path=str(path), **settings))


def token_file(root, count):
    (root / "captions.txt").write_text("".join(f"{n}.jpg#0 photo {n}\n" for n in range(count)))
    return [write_photo(root / "Images" / f"{n}.jpg", size=(20 + n, 16)) for n in range(count)]


@pytest.mark.parametrize(
    "write",
    [
        flickr,
        lambda root: flickr(root, "utf-8-sig", "\r\n"),
        lambda root: flickr(root, "utf-16", "\r"),
        coco,
        karpathy,
    ],
)
def test_every_layout_lists_the_same_dataset(tmp_path, cli, write):
    write(tmp_path)
    status, output, _ = cli("data", tmp_path, "--list")
    listed = [json.loads(line) for line in output.splitlines()]
    assert status == 0
    assert "\x1b" not in output
    assert {
        entry["image"][-5:]: (entry["split"], entry["captions"]) for entry in listed
    } == CAPTIONS
    summary = json.loads(cli("data", tmp_path, "--json")[1])
    expected = {"images": 3, "captions": 6, "splits": {"train": 2, "val": 1}, "skipped": []}
    assert summary.items() >= expected.items()


def test_photos_elsewhere_need_images(tmp_path):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/set").mkdir()
    token_file(tmp_path / "text/set", 3)
    (tmp_path / "text/set/Images").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=r"2 of 2 train photos were not found.*--images"):
        require_photos(load(tmp_path / "text/set"), ["train"])
    assert len(load(tmp_path / "text/set", images=str(tmp_path / "elsewhere")).examples) == 3


def test_a_few_missing_photos_are_listed_and_more_than_5_percent_refused(tmp_path):
    photos = token_file(tmp_path, 40)
    whole = load(tmp_path)
    for photo in photos[:2]:
        photo.unlink()
    require_photos(dataset := load(tmp_path), ["all"])
    assert dataset.skipped[1] == ("captions.txt, line 2", "the photo 1.jpg was not found")
    assert dataset.digests() == whole.digests()
    photos[2].unlink()
    with pytest.raises(InputError, match="3 of 40"):
        require_photos(load(tmp_path), ["all"])


def test_a_small_split_cannot_go_missing_behind_a_large_one(tmp_path):
    for photo in token_file(tmp_path, 60)[:2]:
        photo.unlink()
    (tmp_path / "train.txt").write_text("\n".join(map(str, range(2, 60))))
    (tmp_path / "val.txt").write_text("0\n1\n")
    with pytest.raises(InputError, match="2 of 2 val photos"):
        require_photos(load(tmp_path), ["train", "val"])


def test_a_missing_photo_is_never_replaced_by_its_namesake(tmp_path):
    names = [f"{kind}/{n}.jpg" for kind in ("cats", "dogs") for n in range(5)]
    (tmp_path / "captions.txt").write_text("".join(f"{name}#0 {name}\n" for name in names))
    for name in names[:-1]:
        write_photo(tmp_path / name)
    found = {
        str(example.photo.relative_to(tmp_path)): example.captions
        for example in load(tmp_path).examples
    }
    assert found == {name: [name] for name in names[:-1]}


def test_a_linked_annotation_file_keeps_what_lies_beside_the_link(tmp_path):
    (root := tmp_path / "dataset").mkdir()
    flickr(root)
    (link := root / "Flickr8k.token.txt").symlink_to(link.rename(tmp_path / "blob"))
    assert [example.split for example in load(link).examples] == ["train", "train", "val"]


def test_a_splits_unreadable_file_is_not_passed_over(tmp_path):
    (tmp_path / "train.txt").write_text("a.jpg#0 a dog")
    (tmp_path / "val.txt").write_bytes("b.jpg#0 собака бежит".encode()[:-1])
    with pytest.raises(InputError, match=r"val\.txt, line 1: not UTF-8"):
        load(tmp_path)


def test_skipped_references_are_reported(tmp_path, messages):
    (tmp_path / "references.txt").write_text("a.jpg#0 a dog\na.jpg#1 ...\na.jpg#2 🐕\noops")
    assert load_references(tmp_path)[0].captions == ["a dog", "🐕"]
    assert "Skipped 2" in messages[0]
    assert "line 2: the caption has no words" in messages[0]


def test_a_folders_other_files_are_named_and_its_clutter_is_not(tmp_path, messages):
    for name in ("a.jfif", "b.PNG", "notes.pdf", "._a.jpg", "Thumbs.db"):
        (tmp_path / name).touch()
    assert list(list_photos([tmp_path]).values()) == ["a.jfif", "b.PNG"]
    assert messages[0].endswith(f": {tmp_path}/notes.pdf.")


def test_without_splits_validation_is_held_out_whatever_the_order_of_rows(tmp_path):
    token_file(tmp_path, 40)
    first = load(tmp_path)
    lines = (tmp_path / "captions.txt").read_text().splitlines()
    (tmp_path / "captions.txt").write_text("\n".join(reversed(lines)))
    assert first.split_sizes() == {"train": 36, "val": 4}
    assert "held out" in first.notes[0]
    assert load(tmp_path).digests() == first.digests()
    assert load(tmp_path, limit=3).split_sizes() == {"train": 3, "val": 3}


def test_the_limit_samples_by_hash_or_takes_the_first_names(tmp_path):
    names = [f"{kind}{n}.png" for kind in "abcd" for n in range(10)]
    for index, name in enumerate(names):
        write_photo(tmp_path / name, (index, 0, 0))

    def kept(names, **settings):
        rows = ["image,caption,split", "v.png,A,val", *(f"{name},A,train" for name in names)]
        (tmp_path / "a.csv").write_text("\n".join(rows))
        return [example.photo.name for example in load(tmp_path, **settings).split("train")]

    sample = kept(names, limit=12)
    assert (len(sample), {name[0] for name in sample}) == (12, set("abcd"))
    assert kept(names[::-1], limit=12) == sample == sorted(sample)
    assert set(kept(names, limit=5)) < set(sample)
    assert kept(names[::-1], limit=12, limit_by="name") == names[:12]


def test_the_caption_limit_spares_validation_and_ignores_the_order_of_rows(tmp_path):
    rows = [f"{photo}.jpg#{n}\t{photo} {n}" for photo in range(30) for n in range(5)]
    for photo in range(30):
        write_photo(tmp_path / f"{photo}.jpg", (8 * photo, 0, 0))
    kept = []
    for lines in (rows, rows[::-1]):
        (tmp_path / "captions.txt").write_text("\n".join(lines))
        dataset = load(tmp_path, caption_limit=1)
        assert {len(example.captions) for example in dataset.split("val")} == {5}
        kept.append([caption for example in dataset.split("train") for caption in example.captions])
    assert kept[0] == kept[1]
    assert len(kept[0]) == 27
    assert {caption[-1] for caption in kept[0]} == set("01234")


IMAGE = {"filename": "a.jpg", "split": "train", "sentences": [{"raw": "a dog"}]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [{"id": 1,', r"line 1, column \d+: not valid JSON"),
        ({"cats": 1}, "no captions in a known layout"),
        ({"images": [IMAGE, {**IMAGE, "split": "val"}]}, r"in two splits: a\.jpg"),
        ({"images": [IMAGE, {"sentences": []}]}, r"images\[1\]: 'filename' is missing"),
        ({"images": [{**IMAGE, "sentences": [{"raw": 3}]}]}, "'raw' is 3, but must be str"),
        ({"images": [{**IMAGE, "sentences": [{"raw": "a " * 3000}]}]}, "the limit is 5,000"),
        ({"images": [{"id": 1}, {"id": "1"}], "annotations": []}, "the id 1 is repeated"),
        ({"images": [{"id": 1}], "annotations": []}, "holds no captions"),
    ],
)
def test_bad_annotations_are_refused_with_their_place(tmp_path, content, message):
    write_photo(tmp_path / "a.jpg")
    path = tmp_path / "captions.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=message):
        load(path)


def test_flickr8k(real_data):
    dataset = load(real_data / "flickr8k")
    assert dataset.split_sizes() == {"train": 6000, "val": 1000}
    assert Counter(why.split(" ", 1)[1] for _, why in dataset.skipped) == {
        "is in no split": 91,
        "photo 2258277193_586949ec62.jpg.1 was not found": 1,
    }


def test_rare_words_are_dropped_unless_too_little_would_be_left(messages):
    assert Vocabulary.from_counts(Counter(a=50, dog=5, yak=4)).words == ("a", "dog")
    assert not messages
    assert Vocabulary.from_counts(Counter(a=5, dog=2, cat=2, yak=1)).words == ("a", "cat", "dog")
    assert "lowered to 2" in messages[0]


def test_references_are_whole_and_shuffled_only_among_themselves():
    references = References([["a b a", "b"], ["a yak"]], Vocabulary(["a", "b"]))
    expected = [[[4, 5, 4, EOS], [5, EOS, PAD, PAD]], [[4, 6, EOS, PAD], [PAD] * 4]]
    assert references.padded([0, 1]).tolist() == expected
    shuffled = [references.padded([0, 1], (0, epoch)).tolist() for epoch in range(8)]
    assert all(
        sorted(reading[0]) == expected[0] and reading[1] == expected[1] for reading in shuffled
    )
    assert len({str(reading) for reading in shuffled}) == 2


def test_a_token_file_that_a_spreadsheet_saved(tmp_path):
    lines = [
        'a.jpg#0\t"A ""stop"" sign"\tok',
        "a.jpg#1\t7\tA red sign",
        'a.jpg#2\t" Stop " , it says "',
    ]
    (path := tmp_path / "tokens.txt").write_text("\n".join(lines))
    (example,) = load_references(path)
    assert example.captions == ['A "stop" sign', "A red sign", '" Stop " , it says "']
    (released,) = load_references(path, DataSettings(token_cells=False))
    assert released.captions == [line.partition("\t")[2] for line in lines]
