"""Photos and ready-made features are known by their content."""

import numpy as np
from PIL import Image
from scenes import scene, write_scenes
from small_data import write_json

from tfscst.config.loading import load_config
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset
from tfscst.data.run_datasets import training_data
from tfscst.inference.leakage import (
    PhotoIndex,
    content_checks,
)


def test_the_frames_of_long_still_bursts_are_known_after_they_are_saved_anew(tmp_path):
    rng = np.random.default_rng(0)
    frames = [
        np.asarray(scene(n // 15)) ^ rng.integers(2, size=(96, 96, 3), dtype="u1")
        for n in range(60)
    ]
    for suffix in ("png", "jpg"):
        write_scenes(
            tmp_path / suffix,
            [(f"{n}.{suffix}", "A", Image.fromarray(frame)) for n, frame in enumerate(frames)],
        )
    trained, saved = (
        PhotoIndex.of(
            load_dataset(DataSettings(path=str(tmp_path / suffix))).examples, None, tmp_path
        )
        for suffix in ("png", "jpg")
    )
    assert saved.found_in(trained).all()


def test_two_datasets_with_the_same_features_train_on_no_validation_image(tmp_path):
    (tmp_path / "features").mkdir()
    for prefix in "ab":
        for n in range(40):
            np.save(tmp_path / f"features/{prefix}{n}.npy", np.full((2, 4), n))
        write_json(
            tmp_path / f"{prefix}.json", {f"{prefix}{n}.jpg": f"Scene {n}" for n in range(40)}
        )
    paths = {"data.path": tmp_path / "a.json", "data.features": tmp_path / "features"}
    config = load_config("fc", paths | {"more_data": [{"path": str(tmp_path / "b.json")}]})
    dataset = training_data(config, checks=content_checks(config))
    trained, scored = (
        {each.captions[0] for each in dataset.split(name)} for name in ("train", "val")
    )
    assert (len(trained | scored), trained & scored) == (40, set())
