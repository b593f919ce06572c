"""Writes files in COCO's results format, and scores them against references in any layout."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from tfscst.config.loading import AUTO, load_config, with_data_overrides
from tfscst.config.settings import DEMO_DATA, DataSettings
from tfscst.data.datasets import load_references
from tfscst.data.examples import Example, Skipped
from tfscst.data.locating import PhotoFinder
from tfscst.data.names import bare_name, photo_path
from tfscst.data.pixels.pixel_range import with_pixel_range
from tfscst.data.readers.base import AnnotationFile, Unusable, plain_caption
from tfscst.data.readers.parts import open_annotations, read_parts
from tfscst.data.readers.search import detect_layout
from tfscst.inference.match import Matcher, check_judgeable
from tfscst.inference.report.evaluated import public_ids
from tfscst.runs.stage_refs import signature
from tfscst.support.allocator import without_garbage_collection
from tfscst.support.errors import InputError, short_list
from tfscst.support.files import absolute, user_path, write_text
from tfscst.support.terminal import log, muted
from tfscst.text.metrics.scorer import Scorer
from tfscst.text.treebank import tokenizer_name


def score_results(
    results: str | Path,
    references: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    images: str | Path | None = None,
    match: bool = False,
) -> dict[str, Any]:
    """Scores a file of results against references, against their photos, or both.

    The results may be in any layout that references may, and name an image by its id or its file.
    Returns the scores, the number of images and the signature. `overrides` holds `data.*` settings
    for reading the references.
    """
    if not (references or match):
        raise InputError("Give --references PATH, or --match to judge the captions by the photos.")
    if images and not match:
        raise InputError("--images is for --match, which alone looks at photos. Add that.")
    settings = with_data_overrides(DataSettings(), overrides or {})
    with without_garbage_collection():
        pairs = _read_results(user_path(results), settings.encoding)
        keys = [key for key, _ in pairs]
        captions = [caption for _, caption in pairs]
        examples = _find_images(keys, results, references, settings) if references else None
        scores = _against_references(captions, examples, results, references) if examples else {}
    if not match:
        return scores
    check_judgeable(captions)
    if examples is None:
        paths = _paths_by_id(user_path(results), settings.encoding)
        examples = [Example(key, paths.get(key, photo_path(key)), str(results)) for key in keys]
    judged = [replace(each, captions=[text]) for each, text in zip(examples, captions, strict=True)]
    settings = settings.model_copy(update={"images": images and str(images)})
    matches = _matches(judged, absolute(references or results), settings)
    defaults = {"images": len(matches), "signature": signature(tokenizer="-")}
    return defaults | scores | {"match": fmean(matches)}


def _against_references(
    captions: Sequence[str], examples: Sequence[Example], results: object, references: object
) -> dict[str, Any]:
    unscored = [example.id for example in examples if not example.captions]
    if len(unscored) == len(examples):
        raise InputError(f"{results}: none of its images has a caption in {references}.")
    if unscored:  # VizWiz's scorer leaves them out too, where all the captions are precanned
        log.warning(
            f"Left out, because they have no references: the images {short_list(unscored)}."
        )
    captions = [text for text, each in zip(captions, examples, strict=True) if each.captions]
    wanted = [example.captions for example in examples if example.captions]
    scores = Scorer(wanted).all_scores(captions)
    signed = signature(tokenizer=tokenizer_name(wanted))
    return {**scores, "images": len(captions), "signature": signed}


def _matches(examples: list[Example], annotations: Path, settings: DataSettings) -> list[float]:
    """Finds the examples' photos, as those of `annotations`, and returns each caption's match."""
    if settings.images and not user_path(settings.images).is_dir():
        raise InputError(f"--images {settings.images}: no such folder. Check the path.")
    # `caption` writes each path as it was given, which may be from the working folder.
    PhotoFinder(settings, annotations, Path.cwd()).locate(examples, None)
    lost = [example for example in examples if example.lost]
    if lost:
        raise InputError(
            f"{len(lost):,} of the {len(examples):,} photos were not found, such as "
            f"{lost[0].photo}. Name their folder with --images DIR."
        )
    config = with_pixel_range(load_config(AUTO, {"data.path": str(annotations)}), examples)
    return [match for matches in Matcher(config).scores(examples) for match in matches or ()]


def write_results(path: Path, examples: Sequence[Example], captions: Sequence[str]) -> None:
    """Writes one caption for each example in COCO's results format.

    The file is ASCII, because the official scorer reads it in the locale's encoding.
    """
    pairs = zip(public_ids(examples), captions, strict=True)
    records = [{"image_id": image_id, "caption": caption} for image_id, caption in pairs]
    write_text(path, json.dumps(records) + "\n")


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


def _find_images(
    keys: Sequence[str], results: str | Path, references: str | Path, settings: DataSettings
) -> list[Example]:
    """Returns the one image of the references that each result's key names."""
    matches = _look_up(keys, load_references(references, settings))
    if not all(matches.values()) and str(references) != DEMO_DATA:
        # The references may also list images that are left without a caption.
        parts = detect_layout(absolute(references), settings, None)
        by_part, *_ = read_parts(parts, keeps_uncaptioned=True)
        matches = _look_up(keys, list(chain.from_iterable(by_part)))
    if any(len(namesakes) > 1 for namesakes in matches.values()):
        paths = _paths_by_id(user_path(results), settings.encoding)
        matches = {key: _nearest(paths.get(key, photo_path(key)), matches[key]) for key in keys}
    unknown = [key for key in keys if not matches[key]]
    if unknown:
        raise InputError(
            f"{results}: these ids are not in {references}: {short_list(unknown)}. Check that the "
            "references are for the same images."
        )
    ambiguous = [key for key in keys if len(matches[key]) > 1]
    if ambiguous:
        raise InputError(
            f"{references}: several images answer to {short_list(ambiguous)}. "
            "Give one split's file."
        )
    examples = [matches[key][0] for key in keys]
    counts = Counter(map(id, examples))
    repeated = dict.fromkeys(example.id for example in examples if counts[id(example)] > 1)
    if repeated:
        raise InputError(
            f"{results}: these ids are repeated: {short_list(repeated)}. Keep one of each."
        )
    return examples


def _look_up(keys: Sequence[str], examples: list[Example]) -> dict[str, list[Example]]:
    """Returns the examples that each key matches: by id, else by file name, else loosely."""
    by_id = defaultdict(list)
    by_name = defaultdict(list)
    for example in examples:
        by_id[str(example.id)].append(example)
        for name in {example.photo.name, example.photo.as_posix()}:
            by_name[name].append(example)
    by_key = {key: by_id[key] or by_name[key] for key in keys}
    by_bare_id = defaultdict(list)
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
