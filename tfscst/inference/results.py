"""Writes files in COCO's results format, and scores them against references in any layout."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from tfscst.config.data import DataSettings
from tfscst.config.loading import with_data_overrides
from tfscst.config.settings import DEMO_DATA
from tfscst.data.annotations import read_parts
from tfscst.data.datasets import load_references
from tfscst.data.examples import Example, Skipped
from tfscst.data.layouts import detect_layout, open_annotations
from tfscst.data.names import bare_name, photo_path
from tfscst.data.readers.base import AnnotationFile, Unusable
from tfscst.data.readers.collecting import plain_caption
from tfscst.runs.signature import signature
from tfscst.support.errors import InputError, some
from tfscst.support.files import absolute, user_path, write_text
from tfscst.support.garbage import without_garbage_collection
from tfscst.support.terminal import log, muted
from tfscst.text.metrics.metrics import Scorer
from tfscst.text.treebank import tokenizer_name


@without_garbage_collection()
def score_results(
    results: str | Path, references: str | Path, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Scores a file of results against the references of the images that it names.

    The results may be in any layout that references may, and name an image by its id or its file.
    Returns the scores, the number of images and the signature. `overrides` holds `data.*` settings
    for reading the references.
    """
    settings = with_data_overrides(DataSettings(), overrides or {})
    captions = _read_results(user_path(results), settings.encoding)
    reference_examples = load_references(references, settings)
    by_key = _look_up([key for key, _ in captions], reference_examples)
    if not all(by_key.values()):
        by_key = _look_up(list(by_key), _listed_images(references, settings))
    if any(len(matches) > 1 for matches in by_key.values()):
        paths = _paths_by_id(user_path(results), settings.encoding)
        by_key = {key: _nearest(paths.get(key, photo_path(key)), by_key[key]) for key in by_key}
    if unknown := [key for key, _ in captions if not by_key[key]]:
        raise InputError(
            f"{results}: these ids are not in {references}: {some(unknown)}. Check that the "
            "references are for the same images."
        )
    if ambiguous := [key for key, _ in captions if len(by_key[key]) > 1]:
        raise InputError(
            f"{references}: several images answer to {some(ambiguous)}. Give one split's file."
        )
    examples = [by_key[key][0] for key, _ in captions]
    counts = Counter(map(id, examples))
    if repeated := {example.id: None for example in examples if counts[id(example)] > 1}:
        raise InputError(f"{results}: these ids are repeated: {some(repeated)}. Keep one of each.")
    if unscored := [example.id for example in examples if not example.captions]:
        if len(unscored) == len(examples):
            raise InputError(f"{results}: none of its images has a caption in {references}.")
        # VizWiz's scorer does the same where all of an image's captions are precanned.
        log.warning(f"Left out, because they have no references: the images {some(unscored)}.")
        captions = [(key, caption) for key, caption in captions if by_key[key][0].captions]
        examples = [example for example in examples if example.captions]
    scorer = Scorer([example.captions for example in examples])
    scores = scorer.all_scores([caption for _, caption in captions])
    tokenizer = tokenizer_name(example.captions for example in examples)
    return {**scores, "images": len(examples), "signature": signature(tokenizer=tokenizer)}


def write_results(path: str | Path, examples: Sequence[Example], captions: Sequence[str]) -> None:
    """Writes one caption for each example in COCO's results format.

    The file is ASCII, because the official scorer reads it in the locale's encoding.
    """
    pairs = zip(examples, captions, strict=True)
    records = [{"image_id": example.id, "caption": caption} for example, caption in pairs]
    write_text(user_path(path), json.dumps(records) + "\n")


def _read_results(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    """Returns the image id, as text, and the caption of each result.

    A result that cannot be read is refused, because scores without it would be for other images.
    """
    file = AnnotationFile(path, DataSettings(encoding=encoding), holds_results=True)
    file.name = str(path)
    results = []
    for record in open_annotations(file).records():
        if isinstance(record, Skipped):
            raise InputError(f"{record.where}: {record.why}. Correct or remove that result.")
        if len(record.captions) > 1:
            raise InputError(
                f"{record.where}: an image has several captions, but results are a list of one "
                "for each. Keep one, or give this file as --references."
            )
        for caption in record.captions:
            if caption is None or isinstance(caption, Unusable):
                why = caption.why if caption else "'caption' is None"
                raise InputError(f"{record.where}: {why}. Write a text there, even an empty one.")
            key = str(record.photo if record.id is None else record.id)
            results.append((key, plain_caption(caption, record.where, file)))
    if not results:
        raise InputError(f"{path} holds no results. Check the file.")
    for note in file.notes:
        log.info(f"Results: {note}")
    return results


def _listed_images(references: str | Path, settings: DataSettings) -> list[Example]:
    """Returns every image that the references list, also those that are left without a caption."""
    if str(references) == DEMO_DATA:
        return load_references(references, settings)
    parts = detect_layout(absolute(references), settings, None)
    return list(chain.from_iterable(read_parts(parts, keeps_uncaptioned=True)[0]))


def _look_up(keys: Sequence[str], examples: list[Example]) -> dict[str, list[Example]]:
    """Returns the examples that each key matches: by id, else by file name, else loosely."""
    by_id, by_name, by_bare_id = (defaultdict[str, list[Example]](list) for _ in range(3))
    for example in examples:
        by_id[str(example.id)].append(example)
        for name in {example.photo.name, example.photo.as_posix()}:
            by_name[name].append(example)
    by_key = {key: by_id[key] or by_name[key] for key in keys}
    if not all(by_key.values()):
        for example in examples:
            by_bare_id[bare_name(photo_path(str(example.id)).name)].append(example)
    return {
        key: matches or by_bare_id[bare_name(photo_path(key).name)]
        for key, matches in by_key.items()
    }


def _paths_by_id(results: Path, encoding: str | None) -> dict[str, Path]:
    """Returns the paths that results give beside their ids, as the tables of `caption` do."""
    with suppress(InputError), muted():
        examples = load_references(results, DataSettings(encoding=encoding))
        return {str(example.id): example.photo for example in examples}
    return {}


def _nearest(path: Path, namesakes: list[Example]) -> list[Example]:
    """Returns the examples whose paths share the longest ending with `path`."""
    endings = ([path.parts[::-1], example.photo.parts[::-1]] for example in namesakes)
    lengths = [len(os.path.commonprefix(pair)) for pair in endings]  # noqa: RUF071
    return [each for each, length in zip(namesakes, lengths, strict=True) if length == max(lengths)]
