"""Has a labeller caption the unlabelled photos, and keeps its captions in the cache.

`labels/JOB/` holds one labeller's captions by one search. Each of its shards is a JSON file of
captions by the hash of a photo's bytes, and is written whole or not at all.
"""

import gc
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tfscst.config.decoding import DecodingSettings
from tfscst.config.settings import Config
from tfscst.data.examples import Dataset, Example
from tfscst.data.pixels.pixel_range import with_shared_range
from tfscst.data.records import store_records
from tfscst.data.run_datasets import training_data
from tfscst.data.unlabelled import LABELS_FORMAT, label_record, photos_to_label
from tfscst.inference.loader import ModelLoader
from tfscst.runs.contents import read_as
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import ModelRef, open_ensemble
from tfscst.runs.resuming import RUNS
from tfscst.support.allocator import release_freed_memory
from tfscst.support.backend import explaining_memory, load_tensorflow
from tfscst.support.cache_folder import cache_folder, file_digests
from tfscst.support.errors import InputError
from tfscst.support.files import absolute, json_digest, write_json
from tfscst.support.terminal import log, muted, progress
from tfscst.text.treebank import tokenize

Labels = dict[str, list[str]]
"""A labeller's captions, best first, by the hash of each photo."""


class _Shard(BaseModel):
    format: int = LABELS_FORMAT
    by_model: str
    captions: Labels


def labeller_to_train(config: Config, run: RunFolder | None) -> tuple[Path, dict[str, Any]]:
    """Returns the folder and the settings of `auto` on a config's data.

    The same command gives the same folder, so that it finds its labeller again after a stop.
    """
    settings = config.model_dump(
        mode="json", include={"seed", "data", "more_data", "cache_dir"}, exclude_unset=True
    )
    if run:
        student = absolute(run.path)
        return student.with_name(f"{student.name}-labeller"), settings
    with muted():
        digests = training_data(config.model_copy(update={"labels": None})).digests()
    return RUNS / f"labeller-{json_digest([settings, digests])[:8]}", settings


def label_photos(config: Config, dataset: Dataset) -> Path:
    """Returns a file for `add_labels`, having captioned the photos that the cache lacks."""
    assert config.unlabelled and config.labeller
    labeller = _open_labeller(config.labeller)
    cache_root = cache_folder(config.cache_dir)
    photos = photos_to_label(config.unlabelled, dataset, cache_root)
    (labeller,) = with_shared_range([labeller], photos)
    width = config.labels_per_photo
    options = labeller.config.decoding.overridden({"beam": width}, top=width)
    settings = DecodingSettings(labeller.config.decoder.max_length, width, width, options=options)
    folder = cache_root / "labels" / json_digest([LABELS_FORMAT, labeller.identity, repr(settings)])
    digests = file_digests(photos, cache_root)
    labels = _read_shards(folder)
    pending = [digest for digest in digests.values() if digest not in labels]
    log.info(
        f"{labeller.name} has labelled {len(digests) - len(pending):,} of them already, "
        f"and has {len(pending):,} to go."
    )
    if pending:
        _set_devices_up(config)
        with explaining_memory():
            labels |= _write_shards(labeller, settings, digests, labels, folder)
        gc.collect()  # traced functions refer to themselves
        release_freed_memory()
    records = [
        label_record(photo, labels[digest], labeller.name)
        for photo, digest in digests.items()
        if labels.get(digest)
    ]
    if not records:
        raise InputError(f"labeller: {labeller.name} writes only empty captions. Choose another.")
    return store_records(records, cache_root)


def _open_labeller(name: str) -> ModelRef:
    try:
        (labeller,) = open_ensemble([name], None)
    except InputError as error:
        raise InputError(f"labeller: {error}") from None
    if labeller.config.data.features:
        raise InputError(f"labeller: {name} reads ready-made features. Choose a model of photos.")
    return labeller


def _set_devices_up(config: Config) -> None:
    """Does so as the run will, since they cannot change once the labeller has used them."""
    load_tensorflow()
    from tfscst.training.strategy import choose_strategy

    with muted():
        choose_strategy(config)


def _read_shards(folder: Path) -> Labels:
    labels: Labels = {}
    for path in sorted(folder.glob("[!.]*.json")):
        with suppress(InputError):  # a damaged shard's photos are captioned again
            labels |= read_as(path, _Shard).captions
    return labels


def _write_shards(
    labeller: ModelRef,
    settings: DecodingSettings,
    digests: Mapping[Path, str],
    known: Labels,
    folder: Path,
) -> Labels:
    """Captions the photos that are not `known`, a shard a batch. Unreadable ones get no labels."""
    labels: Labels = {}

    def store(new: Labels) -> None:
        shard = _Shard(by_model=labeller.name, captions=new)
        write_json(folder / f"{uuid.uuid4().hex}.json", shard.model_dump())
        labels.update(new)

    model = ModelLoader().load([labeller])
    examples = [Example(str(photo), photo, "--unlabelled") for photo in digests]
    readable, features = model.features_of(examples, "unlabelled")
    keys = [digests[example.photo] for example in readable]
    store({key: [] for key in set(digests.values()) - set(keys)})
    pending = [index for index, key in enumerate(keys) if key not in known]
    if not pending:
        return labels
    upcoming = (keys[index] for index in pending)
    with progress("Labelling", len(pending)) as bar:
        parts = [cached.part(pending) for cached in features]
        for batch in model.writer(settings).write_batches(parts):
            store({next(upcoming): _distinct(model.for_people(captions)) for captions in batch})
            bar.advance(len(batch))
    return labels


def _distinct(captions: Sequence[str]) -> list[str]:
    """Returns the captions that have words, without those that differ only in punctuation."""
    by_words: dict[tuple[str, ...], str] = {}
    for caption in captions:
        by_words.setdefault(tuple(tokenize(caption)), caption)
    return [caption for words, caption in by_words.items() if words]
