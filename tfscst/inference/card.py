"""Writes a model card in Hugging Face's format: Markdown, after YAML metadata."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from tfscst.config.decoders import PretrainedSettings
from tfscst.config.settings import BUILTIN_ENCODERS, Config
from tfscst.runs.contents import HeldOutScores
from tfscst.runs.model_refs import ModelRef, confidence_check
from tfscst.runs.older_formats.folders import updated_card
from tfscst.runs.stage_refs import signature
from tfscst.support import hub
from tfscst.support.errors import InputError
from tfscst.support.files import read_text
from tfscst.support.importing import is_import_path
from tfscst.support.terminal import comparison_with_people, printable, score_cells
from tfscst.text.metrics.scorer import against_people

_TASK = "image-to-text"
_METRICS = {"CIDEr": "CIDEr", "Bleu_4": "BLEU-4", "ROUGE_L": "ROUGE-L", "METEOR": "METEOR"}
# The Hugging Face cache may hold a model's weights without its card.
_LICENCES = {
    "hf://facebook/dinov2-small": "apache-2.0",
    "hf://google/siglip-base-patch16-224": "apache-2.0",
    "hf://google/siglip2-base-patch16-224": "apache-2.0",
    "hf://google/siglip2-large-patch16-256": "apache-2.0",
    "hf://HuggingFaceTB/SmolVLM-256M-Instruct": "apache-2.0",
    "hf://HuggingFaceTB/SmolVLM-500M-Instruct": "apache-2.0",
}


def model_card(members: Sequence[ModelRef], name: str, packed_base: str | None = None) -> str:
    """Returns the card of a model, or of an ensemble's members in turn. It names no local path.

    A packed model keeps the card that it came with.

    Args:
        packed_base: what a pack's config calls its base model, if the card is for a pack.
    """
    first, *others = members
    if first.run and first.run.is_packed and not others:
        with suppress(InputError):
            return updated_card(read_text(first.run.path / hub.CARD_FILE))
    from jinja2 import Environment, PackageLoader, StrictUndefined  # slow to import

    templates = Environment(
        loader=PackageLoader("tfscst.inference"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"code": _as_code, "yaml": _as_yaml}
    described = [_describe(member) for member in members]
    template = templates.get_template("card.md.jinja")
    adapter = _describe_adapter(first.config, packed_base)
    metadata = _metadata(name, described, is_adapter=bool(adapter))
    return template.render(name=name, members=described, metadata=metadata, adapter=adapter)


def _describe_adapter(config: Config, base: str | None) -> dict[str, str] | None:
    """Returns Python expressions for the card's example of peft, if the pack is an adapter."""
    decoder = config.decoder
    if not (base and isinstance(decoder, PretrainedSettings)) or decoder.image_layer:
        return None
    source = f'f"{{folder}}/{base}"'
    if base.startswith(hub.HUB_PREFIX):
        repository, _, revision = base.removeprefix(hub.HUB_PREFIX).partition("@")
        source = f"{json.dumps(repository)}, revision={json.dumps(revision or 'main')}"
    return {"base": source, "prompt": json.dumps(decoder.prompt), "length": str(decoder.max_length)}


def _describe(member: ModelRef) -> dict[str, Any]:
    """Returns what the template says of one member."""
    config = member.config
    preset = config.photo_model
    described: dict[str, Any] = {
        "kind": config.decoder.kind,
        "has_own_code": is_import_path(config.decoder.kind),
        "has_adapters": "lora_rank" in config.decoder.model_dump(),
        "preset": preset and _without_folders(preset),
        "is_builtin": preset in BUILTIN_ENCODERS,
        "licence": preset and _licence(preset),
        "vocab_size": len(member.words),
        "max_length": config.decoder.max_length,
        "check": confidence_check([member]),
        "training_photos": 0,
    }
    if not (member.run and member.metadata):
        return described

    results = member.run.results()
    stages = list(results)[: list(results).index(member.stage) + 1]  # up to the member's own
    scores = {name: results[name].best_scores or {} for name in stages if results[name].can_caption}
    metrics = {key: label for key, label in _METRICS.items() if key in scores[member.stage]}
    validation_photos = None
    with suppress(InputError):
        by_photo = member.run.image_scores(member.stage, member.result.best_epoch or 0)
        validation_photos = len(by_photo.CIDEr)
    photos = member.run.validation_photos()
    written = member.run.epoch_captions(member.stage, member.result.best_epoch or 0)
    people = {}
    if written and len(written.captions) == len(photos):
        people = against_people([photo["references"] for photo in photos], written.captions)
    test = member.run.test_scores().get(member.stage)
    paths = [data.path or "" for data in (config.data, *config.more_data)]
    beam = member.settings.validation_beam
    return described | {
        "is_demo": member.is_demo,
        "dataset": "demo" if config.is_demo else " and ".join(map(_without_folders, paths)),
        "started_from": config.init_from and _without_folders(config.init_from),
        "labeller": config.labeller and _without_folders(config.labeller),
        "model_labelled": member.metadata.model_labelled,
        "training_photos": sum(member.metadata.photo_suffixes.values()),
        "validation_photos": validation_photos,
        "metrics": metrics,
        "scores": {key: scores[member.stage][key] for key in metrics},
        "rows": {name: score_cells(scores[name], metrics) for name in scores},
        "signature": signature([member.settings], beam, member.metadata.tokenizer),
        "for_scale": comparison_with_people(people),
        "test": test and _describe_test(test),
        "settings": _settings(config, stages),
    }


def _describe_test(test: HeldOutScores) -> dict[str, Any]:
    keys = [key for key in _METRICS if key in test.scores]
    return {
        "photos": test.images,
        "labels": [_METRICS[key] for key in keys],
        "cells": score_cells(test.scores, keys),
        "for_scale": comparison_with_people(test.scores),
        "signature": test.signature,
    }


def _metadata(name: str, members: Sequence[dict[str, Any]], is_adapter: bool) -> str:
    """Returns the YAML by which the Hub lists a model."""
    from huggingface_hub import EvalResult, ModelCardData  # slow to import

    presets = dict.fromkeys(hub.without_revision(str(member["preset"])) for member in members)
    on_hub = [
        each.removeprefix(hub.HUB_PREFIX) for each in presets if each.startswith(hub.HUB_PREFIX)
    ]
    only, *others = members
    results = [
        EvalResult(
            task_type=_TASK,
            dataset_type=only["dataset"],
            dataset_name=only["dataset"],
            dataset_split="validation",
            metric_type=key.lower(),
            metric_name=only["metrics"][key],
            metric_value=round(100 * score, 1),
        )
        for key, score in ({} if others else only.get("scores", {})).items()
    ]
    return ModelCardData(
        library_name="peft" if is_adapter else "tfscst",
        pipeline_tag=_TASK,
        tags=["image-captioning", "tfscst", "tensorflow", "keras"],
        base_model=on_hub or None,
        model_name=name,
        eval_results=results or None,
    ).to_yaml()


def _settings(config: Config, stages: Sequence[str]) -> dict[str, Any]:
    """Returns the settings that differ from their defaults, without those that hold paths."""

    def changed(section: BaseModel) -> dict[str, Any]:
        return section.model_dump(mode="json", exclude={"preset"}, exclude_defaults=True)

    return {
        "seed": config.seed,
        "encoder": changed(config.encoder),
        "decoder": {"kind": config.decoder.kind} | changed(config.decoder),
        "decoding": changed(config.decoding),
        "stages": {name: changed(config.stages[name]) for name in stages},
    }


def _without_folders(name: str) -> str:
    return Path(name).name if Path(name).is_absolute() else name


def _licence(preset: str) -> str | None:
    """Returns the licence that a base model's own card declares, if that is at hand."""
    folder = hub.cached_folder(preset) if preset.startswith(hub.HUB_PREFIX) else Path(preset)
    if folder:
        with suppress(InputError, yaml.YAMLError, StopIteration, KeyError, TypeError):
            return str(next(yaml.safe_load_all(read_text(folder / hub.CARD_FILE)))["license"])
    return _LICENCES.get(hub.without_revision(preset))


def _as_code(text: object) -> str:
    """Returns Markdown in which users' text stays text."""
    return "`" + printable(text).replace("`", "'").replace("\n", " ") + "`"


def _as_yaml(values: dict[str, Any]) -> str:
    kept = {key: value for key, value in values.items() if value != {}}
    return yaml.safe_dump(kept, sort_keys=False, allow_unicode=True).strip()
