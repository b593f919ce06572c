"""Keeps the photos that a model was trained on out of its scores, whatever they are now called."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tfscst.config.settings import Config, cache_folder
from tfscst.data import likeness
from tfscst.data.examples import Dataset, Example
from tfscst.data.run_datasets import GivenDataset, split_as_in_training
from tfscst.data.splits import Unseen
from tfscst.features.ready import ReadyFeatures
from tfscst.runs.arrays import read_arrays, write_arrays
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.repair import open_repaired
from tfscst.runs.stage_refs import StageRef, split_stage
from tfscst.support.errors import InputError
from tfscst.support.files import absolute
from tfscst.support.memos import file_digests
from tfscst.support.terminal import muted

_UNREADABLE = 0


class PhotoIndex(NamedTuple):
    """What identifies some photos by their content. A run stores one of its training photos."""

    hashes: np.ndarray
    """Of each photo's bytes, or of its ready-made features: uint64 [photos]."""
    sketches: np.ndarray
    """By which a photo is known after it is resized or saved anew: uint8 [photos, values]."""

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        features: str | None,
        cache_root: Path,
        exact: bool = False,
    ) -> Self:
        """Indexes the examples' photos, or their ready-made `features` if there are such.

        Args:
            exact: leaves the sketches blank, so that only identical files match.
        """
        photos = [example.photo for example in examples]
        found: Sequence[object]
        if features and examples:
            found = ReadyFeatures(absolute(features), cache_root).digests(examples, cache_root)
        else:
            found = list(map(file_digests(photos, cache_root).get, photos))
        hashes = [int(each[:16], 16) if isinstance(each, str) else _UNREADABLE for each in found]
        if features or exact:
            sketches = np.zeros((len(photos), likeness.SKETCH_SIZE), np.uint8)
        else:
            sketches = likeness.sketch_photos(photos, cache_root)
        return cls(np.array(hashes, np.uint64), sketches)

    def found_in(self, other: "PhotoIndex") -> np.ndarray:
        """Returns whether each of these photos is one of `other`, or a copy of one: [photos]."""
        found = np.isin(self.hashes, other.hashes) & (self.hashes != _UNREADABLE)
        if self.sketches.any():
            found[[index for index, _ in likeness.copies(self.sketches, other.sketches)]] = True
        return found


def training_photos(model: ModelRef, given: GivenDataset | None = None) -> PhotoIndex | None:
    """Returns the photos that a trained model has learnt from, or None if they are not known.

    Packed models and older runs have no record of them. Their photos are known if the run's data is
    at hand, or if the `given` data is a copy in which one of the two splits is unchanged.
    """
    if not (model.run and model.dataset):
        return None
    if model.run.training_photos_file.exists():
        return PhotoIndex(**read_arrays(model.run.training_photos_file))
    for candidate in filter(None, (GivenDataset(), given)):
        with suppress(InputError), muted():
            dataset = split_as_in_training(model, candidate)
            if dataset.digests().items() & model.dataset.items():
                features = model.config.with_features(candidate.features).data.features
                cache_root = cache_folder(model.config.cache_dir)
                return PhotoIndex.of(dataset.split("train"), features, cache_root)
    return None


def record_training_photos(run: RunFolder, config: Config, dataset: Dataset) -> None:
    """Stores the photos that a run trains on, with those that its `init_from` was trained on."""
    own = PhotoIndex.of(
        dataset.split("train"), config.data.features, cache_folder(config.cache_dir)
    )
    indexes = [own, *filter(None, [_inherited_photos(config)])]
    joined = PhotoIndex(*map(np.concatenate, zip(*indexes, strict=True)))
    write_arrays(run.training_photos_file, joined._asdict())


def unseen_by_origin(config: Config) -> Unseen | None:
    """Returns what keeps the training photos of the config's `init_from` out of validation."""
    if not (inherited := _inherited_photos(config)):
        return None

    def unseen(dataset: Dataset, examples: Sequence[Example]) -> list[Example]:
        features = config.data.features or dataset.found_features
        # The data's own validation split stays as it was published, but for identical files.
        is_own_split = all(example.key.startswith("val/") for example in examples)
        index = PhotoIndex.of(examples, features, cache_folder(config.cache_dir), is_own_split)
        is_known = index.found_in(inherited)
        return [example for example, known in zip(examples, is_known, strict=True) if not known]

    return unseen


def _inherited_photos(config: Config) -> PhotoIndex | None:
    if not config.init_from:
        return None
    path, stage = split_stage(config.init_from)
    try:
        run = open_repaired(path)
        origin = ModelRef.of_stage(StageRef(run, run.trained_stage(stage)))
    except InputError:  # which `find_origin` reports
        return None
    data = config.data
    return training_photos(origin, GivenDataset(data.path, data.images, data.features))
