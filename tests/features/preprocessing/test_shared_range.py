"""A model that stores no pixel range reads all the deep photos of one command in one range."""

import imagecodecs
import numpy as np
import pytest
from photo_kinds import picture

from tfscst import CaptionEstimator
from tfscst.features import encoder
from tfscst.features.preprocessing import load_photo

# Alone, the first would be guessed to have 12 bits, and the second, with 8% less light, 10.
BRIGHT, DIM = (np.asarray(picture()).astype("u2") * 4 + light for light in (200, 100))


@pytest.fixture
def brightness(monkeypatch):
    """The mean level of each photo that is encoded."""
    means = []

    def load_and_measure(*arguments):
        means.append((pixels := load_photo(*arguments)).mean())
        return pixels

    monkeypatch.setattr(encoder, "load_photo", load_and_measure)
    return means


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "deep").mkdir()
    for name, values in {"bright": BRIGHT, "dim": DIM}.items():
        (folder / f"{name}.png").write_bytes(imagecodecs.png_encode(values))
        (folder / f"{name}.txt").write_text(f"A {name} wall")
    return folder


def test_the_photos_of_one_call_share_a_range(trained, folder, brightness, monkeypatch):
    monkeypatch.setenv("PATH", "")  # METEOR is slow to start
    estimator = CaptionEstimator.load(trained)
    for call in (
        lambda: estimator.predict(folder),
        lambda: estimator.predict([DIM, folder / "bright.png"]),
        lambda: estimator.evaluate(folder, split="all"),
    ):
        brightness.clear()
        call()
        assert sorted(brightness) == pytest.approx([DIM.mean() / 16, BRIGHT.mean() / 16], abs=1)


def test_a_run_with_rules_2_still_guesses_for_each_photo(run_copy, folder, brightness):
    config = run_copy / "config.yaml"
    config.write_text(config.read_text().replace("pixel_rules: 3", "pixel_rules: 2"))
    CaptionEstimator.load(run_copy).predict(folder)
    assert sorted(brightness) == pytest.approx([BRIGHT.mean() / 16, DIM.mean() / 4], abs=2)
