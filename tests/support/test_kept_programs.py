"""What is kept on disk to start sooner is reused, and never when it is stale or damaged."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import keras
import keras_hub
import numpy as np
import pytest

from tfscst import CaptionEstimator
from tfscst.config.encoder import EncoderSettings
from tfscst.features import encoder_graph
from tfscst.features.encoder import Encoder
from tfscst.support import compiled_programs as compiled
from tfscst.support.program_folder import program_folder, programs_root

PHOTO = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
# It does other work first if it has an argument, and then compiles a loop.
PROGRAM = """
import sys
from tfscst.support.backend import load_tensorflow
load_tensorflow()
import tensorflow as tf
def other(x): return tf.while_loop(lambda x: x < 5, lambda x: [x + 1], [x])
def doubled(x): return tf.while_loop(lambda x: x < 100, lambda x: [x * 2], [x])[0]
for _ in sys.argv[1:]: tf.function(other)(tf.constant(0))
print(int(tf.function(doubled, jit_compile=True)(tf.constant(3))))
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFSCST_CACHE", str(tmp_path / "a cache"))


@pytest.fixture
def built(monkeypatch):
    """The presets whose networks have been built."""
    presets, load = [], encoder_graph.load_backbone
    monkeypatch.setattr(
        encoder_graph, "load_backbone", lambda settings: presets.append(1) or load(settings)
    )
    return presets


def write_preset(folder, seed):
    keras.utils.set_random_seed(seed)
    keras_hub.models.VGGBackbone([1], [64], image_shape=(None, None, 3)).save_to_preset(folder)
    keras_hub.layers.ImageConverter(scale=1 / 255).save_to_preset(folder)
    return folder


def open_encoder(preset, **settings):
    return Encoder(EncoderSettings(preset=str(preset), **{"image_size": 32, "grid": 2} | settings))


def regions(encoder):
    ((_, found),) = encoder.encode_files([PHOTO])
    return found.astype("f4")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_an_encoder_is_built_again_only_when_it_is_stale_or_damaged(tmp_path, built, monkeypatch):
    preset = write_preset(tmp_path / "preset", seed=0)
    first = open_encoder(preset)
    expected = regions(first)
    np.testing.assert_array_equal(regions(open_encoder(preset)), expected)
    assert len(built) == 1

    for count, path in enumerate(sorted(program_folder("encoders").iterdir()), start=2):
        flip_a_bit(path)
        np.testing.assert_array_equal(regions(open_encoder(preset)), expected)
        assert len(built) == count

    monkeypatch.setattr(encoder_graph, "library_versions", lambda: ["newer"])
    assert open_encoder(preset).identity == first.identity
    assert len(built) == 4
    assert regions(open_encoder(preset, grid=3)).shape == (9, 64)

    changed = open_encoder(write_preset(preset, seed=1))
    assert changed.weights_digest != first.weights_digest
    assert np.abs(regions(changed) - expected).max() > 0.01


def test_bfloat16_features_are_close_and_cached_apart(tmp_path):
    preset = write_preset(tmp_path / "preset", seed=0)
    exact, rounded = open_encoder(preset), open_encoder(preset, precision="bfloat16")
    assert rounded.identity == exact.identity | {"precision": "bfloat16"}
    assert 0 < np.abs(regions(rounded) - regions(exact)).max() < 0.02 * regions(exact).max()


def test_bfloat16_is_left_out_of_exports_and_needs_one_size(trained):
    (member,) = CaptionEstimator.load(trained)._members(None, ())
    rounded = member.config.encoder.model_copy(update={"precision": "bfloat16"})
    changed = replace(member, config=member.config.model_copy(update={"encoder": rounded}))
    assert changed.for_export().config == member.config
    with pytest.raises(ValueError, match="set an image_size"):
        EncoderSettings(precision="bfloat16", image_size=None)


def test_a_folder_that_others_can_write_to_is_not_used(built):
    assert program_folder("encoders")
    programs_root().chmod(0o777)
    assert program_folder("encoders") is None
    assert regions(open_encoder("builtin:random")).any()
    assert len(built) == 1
    assert not list(programs_root().rglob("*.graph"))


def test_what_is_unused_for_a_month_is_deleted():
    old, recent = (program_folder("encoders") / name for name in ("old", "recent"))
    for path, days in ((old, 31), (recent, 29)):
        path.touch()
        os.utime(path, (time.time() - days * 86_400,) * 2)
    assert list(program_folder("encoders").iterdir()) == [recent]


def test_only_the_newest_intact_programs_are_offered_to_xla(tmp_path, monkeypatch):
    kept, written, offered = (tmp_path / name for name in ("kept", "written", "offered"))
    for folder in (kept, written, offered):
        folder.mkdir()
    for age, name in enumerate(("new", "damaged", "older", "oldest")):
        (path := written / f"{name}.pb").write_bytes(bytes(10))
        os.utime(path, (1000 - age,) * 2)
    compiled.keep_new_programs(written, kept)
    flip_a_bit(next(kept.glob("damaged*")))
    monkeypatch.setattr(compiled, "_MOST_BYTES", 30)
    compiled.link_intact_programs(kept, offered)
    assert sorted(path.name for path in offered.iterdir()) == ["new.pb", "older.pb"]
    assert len(list(kept.iterdir())) == 2


@pytest.mark.slow
def test_a_compiled_program_is_found_after_other_work(monkeypatch):
    monkeypatch.delenv("TF_XLA_FLAGS")
    seen = []
    for arguments in ([], ["other"]):
        command = [sys.executable, "-c", PROGRAM, *arguments]
        assert subprocess.run(command, capture_output=True, text=True).stdout == "192\n"
        seen.append({path: path.stat().st_ino for path in programs_root().glob("xla/*/[!.]*")})
    assert len(seen[0]) == 1
    assert seen[1] == seen[0]
