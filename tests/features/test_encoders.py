"""Each family's adapter, and the paper's kinds of feature.

Presets are tiny and have random weights, except where a test names one on Hugging Face.
"""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from small_data import write_resnet

from tfscst import InputError
from tfscst.config.settings import EncoderSettings
from tfscst.features.adapters import ADAPTERS
from tfscst.features.backbones import load_backbone
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import OWN_SIZE, load_photo

SQUARE = (32, 32, 3)
SCALE, OFFSET = np.array([1, 2, 3]) / 255, -0.5
# A transformer's patches are 8 pixels a side. With no layers, each token depends on one alone.
PATCHES_ONLY = {"patch_size": 8, "num_layers": 0, "hidden_dim": 16, "num_heads": 2}
DINO = PATCHES_ONLY | {"intermediate_dim": 16, "image_shape": SQUARE}
ONE_LAYER = {"num_layers": 1}


def resnet(models, blocks=(1, 1, 1)):
    widths, strides = [64, 8, 8][: len(blocks)], [1, 2, 2][: len(blocks)]
    return models.ResNetBackbone([64], [3], widths, [*blocks], strides, "basic_block")


def mit(models):
    return models.MiTBackbone([1, 1], 2, [1, 2], [2, 1], 0.1, [7, 3], [4, 2], SQUARE, [4, 8])


def dinov2(models, **options):
    return models.DINOV2Backbone(**DINO | options, position_embedding_shape=(32, 32))


def mobilenet_v5(models):
    unused = [[0], [0]]
    return models.MobileNetV5Backbone(
        *([["er"], ["uir"]], [1, 1], [[8], [16]], [[2], [2]], [["relu"]] * 2, [[2.0]] * 2, unused),
        *([[0], [3]], [[0], [3]], unused, [[3], [0]], [[1], [0]], *[unused] * 5),
        num_features=16,
        msfa_output_resolution=4,
    )


# By family, what builds a tiny network from `keras_hub.models`.
FEATURE_MAPS = {
    "CSPNet": lambda models: models.CSPNetBackbone(
        *(8, 3, 2, [1, 1], [1, 2], [8, 16], "dark_block"),
        stage_type="csp",
        expand_ratio=[2.0, 2.0],
        block_ratio=[1.0, 1.0],
        bottle_ratio=[1.0, 1.0],
    ),
    "DeepLabV3": lambda models: models.DeepLabV3Backbone(resnet(models), "P3", 2, [1, 2], "P2"),
    "DenseNet": lambda models: models.DenseNetBackbone([1, 1], growth_rate=4),
    "DepthAnything": lambda models: models.DepthAnythingBackbone(
        dinov2(models, **ONE_LAYER), [2, 1], [8, 8], 8, 8, -1, ["stem", "stage1"]
    ),
    "EfficientNet": lambda models: models.EfficientNetBackbone(
        stackwise_width_coefficients=[1],
        stackwise_depth_coefficients=[1],
        stackwise_kernel_sizes=[3],
        stackwise_num_repeats=[1],
        stackwise_input_filters=[8],
        stackwise_output_filters=[8],
        stackwise_expansion_ratios=[1],
        stackwise_squeeze_and_excite_ratios=[0.25],
        stackwise_strides=[2],
        stackwise_block_types=["v1"],
    ),
    "HGNetV2": lambda models: models.HGNetV2Backbone(
        [1], 8, [16], [3, 8, 8], "relu", False, [[8, 8, 16, 1, 1, 3]], [False], [False]
    ),
    "MiT": mit,
    "MobileNet": lambda models: models.MobileNetBackbone(
        *([[8]] * 4, [1] * 4, [[8]] * 4, [[3]] * 4, [[1]] * 4, [[None]] * 4, [["relu"]] * 4),
        *([[1]] * 4, 16, 8, 2, False, 16),
    ),
    "MobileNetV5": mobilenet_v5,
    "ResNet": resnet,
    "RetinaNet": lambda models: models.RetinaNetBackbone(resnet(models), 3, 4, False),
    "SegFormer": lambda models: models.SegFormerBackbone(mit(models), 8),
    "VGG": lambda models: models.VGGBackbone([1, 1], [8, 8], image_shape=SQUARE),
    "Xception": lambda models: models.XceptionBackbone(
        [[8, 8], [16, 16], [16, 16]], [False, True, False]
    ),
}
DEEPEST_LEVELS = {"HGNetV2": "stage1", "RetinaNet": "P4"}
NEED_A_FIXED_SIZE = {"DeepLabV3", "DepthAnything", "MiT", "MobileNetV5", "RetinaNet", "SegFormer"}
ONE_FOR_EACH_ADAPTER = {"DepthAnything", "HGNetV2", "MobileNetV5", "RetinaNet", "VGG"}
TOKENS = {
    "DeiT": lambda models, **options: models.DeiTBackbone(
        SQUARE, **PATCHES_ONLY | options, intermediate_dim=16
    ),
    "DINOV2": lambda models, **options: dinov2(models, num_register_tokens=4, **options),
    "DINOV3": lambda models, **options: models.DINOV3Backbone(**DINO | options),
    "SwinTransformer": lambda models, num_layers=0: models.SwinTransformerBackbone(
        SQUARE, 8, depths=(2 * num_layers, num_layers), num_heads=(1, 2), window_size=2
    ),
    "ViT": lambda models, **options: models.ViTBackbone(
        SQUARE, **PATCHES_ONLY | options, mlp_dim=16
    ),
}


def write_preset(folder, build, **options):
    """Saves the network that `build` makes as a preset, and returns the network."""
    import keras_hub

    keras.utils.set_random_seed(0)
    network = build(keras_hub.models, **options)
    network.save_to_preset(folder)
    keras_hub.layers.ImageConverter(scale=SCALE.tolist(), offset=OFFSET).save_to_preset(folder)
    return network


def open_encoder(preset, **settings):
    return Encoder(EncoderSettings(preset=str(preset), **{"image_size": 32, "grid": 3} | settings))


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def write_noise(path, height, width):
    Image.fromarray(noise(height, width)).save(path)
    return path


def encode(encoder, pixels):
    mean, regions = encoder.encode_pixels(pixels[None].astype("f4"))
    return mean.numpy()[0].astype("f4"), regions.numpy()[0].astype("f4")


def scaled(pixels):
    return (pixels[None] * SCALE + OFFSET).astype("f4")


def pooled(feature_map, grid, of_bin=np.max):
    def bins(cells):
        return [
            slice(index * cells // grid, int(np.ceil((index + 1) * cells / grid)))
            for index in range(grid)
        ]

    height, width, _ = feature_map.shape
    return [
        of_bin(feature_map[rows, columns], axis=(0, 1))
        for rows in bins(height)
        for columns in bins(width)
    ]


def assert_close(found, expected):
    """Allows for the rounding to float16."""
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-3 * np.abs(expected).max())


def test_every_family_has_a_tiny_network_here_and_is_in_the_manual():
    assert ADAPTERS.keys() == FEATURE_MAPS.keys() | TOKENS.keys()
    manual = (Path(__file__).parents[2] / "docs/photos.md").read_text("utf-8").lower()
    assert [family for family in ADAPTERS if family.lower() not in manual] == []


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(family, marks=() if family in ONE_FOR_EACH_ADAPTER else pytest.mark.soak)
        for family in FEATURE_MAPS
    ],
)
def test_a_feature_map_is_averaged_and_max_pooled(tmp_path, family):
    network = write_preset(tmp_path, FEATURE_MAPS[family])
    pixels = noise(32, 32)
    output = network(scaled(pixels), training=False)
    feature_map = np.asarray(output[DEEPEST_LEVELS[family]] if family in DEEPEST_LEVELS else output)
    if family in NEED_A_FIXED_SIZE:
        with pytest.raises(InputError, match=r"image_size: .* needs (32|a number|a multiple)"):
            open_encoder(tmp_path, image_size=None)
    encoder = open_encoder(tmp_path, image_size=32 if family in NEED_A_FIXED_SIZE else None)
    mean, regions = encode(encoder, pixels)
    assert_close(mean, feature_map[0].mean((0, 1)))
    assert_close(regions, pooled(feature_map[0], 3))


def test_a_convolutional_network_built_for_one_size_refuses_another(tmp_path):
    write_preset(tmp_path, FEATURE_MAPS["VGG"])
    with pytest.raises(InputError, match=r"image_size: .* needs 32\."):
        open_encoder(tmp_path, image_size=48)


@pytest.mark.parametrize("family", TOKENS)
def test_regions_lie_where_their_patches_do(tmp_path, family):
    """DINO is given another size than it was saved with."""
    write_preset(tmp_path, TOKENS[family])
    grid = 6 if family.startswith("DINO") else 4
    encoder = open_encoder(tmp_path, image_size=8 * grid, grid=grid)
    blank = np.zeros((8 * grid, 8 * grid, 3), np.uint8)
    marked = blank.copy()
    marked[8:16, 16:24] = noise(8, 8)  # row 1, column 2
    (_, before), (_, after) = encode(encoder, blank), encode(encoder, marked)
    assert np.flatnonzero(np.abs(after - before).max(axis=1)).tolist() == [grid + 2]


@pytest.mark.parametrize(
    ("family", "options", "leading_tokens"),
    [
        ("DINOV3", {}, 5),
        ("SwinTransformer", {}, 0),
        ("ViT", {"use_class_token": False}, 0),
        pytest.param("ViT", {}, 1, marks=pytest.mark.soak),
        pytest.param("DeiT", {}, 2, marks=pytest.mark.soak),
        pytest.param("DINOV2", {}, 5, marks=pytest.mark.soak),
    ],
)
def test_patches_are_averaged_and_a_class_token_is_the_mean(
    tmp_path, family, options, leading_tokens
):
    network = write_preset(tmp_path, TOKENS[family], **ONE_LAYER, **options)
    pixels = noise(32, 32)
    inputs = scaled(pixels)
    if isinstance(network.input, dict):
        inputs = dict.fromkeys(network.input, inputs)
    tokens = np.asarray(network(inputs, training=False))[0]
    mean, regions = encode(open_encoder(tmp_path), pixels)
    assert_close(mean, tokens[0] if leading_tokens else tokens.mean(axis=0))
    assert_close(regions, pooled(tokens[leading_tokens:].reshape(4, 4, -1), 3, np.mean))


@pytest.mark.parametrize(
    ("family", "image_size", "needed"),
    [("ViT", 48, "32"), ("SwinTransformer", None, "32"), ("DINOV3", 36, "a multiple of 8")],
)
def test_a_transformer_says_which_size_it_needs(tmp_path, family, image_size, needed):
    write_preset(tmp_path, TOKENS[family])
    with pytest.raises(InputError, match=f"image_size: .* needs {needed}"):
        open_encoder(tmp_path, image_size=image_size)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"registered_name": "keras_hub>CLIPBackbone"}, "of the CLIP family"),
        ({"model_type": "bert"}, "of the Bert family"),
        ({"model_type": "convnext"}, "model type `'convnext'`"),
        ({"architecture": "regnety_002"}, "architecture `'regnety_002'`"),
    ],
)
def test_another_family_is_refused_by_name_from_its_config_alone(tmp_path, config, named):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=f"{named}.*supported families are .*DINOV2.*ResNet"):
        open_encoder(tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for Hugging Face. Returns a repository's folder, and its folder in the cache."""
    repository, cache = tmp_path / "repository", tmp_path / "hub/models--some--model"
    snapshot = cache / "snapshots" / ("0" * 40)
    for folder in (repository, snapshot, cache / "refs"):
        folder.mkdir(parents=True)
    (cache / "refs/main").write_text(snapshot.name)

    def snapshot_download(name, revision, allow_patterns):
        assert repository.exists(), "there is no network"
        for pattern in allow_patterns:
            for path in repository.glob(pattern):
                shutil.copy(path, snapshot)
        return str(snapshot)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    return repository, snapshot


def test_a_network_that_calls_functions_can_be_opened_again_and_saved(tmp_path):
    """Keras compiles a grouped convolution as a function of its own."""
    write_preset(tmp_path / "preset", FEATURE_MAPS["MobileNetV5"])
    pixels = noise(32, 32)
    expected, again = (
        encode(open_encoder(tmp_path / "preset"), pixels),
        open_encoder(tmp_path / "preset"),
    )
    function = tf.function(again.network).get_concrete_function(tf.TensorSpec([1, 32, 32, 3]))
    root = tf.Module()
    root.weights, root.encode = list(function.variables), function
    tf.saved_model.save(root, str(tmp_path / "saved"))
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    _, regions = loaded.encode(tf.constant(pixels[None], tf.float32))
    np.testing.assert_array_equal(regions[0], expected[1])


def test_another_familys_weights_are_not_downloaded(hub):
    repository, snapshot = hub
    (repository / "config.json").write_text('{"model_type": "llama"}')
    (repository / "model.safetensors").touch()
    with pytest.raises(InputError, match="of the Llama3 family"):
        open_encoder("hf://some/model")
    assert [path.name for path in snapshot.iterdir()] == ["config.json"]


def test_a_partly_cached_preset_is_completed_and_then_needs_no_network(hub):
    repository, snapshot = hub
    write_preset(repository, FEATURE_MAPS["VGG"])
    for name in ("config.json", "model.weights.h5"):
        shutil.copy(repository / name, snapshot)
    identity = open_encoder("hf://some/model").identity
    shutil.rmtree(repository)
    assert open_encoder("hf://some/model").identity == identity


def test_damaged_weights_are_not_blamed_on_the_family(tmp_path):
    write_preset(tmp_path, FEATURE_MAPS["VGG"])
    (tmp_path / "model.weights.h5").write_bytes(b"half")
    with pytest.raises(InputError, match="missing or damaged"):
        open_encoder(tmp_path)


def test_photos_at_their_own_sizes_are_pooled_to_one_grid(tmp_path):
    """One map is larger than the grid, one smaller, and one of each."""
    encoder = Encoder(EncoderSettings(preset="builtin:random", image_size=None, grid=14))
    sizes = (136, 200), (40, 56), (48, 168)
    photos = [write_noise(tmp_path / f"{height}.png", height, width) for height, width in sizes]
    for photo, (mean, regions) in zip(photos, encoder.encode_files(photos), strict=True):
        pixels = np.asarray(Image.open(photo), "f4") * 2 / 255 - 1
        maps = load_backbone(encoder.settings)[0].network(pixels[None]).numpy()[0]
        np.testing.assert_allclose(mean, maps.mean((0, 1)), rtol=2e-3, atol=1e-4)
        np.testing.assert_allclose(regions, pooled(maps, 14), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(("own", "used"), [((1, 1), (32, 32)), ((200, 4096), (50, 1024))])
def test_only_extreme_sizes_are_changed(tmp_path, own, used):
    assert load_photo(write_noise(tmp_path / "photo.png", *own), OWN_SIZE).shape == (*used, 3)


@pytest.mark.soak
def test_fc_15k_has_15360_values_of_which_the_last_are_fc_2ks(tmp_path):
    preset = write_resnet(tmp_path / "resnet", blocks=[3, 4, 23, 3], widths=[64, 128, 256, 512])
    photo, means = write_noise(tmp_path / "photo.png", 40, 70), {}
    for layers in ("last", "stacked"):
        settings = EncoderSettings(preset=str(preset), image_size=None, grid=1, layers=layers)
        ((means[layers], _),) = Encoder(settings).encode_files([photo])
    assert (len(means["last"]), len(means["stacked"])) == (2048, 15_360)
    assert means["last"].any()
    np.testing.assert_allclose(means["stacked"][-2048:], means["last"], rtol=2e-3)


def test_stacking_needs_a_resnet_with_four_stacks(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "mobilenetv3_small_050"}')
    for preset in ("builtin:random", tmp_path):
        with pytest.raises(InputError, match="needs a ResNet, which"):
            open_encoder(preset, layers="stacked")
    write_preset(tmp_path, resnet, blocks=[1])
    with pytest.raises(InputError, match="ends at conv2"):
        open_encoder(tmp_path, layers="stacked")


@pytest.mark.slow
def test_dinov2s_regions_lie_where_their_patches_do(tmp_path):
    preset, pixels = "hf://facebook/dinov2-small", np.full((112, 112, 3), 255, np.uint8)
    pixels[:28, 56:] = np.random.default_rng(0).integers(0, 256, (28, 56, 3))
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    # On so flat a photo, one level of noise moves the class token by half, and int8 by a third.
    encoder = Encoder(EncoderSettings(preset=preset, image_size=112, grid=8, precision="float32"))
    ((mean, regions),) = encoder.encode_files([tmp_path / "photo.png"])
    assert regions.shape == (64, 384)
    unusual = np.argsort(-np.linalg.norm(regions - regions.mean(axis=0, dtype="f4"), axis=1))[:8]
    assert sorted(unusual) == [4, 5, 6, 7, 12, 13, 14, 15]
    adapter, (scale, offset) = load_backbone(encoder.settings)
    class_token = adapter.network({"images": pixels[None] * scale + offset})[0, 0]
    np.testing.assert_allclose(mean, class_token, atol=0.01)
    with pytest.raises(InputError, match="a multiple of 14"):
        Encoder(EncoderSettings(preset=preset, image_size=None))


@pytest.mark.slow
def test_dinov2_is_in_int8_by_default_and_near_float32_on_a_real_photo(real_data):
    photos = [min(real_data.glob("full-size/*.jpg"))]
    fast, exact = (Encoder(EncoderSettings(**given)) for given in ({}, {"precision": "float32"}))
    assert fast.precision == "int8"
    for found, wanted in zip(*fast.encode_files(photos), *exact.encode_files(photos), strict=True):
        assert np.linalg.norm(np.float32(found - wanted)) < 0.1 * np.linalg.norm(np.float32(wanted))
