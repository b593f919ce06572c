"""`encoder.augment`, against photos that Pillow has flipped and turned."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from small_data import TINY

from tfscst import CaptionEstimator, InputError, Vocabulary
from tfscst.config.loading import load_config
from tfscst.config.settings import EncoderSettings
from tfscst.data.examples import Dataset, Example
from tfscst.features.cache import list_stores
from tfscst.features.encoder import Encoder
from tfscst.training import trainer
from tfscst.training.corpus import Corpus

KEEPING_THE_AXES = ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM")
TURNS = (*KEEPING_THE_AXES, "ROTATE_90", "TRANSVERSE", "ROTATE_270", "TRANSPOSE")


@pytest.fixture
def dataset(tmp_path):
    examples = []
    for index, split in enumerate(("train", "train", "train", "val")):
        pixels = np.random.default_rng(index).integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(photo := tmp_path / f"{index}.png")
        examples.append(Example(index, photo, "", split, ["a field"]))
    return Dataset("", tmp_path, examples, [])


def corpus_of(dataset, **settings):
    encoder = Encoder(EncoderSettings(preset="builtin:random", image_size=32, grid=2, **settings))
    words = ["a", "field"]
    config = SimpleNamespace(cache_dir=dataset.source / "cache")
    model = SimpleNamespace(
        config=config, words=words, tokenizer=Vocabulary(words), encoder=encoder
    )
    return Corpus.load(dataset, model), encoder


@pytest.mark.parametrize(("settings", "views"), [({"views": 4}, 1), ({"augment": True}, 8)])
def test_each_epoch_takes_each_photos_next_view(dataset, settings, views):
    corpus, encoder = corpus_of(dataset, **settings)
    for image, example in enumerate(corpus.training.examples):
        photo = Image.open(example.photo)
        turned = [photo, *(photo.transpose(Image.Transpose[turn]) for turn in TURNS)]
        expected = [regions for _, regions in encoder.encode_files(turned)]
        for epoch in range(9):
            found = corpus.training_features(epoch).read([image], True)["regions"][0]
            np.testing.assert_allclose(found, expected[(image + epoch) % views], atol=1e-3)


def test_views_join_the_plain_features_in_the_cache_and_validation_has_none(dataset):
    for settings, cached in (({}, 4), ({"augment": True, "views": 2}, 7), ({"augment": True}, 25)):
        corpus_of(dataset, **settings)
        assert [store["photos"] for store in list_stores(dataset.source / "cache")] == [cached]


def test_features_fills_the_cache_and_fit_trains_on_the_views(colours, tmp_path, monkeypatch):
    settings = {"encoder.augment": True, "encoder.views": 2, "cache_dir": str(tmp_path / "cache")}
    estimator = CaptionEstimator("att2in", tmp_path / "run", overrides=TINY | settings)
    assert estimator.extract_features(colours) == {"train": 19, "val": 6}
    assert list_stores(tmp_path / "cache")[0]["photos"] == 2 * 19 + 6

    class Seen(Exception):
        pass

    def look(features, *_):
        raise Seen(len({entry.shard for entry in features._entries}))

    monkeypatch.setattr(trainer, "batches", look)
    with pytest.raises(Seen, match="2"):  # the views have a shard of their own
        estimator.fit(colours)


def test_ready_made_features_cannot_be_turned(colours, tmp_path):
    (tmp_path / "features").mkdir()
    for photo in colours.glob("images/*"):
        np.save(tmp_path / f"features/{photo.stem}.npy", np.ones((2, 3)))
    estimator = CaptionEstimator("small", tmp_path / "run", overrides={"encoder.augment": True})
    with pytest.raises(InputError, match=r"augment turns photos, but .* has only features"):
        estimator.fit(shutil.copy(colours / "dataset.json", tmp_path))
    with pytest.raises(InputError, match="augment needs photos"):
        load_config("small", {"data": {"path": "a", "features": "b"}, "encoder.augment": True})
