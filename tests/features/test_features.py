import json
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from small_data import write_photo

from tfscst import InputError
from tfscst.config.settings import EncoderSettings
from tfscst.data.examples import Example
from tfscst.data.pixels.photo import Unreadable
from tfscst.features.adapters import adaptive_max_pool, adaptive_mean_pool
from tfscst.features.batches import Replicas, batches
from tfscst.features.cache import list_stores, prune
from tfscst.features.encoder import Encoder
from tfscst.features.extraction import cached_features
from tfscst.features.preprocessing import load_photo
from tfscst.support.backend import load_tensorflow


class CountingEncoder(Encoder):
    def __init__(self, grid=2):
        super().__init__(EncoderSettings(preset="builtin:random", image_size=32, grid=grid))
        self.encoded = []

    def encode_examples(self, examples):
        self.encoded += [example.photo for example in examples]
        return super().encode_examples(examples)


@pytest.fixture
def examples(tmp_path):
    photos = [write_photo(tmp_path / f"photos/{n}.png", (40 * n, 0, 9)) for n in range(5)]
    return [Example(photo.name, photo, "") for photo in photos]


def quadrants():
    colours = np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [250, 250, 0]]], np.uint8)
    return Image.fromarray(colours).resize((64, 32), Image.Resampling.NEAREST)


def corners(pixels):
    return np.asarray(pixels, float)[[2, 2, -3, -3], [2, -3, 2, -3]]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_as_pillow_turns_them_and_never_cropped(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"photo.{suffix}", Image.Exif()
    exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
    quadrants().save(path, exif=exif, quality=95)
    expected = corners(ImageOps.exif_transpose(Image.open(path)))
    np.testing.assert_allclose(corners(load_photo(path, 32)), expected, atol=4)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("CMYK", "jpg"), ("P", "png"), ("P", "bmp"), ("P", "gif"), ("RGB", "tiff")],
)
def test_other_kinds_of_photo_look_as_in_a_viewer(tmp_path, mode, suffix):
    quadrants().convert(mode, dither=Image.Dither.NONE).save(path := tmp_path / f"photo.{suffix}")
    expected = corners(Image.open(path).convert("RGB"))
    np.testing.assert_allclose(corners(load_photo(path, 32)), expected, atol=4)


def test_transparency_is_on_white(tmp_path):
    Image.new("RGBA", (1, 1), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    np.testing.assert_allclose(load_photo(tmp_path / "clear.png", 32), 255, atol=1e-3)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("share", [0, 0.1, 0.7])
def test_a_truncated_photo_is_unreadable(tmp_path, suffix, share):
    Image.effect_noise((64, 64), 50).convert("RGB").save(path := tmp_path / f"photo.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(Unreadable):
        load_photo(path, 32)


@pytest.mark.parametrize(("height", "width", "grid"), [(8, 8, 4), (7, 10, 4), (2, 3, 5)])
@pytest.mark.parametrize(
    ("pool", "of_bin"), [(adaptive_max_pool, np.max), (adaptive_mean_pool, np.mean)]
)
def test_adaptive_pooling(pool, of_bin, height, width, grid):
    maps = np.random.default_rng(0).normal(size=(2, height, width, 3)).astype("f4")
    pooled = pool(tf.constant(maps), grid).numpy()
    for row, column in np.ndindex(grid, grid):
        rows, columns = (
            slice(int(np.floor(index * size / grid)), int(np.ceil((index + 1) * size / grid)))
            for index, size in ((row, height), (column, width))
        )
        expected = of_bin(maps[:, rows, columns], axis=(1, 2))
        np.testing.assert_allclose(pooled[:, row, column], expected, atol=1e-6)


def test_the_cache_returns_what_the_encoder_gave(examples, tmp_path):
    encoder = CountingEncoder()
    _, features = cached_features(examples, encoder, tmp_path, "train")
    means, regions = zip(
        *encoder.encode_files([example.photo for example in examples]), strict=True
    )
    first, last = batches(features, [4, 0, 2, 1], 3, True, replicas=Replicas(micro_batches=2))
    assert first["mean"].dtype == tf.float16
    assert first["example_id"].numpy()[:3].tolist() == [4, 0, 2]
    assert [batch["weight"].numpy().tolist() for batch in (first, last)] == [
        [1, 1, 1, 0],
        [1, 0, 0, 0],
    ]
    np.testing.assert_array_equal(first["mean"][:3], [means[index] for index in (4, 0, 2)])
    np.testing.assert_array_equal(last["regions"][0], regions[1])


def test_a_worker_reads_only_its_replicas_rows(examples, tmp_path, monkeypatch):
    _, features = cached_features(examples, CountingEncoder(), tmp_path, "train")
    read, original = set(), features.read
    monkeypatch.setattr(features, "read", lambda *args: read.update(args[0]) or original(*args))
    own = list(batches(features, [4, 0, 2, 1, 3], 4, False, replicas=Replicas(4, own=[2, 3])))
    assert [(int(*batch["example_id"]), *batch["weight"]) for batch in own] == [
        (2, 1),
        (1, 1),
        (3, 0),
        (3, 0),
    ]
    assert read == {1, 2, 3}


def test_batches_start_no_tuner_thread(examples, tmp_path):
    """It stalled the ends of epochs, by up to a minute each."""
    _, features = cached_features(examples, CountingEncoder(), tmp_path, "train")
    assert batches(features, [0], 1, with_regions=False).options().autotune.enabled is False


def test_only_new_bytes_another_encoder_or_damage_are_encoded_again(examples, tmp_path):
    def encoded(encoder):
        cached_features(examples, encoder, tmp_path, "train")
        return [photo.name for photo in encoder.encoded]

    assert len(encoded(CountingEncoder())) == 5
    examples[0].photo = examples[0].photo.rename(tmp_path / "moved.png")
    assert encoded(CountingEncoder()) == []
    (shard,) = tmp_path.glob("features/*/shards/*.f16")
    write_photo(examples[1].photo, (1, 2, 3))
    assert encoded(CountingEncoder()) == ["1.png"]
    shard.write_bytes(shard.read_bytes()[:-1])
    assert encoded(CountingEncoder()) == ["moved.png", "2.png", "3.png", "4.png"]
    assert len(encoded(CountingEncoder(grid=3))) == 5


def test_one_broken_photo_is_skipped_and_many_are_refused(examples, tmp_path, messages):
    examples[1].photo.write_bytes(b"")
    usable, features = cached_features(examples, CountingEncoder(), tmp_path, "train")
    assert len(usable) == len(features) == 4
    assert "1.png: it is empty" in messages[-1]
    examples[2].photo.write_text("<html>")
    with pytest.raises(InputError, match="2 of the 5 train photos cannot be read"):
        cached_features(examples, CountingEncoder(), tmp_path, "train")


def test_pruning_spares_features_that_are_in_use(examples, tmp_path, cli):
    _, features = cached_features(examples, CountingEncoder(), tmp_path, "train")
    (store,) = json.loads(cli("cache", "--cache-dir", tmp_path, "--json")[1])
    assert (store["photos"], store["grid"]) == (5, 2)
    prune(tmp_path, [store["id"]], None)
    assert features.read([0], with_regions=False)["mean"].any()
    del features
    prune(tmp_path, [], unused_days=1)
    assert list_stores(tmp_path)
    assert cli("cache", "--cache-dir", tmp_path, "--remove", "../photos")[0] == 2
    assert cli("cache", "--cache-dir", tmp_path, "--remove", store["id"])[0] == 0
    assert not list_stores(tmp_path)


@pytest.mark.parametrize(("folder", "message"), [("absent", "not a folder"), ("", "cannot load")])
def test_a_bad_local_encoder_is_refused(tmp_path, folder, message):
    with pytest.raises(InputError, match=message):
        Encoder(EncoderSettings(preset=str(tmp_path / folder)))


def test_onednn_is_not_forced_on_cpus_where_a_single_photo_would_crawl(monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    load_tensorflow()
    assert "TF_ENABLE_ONEDNN_OPTS" not in os.environ


@pytest.mark.slow
def test_a_pretrained_encoder_by_name_and_from_a_folder(tmp_path):
    from huggingface_hub import try_to_load_from_cache

    by_name = Encoder(EncoderSettings(preset="hf://timm/resnet18.a1_in1k", grid=7))
    config = try_to_load_from_cache("timm/resnet18.a1_in1k", "config.json")
    shutil.copytree(config.removesuffix("config.json"), tmp_path / "model")
    local = Encoder(EncoderSettings(preset=str(tmp_path / "model"), grid=7))
    assert local.identity == by_name.identity

    quadrants().save(tmp_path / "photo.png")
    ((mean, regions),) = local.encode_files([tmp_path / "photo.png"])
    assert regions.shape == (49, 512)
    assert mean.max() > 0.1
    np.testing.assert_allclose(mean, regions.astype("f4").mean(axis=0), atol=0.01)
