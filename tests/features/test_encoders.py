"""The paper's kinds of feature, and ViTs. ResNet-101 has random weights here."""

import numpy as np
import pytest
from PIL import Image
from small_data import write_resnet

from tfscst import InputError
from tfscst.config.settings import EncoderSettings
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import OWN_SIZE, load_photo


def write_noise(path, height, width):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(path)
    return path


def pooled(maps, grid):
    def bins(cells):
        return [
            slice(it * cells // grid, int(np.ceil((it + 1) * cells / grid))) for it in range(grid)
        ]

    height, width, _ = maps.shape
    return [maps[rows, columns].max((0, 1)) for rows in bins(height) for columns in bins(width)]


def test_photos_at_their_own_sizes_are_pooled_to_one_grid(tmp_path):
    """One map is larger than the grid, one smaller, and one of each."""
    encoder = Encoder(EncoderSettings(preset="builtin:random", image_size=None, grid=14))
    sizes = (136, 200), (40, 56), (48, 168)
    photos = [write_noise(tmp_path / f"{it[0]}.png", *it) for it in sizes]
    for photo, (mean, regions) in zip(photos, encoder.encode_files(photos), strict=True):
        pixels = np.asarray(Image.open(photo), "f4") * 2 / 255 - 1
        maps = encoder._backbone.network(pixels[None]).numpy()[0]
        np.testing.assert_allclose(mean, maps.mean((0, 1)), rtol=2e-3, atol=1e-4)
        np.testing.assert_allclose(regions, pooled(maps, 14), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(("own", "used"), [((1, 1), (32, 32)), ((200, 4096), (50, 1024))])
def test_only_extreme_sizes_are_changed(tmp_path, own, used):
    assert load_photo(write_noise(tmp_path / "it.png", *own), OWN_SIZE).shape == (*used, 3)


@pytest.mark.slow
def test_fc_15k_has_15360_values_of_which_the_last_are_fc_2ks(tmp_path):
    preset = write_resnet(tmp_path / "resnet", blocks=[3, 4, 23, 3], widths=[64, 128, 256, 512])
    photo, means = write_noise(tmp_path / "it.png", 40, 70), {}
    for layers in ("last", "stacked"):
        settings = EncoderSettings(preset=str(preset), image_size=None, grid=1, layers=layers)
        ((means[layers], _),) = Encoder(settings).encode_files([photo])
    assert (len(means["last"]), len(means["stacked"])) == (2048, 15_360)
    assert means["last"].any()
    np.testing.assert_allclose(means["stacked"][-2048:], means["last"], rtol=2e-3)


def test_stacking_needs_a_resnet():
    with pytest.raises(InputError, match="needs a ResNet"):
        Encoder(EncoderSettings(preset="builtin:random", layers="stacked"))


@pytest.mark.slow
def test_dinov2s_regions_lie_where_their_patches_do(tmp_path):
    preset, pixels = "hf://facebook/dinov2-small", np.full((112, 112, 3), 255, np.uint8)
    pixels[:28, 56:] = np.random.default_rng(0).integers(0, 256, (28, 56, 3))
    Image.fromarray(pixels).save(tmp_path / "it.png")
    encoder = Encoder(EncoderSettings(preset=preset, image_size=112, grid=8))
    ((mean, regions),) = encoder.encode_files([tmp_path / "it.png"])
    assert regions.shape == (64, 384)
    unusual = np.argsort(-np.linalg.norm(regions - regions.mean(axis=0, dtype="f4"), axis=1))[:8]
    assert sorted(unusual) == [4, 5, 6, 7, 12, 13, 14, 15]
    backbone = encoder._backbone
    scaled = pixels[None] * backbone.scale + backbone.offset
    class_token = backbone.network({"images": scaled})[0, 0]
    np.testing.assert_allclose(mean, class_token, atol=0.01)
    with pytest.raises(InputError, match="a multiple of 14"):
        Encoder(EncoderSettings(preset=preset, image_size=None))
