"""Writes a model card in Hugging Face's format: Markdown, after YAML metadata."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tfscst.config.settings import DEMO_ENCODER, Config
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.signature import signature
from tfscst.support import hub
from tfscst.support.errors import InputError
from tfscst.support.files import read_text
from tfscst.support.importing import is_import_path
from tfscst.support.terminal import printable, score_cells

_METRICS = {"CIDEr": "CIDEr", "Bleu_4": "BLEU-4", "ROUGE_L": "ROUGE-L", "METEOR": "METEOR"}
# Whatever is packed or exported from such a model no longer holds those vectors.
_OF_PACKED_FORMAT_1 = (
    "  For that mark, the model holds one feature vector each of some training photos.\n"
)
# A cache that was filled for a model's weights need not hold its card.
_LICENCES = {
    "hf://facebook/dinov2-small": "apache-2.0",
    "hf://google/siglip-base-patch16-224": "apache-2.0",
    "hf://HuggingFaceTB/SmolVLM-256M-Instruct": "apache-2.0",
}


def model_card(members: Sequence[ModelRef], name: str) -> str:
    """Returns the card of a model, or of an ensemble's members in turn. It names no local path.

    A packed model keeps the card that it came with.
    """
    first, *others = members
    if first.run and first.run.is_packed and not others:
        with suppress(InputError):
            return read_text(first.run.path / hub.CARD_FILE).replace(_OF_PACKED_FORMAT_1, "")
    from jinja2 import Environment, PackageLoader, StrictUndefined  # slow to import

    templates = Environment(
        loader=PackageLoader("tfscst.inference", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"code": _as_code, "yaml": _as_yaml}
    described = list(map(_describe, members))
    metadata = _metadata(name, described)
    return templates.get_template("card.md.jinja").render(
        name=name, members=described, metadata=metadata
    )


def _describe(member: ModelRef) -> dict[str, Any]:
    config, metadata, run = member.config, member.metadata, member.run
    preset = config.photo_model
    stages = run.results() if run else {}
    names = list(stages)[: list(stages).index(member.stage) + 1] if run else []
    validated = None
    if run:
        with suppress(InputError):
            validated = len(run.image_scores(member.stage, member.result.best_epoch or 0).CIDEr)
    best = {name: stages[name].best_scores or {} for name in names if stages[name].can_caption}
    metrics = {key: label for key, label in _METRICS.items() if key in best.get(member.stage, {})}
    return {
        "kind": config.decoder.kind,
        "has_own_code": is_import_path(config.decoder.kind),
        "is_adapter": bool(config.decoder.base_model),
        "is_demo": member.is_demo,
        "preset": preset and _without_folders(preset),
        "is_random": bool(preset and preset.startswith(DEMO_ENCODER)),
        "licence": preset and _licence(preset),
        "dataset": _dataset_name(config),
        "started_from": config.init_from and _without_folders(config.init_from),
        "training_photos": sum(metadata.photo_suffixes.values()) if metadata else 0,
        "validation_photos": validated,
        "words": len(member.vocabulary.words),
        "max_length": config.decoder.max_length,
        "is_calibrated": bool(member.summary and member.result.calibration),
        "metrics": metrics,
        "scores": {key: best[member.stage][key] for key in metrics},
        "rows": {name: score_cells(scores, metrics) for name, scores in best.items()},
        "signature": metadata
        and signature([member.settings], member.settings.validation_beam, metadata.tokenizer),
        "settings": _settings(config, names),
    }


def _metadata(name: str, members: Sequence[dict[str, Any]]) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "library_name": "tfscst",
        "pipeline_tag": "image-to-text",
        "tags": ["image-captioning", "tensorflow", "keras"],
    }
    presets = dict.fromkeys(hub.without_revision(str(member["preset"])) for member in members)
    if on_hub := [
        each.removeprefix(hub.HUB_PREFIX) for each in presets if each.startswith(hub.HUB_PREFIX)
    ]:
        metadata["base_model"] = on_hub
    if len(members) == 1 and (only := members[0])["scores"]:
        result = {
            "task": {"type": "image-to-text"},
            "dataset": {"type": only["dataset"], "name": only["dataset"], "split": "validation"},
            "metrics": [
                {"type": key.lower(), "name": only["metrics"][key], "value": round(100 * score, 1)}
                for key, score in only["scores"].items()
            ],
        }
        metadata["model-index"] = [{"name": name, "results": [result]}]
    return metadata


def _settings(config: Config, stages: Sequence[str]) -> dict[str, Any]:
    """Returns the settings that differ from their defaults, without those that hold paths."""
    decoder = config.decoder.model_dump(mode="json", exclude={"preset"}, exclude_defaults=True)
    return {
        "seed": config.seed,
        "encoder": config.encoder.model_dump(
            mode="json", exclude={"preset"}, exclude_defaults=True
        ),
        "decoder": {"kind": config.decoder.kind} | decoder,
        "decoding": config.decoding.model_dump(exclude_defaults=True),
        "stages": {
            name: config.stages[name].model_dump(mode="json", exclude_defaults=True)
            for name in stages
        },
    }


def _dataset_name(config: Config) -> str:
    paths = [config.data.path or "", *(source.path or "" for source in config.more_data)]
    return "demo" if config.is_demo else " and ".join(map(_without_folders, paths))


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
