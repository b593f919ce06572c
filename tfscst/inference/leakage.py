"""Keeps the photos that a model was trained on out of its scores, whatever they are now called."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tfscst.config.settings import Config, DataSettings
from tfscst.data import likeness
from tfscst.data.examples import Dataset, Example
from tfscst.data.run_datasets import GivenDataset, split_as_in_training
from tfscst.data.splits import ContentChecks
from tfscst.features.ready import ReadyFeatures
from tfscst.runs.arrays import read_arrays, write_arrays
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import ModelRef, names_pretrained_model
from tfscst.runs.stage_refs import open_stage
from tfscst.support.cache_folder import cache_folder, file_digests
from tfscst.support.errors import InputError, short_list
from tfscst.support.files import absolute
from tfscst.support.terminal import log, muted

_UNREADABLE = 0  # in place of a hash


class PhotoIndex(NamedTuple):
    """What identifies some photos by their content. A run stores one of its training photos."""

    hashes: np.ndarray
    """Of each photo's bytes, or of its ready-made features: uint64 [photos]."""
    sketches: np.ndarray
    """By which a photo is known after it is resized or saved anew: uint8 [photos, values]."""
    is_whole: bool = True
    """False for a model's training photos if it has learnt from others too, which are not known."""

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
        digests: Sequence[object]
        if features and examples:
            digests = ReadyFeatures(absolute(features), cache_root).digests(examples, cache_root)
        else:
            digests = list(map(file_digests(photos, cache_root).get, photos))
        hashes = [int(each[:16], 16) if isinstance(each, str) else _UNREADABLE for each in digests]
        if features or exact:
            sketches = np.zeros((len(photos), likeness.SKETCH_SIZE), np.uint8)
        else:
            sketches = likeness.sketch_photos(photos, cache_root)
        return cls(np.array(hashes, np.uint64), sketches)

    def joined(self, other: "PhotoIndex") -> "PhotoIndex":
        """Returns the photos of both, each once."""
        hashes, firsts = np.unique(np.concatenate([self.hashes, other.hashes]), return_index=True)
        sketches = np.concatenate([self.sketches, other.sketches])[firsts]
        return PhotoIndex(hashes, sketches, self.is_whole and other.is_whole)

    def found_in(self, other: "PhotoIndex") -> np.ndarray:
        """Returns whether each of these photos is one of `other`, or a copy of one: [photos]."""
        found = np.isin(self.hashes, other.hashes) & (self.hashes != _UNREADABLE)
        if self.sketches.any():
            copies = likeness.copies(self.sketches, other.sketches, likeness.BURST_SHARE)
            found[[index for index, _ in copies]] = True
        return found


_UNKNOWN = PhotoIndex(np.zeros(0, "u8"), np.zeros((0, likeness.SKETCH_SIZE), "u1"), is_whole=False)


def training_photos(model: ModelRef, given: GivenDataset | None = None) -> PhotoIndex:
    """Returns the photos that a trained model has learnt from, as far as they are known.

    Packed models and older runs have no record of them. Theirs are found in the run's data, or in
    the `given` data if that is a copy in which one of the two splits is unchanged.
    """
    assert model.run and model.dataset
    if model.run.training_photos_file.exists():
        return _read(model.run)
    for candidate in filter(None, (GivenDataset(), given)):
        with suppress(InputError), muted():
            dataset = split_as_in_training(model, candidate)
            shares_a_split = dataset.digests().items() & model.dataset.items()
            if shares_a_split:
                features = model.config.with_features(candidate.features).data.features
                cache_root = cache_folder(model.config.cache_dir)
                index = PhotoIndex.of(dataset.split("train"), features, cache_root)
                is_same = dataset.digests()["train"] == model.dataset["train"]
                return index._replace(is_whole=is_same and not model.is_fine_tuned)
    return _UNKNOWN


def without_training_photos(
    members: Sequence[ModelRef], dataset: Dataset, split: str, given: GivenDataset
) -> tuple[list[Example], dict[str, Any]]:
    """Returns the split's photos that no member has learnt from, and keys for the scores."""
    examples = dataset.split(split)
    is_trained = np.zeros(len(examples), bool)
    uncertain = []
    for member in members:
        if not member.run:
            continue
        known = training_photos(member, given)
        if not known.is_whole:
            uncertain.append(member.name)
        own_features = member.config.data.features
        features = own_features and (given.features or dataset.found_features or own_features)
        # A run's own splits stay as they were in training, but for identical files.
        exact = dataset.digests() == member.dataset or not len(known.hashes)
        index = PhotoIndex.of(examples, features, cache_folder(member.config.cache_dir), exact)
        is_trained |= index.found_in(known)
    count = int(is_trained.sum())
    if count == len(examples):
        raise InputError(
            f"{dataset.source}: the model was trained on all {len(examples):,} of the photos "
            "to be scored. Give other photos, or add --split all to score these all the same."
        )
    if count:
        log.info(f"Left out {count:,} of {len(examples):,} photos, which were trained on.")
    if uncertain:
        log.warning(
            f"{short_list(uncertain)} has no record of all its training photos, so these scores "
            "may include training photos."
        )
    about = {"training_photos_left_out": count, "may_include_training_photos": bool(uncertain)}
    return list(compress(examples, ~is_trained)), about


def record_training_photos(run: RunFolder, config: Config, dataset: Dataset, resumes: bool) -> None:
    """Stores the photos that a run trains on, with those that its weights have learnt from."""
    has_record = resumes and run.training_photos_file.exists()
    earlier = _read(run) if has_record else _inherited_photos(config)
    cache_root = cache_folder(config.cache_dir)
    own = PhotoIndex.of(dataset.split("train"), config.data.features, cache_root)
    known = (earlier or own).joined(own)
    write_arrays(run.training_photos_file, known._asdict() | {"is_whole": np.array(known.is_whole)})


def content_checks(config: Config) -> ContentChecks:
    """Returns what keeps a new run's validation clear of `_inherited_photos` and equal features."""
    inherited = _inherited_photos(config)

    def index_of(dataset: Dataset, examples: Sequence[Example], exact: bool) -> PhotoIndex:
        features = config.data.features or dataset.found_features
        return PhotoIndex.of(examples, features, cache_folder(config.cache_dir), exact)

    def unseen(dataset: Dataset, examples: Sequence[Example]) -> list[Example]:
        if not (inherited and len(inherited.hashes)):
            return list(examples)
        # The data's own validation split stays as it was published, but for identical files.
        is_own_split = all(example.key.startswith("val/") for example in examples)
        is_seen = index_of(dataset, examples, exact=is_own_split).found_in(inherited)
        return list(compress(examples, ~is_seen))

    def feature_hashes(dataset: Dataset, examples: Sequence[Example]) -> list[int]:
        return index_of(dataset, examples, exact=True).hashes.tolist()

    return ContentChecks(unseen, feature_hashes)


def _read(run: RunFolder) -> PhotoIndex:
    stored = read_arrays(run.training_photos_file)
    return PhotoIndex(stored["hashes"], stored["sketches"], bool(stored["is_whole"]))


def _inherited_photos(config: Config) -> PhotoIndex | None:
    """Returns the training photos of the config's `init_from` and its labeller, if it has such."""
    names = [config.init_from]
    if config.labeller and not names_pretrained_model(config.labeller):
        names.append(config.labeller)
    indices = [_photos_of(name, config.data) for name in names if name]
    return reduce(PhotoIndex.joined, indices) if indices else None


def _photos_of(name: str, data: DataSettings) -> PhotoIndex:
    try:
        origin = ModelRef.of_stage(open_stage(name))
    except InputError:  # a new run reports it later, with its key
        return _UNKNOWN
    return training_photos(origin, GivenDataset(data.path, data.images, data.features))
