"""Features that are damaged at their old size, and a cache that can only be read."""

import shutil

import numpy as np
import pytest
from small_data import read, write_json

from tfscst import InputError
from tfscst.data.examples import Example
from tfscst.features.extraction import cached_features
from tfscst.features.ready import ReadyFeatures

REGIONS = np.random.default_rng(0).normal(size=(5, 3, 200)).astype("f2")
BYTES_A_PHOTO = 4 * 200 * 2


@pytest.fixture
def regions_of(tmp_path):
    """Returns the first photos' regions, by way of the cache in `tmp_path`."""
    (folder := tmp_path / "ready").mkdir()
    for index, regions in enumerate(REGIONS):
        np.save(folder / f"{index}.npy", regions)

    def regions_of(count=5):
        examples = [Example(index, folder / f"{index}.jpg", "") for index in range(count)]
        source = ReadyFeatures(folder, tmp_path)
        usable, features = cached_features(examples, source, tmp_path, "train")
        return features.read(range(len(usable)), with_regions=True)["regions"]

    return regions_of


@pytest.mark.parametrize(
    ("damage", "has_checksums"),
    [(b"\1", True), (bytes(512), True), (bytes(512), False), (b"\xff" * 4, False)],
    ids=["one byte", "zeros", "zeros in a released shard", "NaN in a released shard"],
)
def test_damaged_features_are_extracted_again(
    regions_of, tmp_path, damage, has_checksums, messages
):
    regions_of()
    (shard,) = tmp_path.glob("features/*/shards/*.f16")
    if not has_checksums:
        write_json(index := shard.with_suffix(".json"), {"photos": read(index)["photos"]})
    with shard.open("r+b") as file:
        file.seek(2 * BYTES_A_PHOTO + 600)
        file.write(damage)
    messages.clear()
    for _ in range(2):
        np.testing.assert_array_equal(regions_of(), REGIONS)
    assert messages[0] == f"{shard} is damaged, so 1 photos are extracted again."
    assert [message[:31] for message in messages[1:]] == ["Extracting features of 1 photos"]


def test_a_cache_that_cannot_be_written_serves_what_it_has(regions_of, tmp_path):
    regions_of(4)
    # Permissions would not stop root, but a file in a folder's place does.
    for folder in (tmp_path / "digests", *tmp_path.glob("features/*/users")):
        shutil.rmtree(folder)
        folder.touch()
    np.testing.assert_array_equal(regions_of(4), REGIONS[:4])
    with pytest.raises(InputError, match=r"cannot be written .* and lacks 1 photos"):
        regions_of(5)
    (tmp_path / "ready/4.npy").write_bytes(b"cut short")
    np.testing.assert_array_equal(regions_of(5), REGIONS[:4])
