"""Encoders in int8, against the same networks in Keras, and the choice of a precision."""

import keras_hub
import numpy as np
import pytest
import tensorflow as tf
from tiny_siglip import write_siglip

from tfscst import InputError
from tfscst.config.settings import EncoderSettings
from tfscst.features import stored_encoder
from tfscst.features.backbones import load_backbone
from tfscst.features.encoder import Encoder
from tfscst.models.smolvlm.encoder import SMOLVLM_ADAPTERS
from tfscst.support.backend import compiled_code_folder

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3)).astype("f4")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFSCST_CACHE", str(tmp_path / "cache"))


def write_dinov2(folder, size=32, layers=2, **options):
    network = keras_hub.models.DINOV2Backbone(
        8,
        layers,
        size,
        2,
        48,
        image_shape=(32, 32, 3),
        position_embedding_shape=(48, 48),
        **options,
    )
    rng = np.random.default_rng(0)
    for weight in network.weights:  # biases, gains and tokens would otherwise be 0 or 1
        spread = weight.shape[0] ** -0.5 if "kernel" in weight.name else 0.3
        weight.assign(("gamma" in weight.name) + rng.normal(0, spread, weight.shape))
    network.save_to_preset(folder)
    keras_hub.layers.ImageConverter(scale=[0.001, 0.002, 0.003], offset=-0.2).save_to_preset(folder)
    return folder


def open_encoder(preset, grid=3, **settings):
    settings = EncoderSettings(preset=str(preset), image_size=32, grid=grid, **settings)
    return Encoder(settings, more_adapters=SMOLVLM_ADAPTERS)


@pytest.mark.parametrize("family", ["DINOv2", "DINOv2 with registers", "SigLIP", "SmolVLM"])
def test_features_are_near_those_of_keras_and_alike_in_any_batch(family, smolvlm, tmp_path):
    preset = smolvlm
    if family == "SigLIP":
        preset = write_siglip(tmp_path / "preset", smolvlm)
    elif family != "SmolVLM":
        preset = write_dinov2(tmp_path / "preset", num_register_tokens=2 * ("with" in family))
    encoder = open_encoder(preset, precision="int8")
    adapter, (scale, offset) = load_backbone(encoder.settings, SMOLVLM_ADAPTERS)
    together = encoder.encode_pixels(PIXELS)
    alone = encoder.encode_pixels(PIXELS[1:2])
    for found, wanted, single in zip(
        together, adapter.features(PIXELS * scale + offset), alone, strict=True
    ):
        assert found.dtype == tf.float16
        assert found.shape[-1] == encoder.size
        wanted = np.reshape(wanted, found.shape)
        assert np.linalg.norm(np.float32(found) - wanted) < 0.02 * np.linalg.norm(wanted)
        np.testing.assert_array_equal(single[0], found[1])


def test_auto_is_int8_for_a_wide_transformer_on_a_cpu(tmp_path, smolvlm, monkeypatch):
    wide = write_dinov2(tmp_path / "wide", size=256, layers=0)
    chosen = open_encoder(wide)
    assert chosen.precision == "int8"
    assert open_encoder(smolvlm).precision == open_encoder("builtin:random").precision == "float32"

    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [kind])
    on_gpu = open_encoder(wide)
    assert on_gpu.precision == "float32"
    assert on_gpu.weights_digest == chosen.weights_digest  # so a run moves between the two
    assert chosen.identity == on_gpu.identity | {"precision": "int8", "rounding": 1}


def test_int8_is_refused_for_other_networks(tmp_path):
    for preset in ("builtin:random", write_dinov2(tmp_path / "giant", use_swiglu_ffn=True)):
        with pytest.raises(InputError, match="int8 is for the encoders of"):
            open_encoder(preset, precision="int8")


def test_the_conversion_is_kept_and_replaced_if_damaged(smolvlm, monkeypatch):
    built = []
    monkeypatch.setattr(
        stored_encoder, "load_backbone", lambda *given: built.append(1) or load_backbone(*given)
    )

    def regions():
        return open_encoder(smolvlm, precision="int8").encode_pixels(PIXELS)[1]

    expected = regions()
    np.testing.assert_array_equal(regions(), expected)
    assert len(built) == 1
    (path,) = compiled_code_folder("encoders").rglob("*.onnx")
    path.write_bytes(path.read_bytes().replace(b"Add", b"Sub"))
    np.testing.assert_array_equal(regions(), expected)
    assert len(built) == 2

    path.parents[2].chmod(0o777)  # so nothing can be stored
    np.testing.assert_array_equal(regions(), expected)
