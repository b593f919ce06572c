"""Files in COCO's results format: writing them, and scoring them against any layout."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfscst.data.examples import Example
from tfscst.data.loading import load_references
from tfscst.data.readers.base import AnnotationFile, check_length
from tfscst.evaluation.metrics import Scorer
from tfscst.evaluation.signature import signature
from tfscst.support.errors import InputError, some
from tfscst.support.files import parse_json, user_path, write_text


def score_results(results: str | Path, references: str | Path) -> dict[str, Any]:
    """Scores the images that `results` names, by id or by file name."""
    captions = _read_results(AnnotationFile(user_path(results)))
    by_key = _index(load_references(references))
    if unknown := [key for key, _ in captions if key not in by_key]:
        raise InputError(
            f"{results}: these ids are not in {references}: {some(unknown)}. Check that the "
            "references are for the same images."
        )
    if ambiguous := [key for key, _ in captions if len(by_key[key]) > 1]:
        raise InputError(
            f"{references}: several images answer to {some(ambiguous)}. Give one split's file."
        )
    examples = [by_key[key][0] for key, _ in captions]
    counts = Counter(example.where for example in examples)
    if repeated := {example.id: None for example in examples if counts[example.where] > 1}:
        raise InputError(f"{results}: these ids are repeated: {some(repeated)}. Keep one of each.")
    scorer = Scorer([example.captions for example in examples])
    scores = scorer.all_scores([caption for _, caption in captions])
    return {**scores, "images": len(examples), "signature": signature()}


def write_results(path: str | Path, examples: Sequence[Example], captions: Sequence[str]) -> None:
    """Writes ASCII, because the official scorer reads the file in the locale's encoding."""
    pairs = zip(examples, captions, strict=True)
    records = [{"image_id": example.id, "caption": caption} for example, caption in pairs]
    write_text(user_path(path), json.dumps(records) + "\n")


def _read_results(file: AnnotationFile) -> list[tuple[str, str]]:
    records = parse_json(file.text, file.path)
    if not isinstance(records, list) or not records:
        raise InputError(f'{file.path}: results are a list: [{{"image_id": 1, "caption": "..."}}].')
    captions = []
    for index, record in enumerate(records):
        where = f"{file.path}, item {index}"
        image_id = file.value(record, "image_id", int | str, where)
        caption = file.value(record, "caption", str, where)
        check_length(caption, where)
        captions.append((str(image_id), caption))
    return captions


def _index(examples: list[Example]) -> dict[str, list[Example]]:
    """Lists the images that answer to each key. Ids win over file names."""
    by_id: dict[str, list[Example]] = {}
    by_name: dict[str, list[Example]] = {}
    for example in examples:
        by_id.setdefault(str(example.id), []).append(example)
        for name in {example.photo.name, example.photo.as_posix()}:
            by_name.setdefault(name, []).append(example)
    return by_name | by_id
