"""Against TensorFlow Addons, and on TensorFlow 2.15. `make conformance` builds that environment."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import photo_kinds
import pytest
import tensorflow as tf

from tfscst import CaptionEstimator, Decoder, Step, beam_search
from tfscst.features.adapters import adaptive_max_pool
from tfscst.models.scratch.lstm_layers import MaxoutLSTM
from tfscst.text.vocabulary import BOS, EOS, WORD_TOKENS

OLD_PYTHON, HERE = os.environ.get("TFSCST_OLD_PYTHON"), Path(__file__).parents[1] / "helpers"
pytestmark = [
    pytest.mark.conformance,
    pytest.mark.skipif(not OLD_PYTHON, reason="TFSCST_OLD_PYTHON is unset: run `make conformance`"),
]
WORDS, UNITS, IMAGES, LENGTH = 12, 6, 200, 12
SHAPES = {
    "units": (3, 4, 10),
    "maps": (2, 28, 42, 3),
    "table": (WORDS, UNITS),
    "recurrent": (UNITS, UNITS),
    "to_logits": (UNITS, WORDS),
    "start": (IMAGES, UNITS),
}
CHANCE = np.random.default_rng(0)
GIVEN = {name: CHANCE.normal(size=shape).astype("f4") for name, shape in SHAPES.items()}
GIVEN["bias"] = np.where(np.isin(range(WORDS), WORD_TOKENS.banned), -1e9, 0).astype("f4")
GIVEN["bias"][EOS] = 1
GIVEN |= {"grids": [1, 7, 14], "widths": [1, 2, 5], "length": LENGTH, "bos": BOS, "eos": EOS}


class Toy(Decoder):
    def prepare(self, features):
        return features.mean

    def embed(self, words):
        return tf.gather(GIVEN["table"], words)

    def start(self, image, hidden):
        return image[:, None]

    def step(self, image, state, word):
        state = tf.tanh(word + state @ GIVEN["recurrent"])
        return Step(state, state, state)

    def logits(self, output, keep):
        return output @ GIVEN["to_logits"] + GIVEN["bias"]


def in_the_old_environment(script, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    return subprocess.check_output([OLD_PYTHON, HERE / script, *arguments], env=environment)


@pytest.fixture(scope="module")
def addons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("addons")
    np.savez(folder / "given.npz", **GIVEN)
    in_the_old_environment("run_addons.py", folder / "given.npz", folder / "answers.npz")
    return np.load(folder / "answers.npz")


def test_maxout(addons):
    ours = MaxoutLSTM(5).cell_input(tf.split(GIVEN["units"], 2, axis=-1))
    np.testing.assert_array_equal(ours, addons["maxout"])


@pytest.mark.parametrize("grid", GIVEN["grids"])
def test_adaptive_pooling_of_sizes_that_divide(addons, grid):
    pooled = adaptive_max_pool(tf.constant(GIVEN["maps"]), grid)
    np.testing.assert_array_equal(pooled, addons[f"pooled_{grid}"])


@pytest.mark.parametrize("width", GIVEN["widths"])
def test_beam_search_without_pruning(addons, width):
    """Addons lets unfinished captions push a finished one out, so ours may find a better."""
    toy = Toy(WORDS, UNITS, units=UNITS)
    ids, scores = (
        np.array(found[:, 0])
        for found in beam_search(toy, {"mean": GIVEN["start"]}, width, LENGTH, margin=1e6)
    )
    theirs, their_scores = addons[f"ids_{width}"], addons[f"scores_{width}"]
    ended = np.flatnonzero((theirs == EOS).any(axis=1))
    assert len(ended) > 0.7 * IMAGES
    assert len({tuple(row) for row in theirs}) > 10
    gains = scores[ended] - their_scores[ended]
    assert gains.min() > -1e-3
    assert np.mean(gains < 1e-3) >= (1 if width == 1 else 0.9)
    for image in ended[gains < 1e-3]:
        length = theirs[image].tolist().index(EOS) + 1
        assert ids[image, :length].tolist() == theirs[image, :length].tolist()


def test_an_export_runs_on_tensorflow_2_15(trained, exported, tmp_path):
    for name, data in (photo_kinds.readable() | {"z.jpg": b"\xff\xd8\xff"}).items():
        (tmp_path / name).write_bytes(data)
    photos = sorted(tmp_path.iterdir())
    *served, broken = json.loads(
        in_the_old_environment("serve_without_tfscst.py", exported, *photos)
    )
    # From an iterator of bytes, each deep photo gets a range of its own, as in an export.
    wanted = CaptionEstimator.load(trained).predict(map(Path.read_bytes, photos), beam=2)
    assert broken == ["", 0]
    assert [text for text, _ in served] == [result["text"] for result in wanted]
    assert [score for _, score in served] == pytest.approx(
        [result["log_probability"] for result in wanted], abs=0.01
    )
