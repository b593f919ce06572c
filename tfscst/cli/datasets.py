"""Prints how a dataset is understood, for `data`, and what is cached of data, for `cache`."""

import shlex
import time
from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from tfscst.cli.printing import show, show_json, show_table
from tfscst.config.settings import Config
from tfscst.data.caption_statistics import summarize_text
from tfscst.data.datasets import load_dataset, require_photos
from tfscst.data.examples import Dataset
from tfscst.data.names import common_folder
from tfscst.data.unlabelled import uncaptioned_beside
from tfscst.support.cache_folder import cache_folder
from tfscst.support.files import absolute
from tfscst.support.hub import without_revision
from tfscst.support.terminal import log, readable_score, readable_size

_SHOWN_SKIPS = 10
_SHOWN_TYPOS = 10
_SHOWN_MATCHES = 20
_SIGLIP_SIZE = 768  # another encoder's size is known only once TensorFlow has loaded it
_BYTES_A_VALUE = 2

Matches = list[list[float] | None]
"""For each example, the match of each caption, or None if the photo cannot be read."""


def describe_dataset(config: Config, as_json: bool, as_list: bool, match: bool) -> None:
    """Loads the config's dataset and prints a summary, or with `as_list` a line for each image."""
    dataset = load_dataset(config.data, config.cache_dir)
    num_regions = config.encoder.grid**2
    size = _SIGLIP_SIZE
    features = config.data.features or dataset.found_features
    if features:
        from tfscst.features.ready import ReadyFeatures  # NumPy is slow to import

        ready = ReadyFeatures(absolute(features), cache_folder(config.cache_dir))
        num_regions = ready.usual_regions
        size = ready.size
        for split in dataset.split_sizes():
            ready.mark_lacking(dataset.split(split))
        dataset.set_lost_aside()
    require_photos(dataset, ["train", "val"] if dataset.examples else ["all"])
    matches = _matches(dataset, config, features) if match else None
    if as_list:
        _list_examples(dataset, matches)
        return
    splits = dataset.split_sizes()
    cached = config.encoder.training_views * splits.get("train", 0) + splits.get("val", 0)
    summary: dict[str, Any] = {
        "images": len(dataset.examples),
        "captions": sum(len(example.captions) for example in dataset.examples),
        "splits": splits,
        "skipped": [entry._asdict() for entry in dataset.skipped],
        "layout": dataset.layout,
        "notes": dataset.notes,
        **summarize_text(dataset, config),
        "feature_bytes": cached * (1 + num_regions) * size * _BYTES_A_VALUE,
    }
    if matches:
        summary |= _worst_matches(dataset, matches)
    uncaptioned = [] if features else uncaptioned_beside(dataset)
    summary["uncaptioned"] = len(uncaptioned)
    if as_json:
        show_json(summary)
    else:
        ready_made = f", at {num_regions} regions of {size:,} values a photo" if features else ""
        _show_summary(dataset, summary, ready_made)
        if uncaptioned:
            _suggest_distilling(dataset, uncaptioned)
        if "match" in summary:
            _show_worst_matches(summary)


def _show_summary(dataset: Dataset, summary: Mapping[str, Any], shape: str) -> None:
    lengths = summary["lengths"]
    vocabulary = summary["vocabulary"]
    unit = "words" if summary["tokenizer"] == "ptb" else "characters or words"
    lines = {
        "Images": f"{summary['images']:,}, with {summary['captions']:,} captions",
        "Splits": ", ".join(f"{name} {count:,}" for name, count in summary["splits"].items()),
        "Lengths": f"{lengths['min']} to {lengths['max']} {unit}, median {lengths['median']}",
        "Vocabulary": f"{vocabulary['words']:,} {unit}",
    }
    if lengths["over_limit"]:
        lines["Lengths"] += (
            f". Over {lengths['limit']} (decoder.max_length), and shortened for XE: "
            f"{lengths['over_limit']:,}"
        )
    dropped = vocabulary["commonest_dropped"]
    if dropped:
        listed = ", ".join(f"{word} ({count})" for word, count in dropped.items())
        share = f"{vocabulary['unknown_rate']:.1%}"
        lines["Too rare"] = f"A new decoder leaves out {share} of the text, such as {listed}"
    typos = [f"{word} ({meant}?)" for word, meant in vocabulary["possible_typos"].items()]
    if typos:
        more = f". --json lists all {len(typos):,}" if len(typos) > _SHOWN_TYPOS else ""
        lines["Spelling"] = ", ".join(typos[:_SHOWN_TYPOS]) + more
    lines["Features"] = f"About {readable_size(summary['feature_bytes'])} in the cache{shape}"
    show(f"{dataset.source}: {dataset.layout}")
    for label, line in lines.items():
        show(f"  {label:10}  {line}")
    for note in dataset.notes:
        show(note)
    if dataset.skipped:
        more = ", of which --json lists all" if len(dataset.skipped) > _SHOWN_SKIPS else ""
        show(f"Skipped {len(dataset.skipped):,}{more}:")
        for where, why in dataset.skipped[:_SHOWN_SKIPS]:
            show(f"  {where}: {why}")


def _suggest_distilling(dataset: Dataset, photos: Sequence[Path]) -> None:
    command = ["tfscst", "fit", "distill", "--data", dataset.source]
    if dataset.images:
        command += ["--images", dataset.images]
    command += ["--unlabelled", common_folder(photos)]
    show(f"Photos beside it that have no captions: {len(photos):,}. To learn from those too:")
    show(f"  {shlex.join(map(str, command))}")


def _show_worst_matches(summary: Mapping[str, Any]) -> None:
    mean = readable_score("match", summary["match"])
    show(f"The training captions' mean match is {mean} (×100). These fit their photos worst:")
    for row in summary["worst_matches"][:_SHOWN_MATCHES]:
        show(f"  {readable_score('match', row['match']):>5}  {row['image']}  {row['caption']}")
    show("`tfscst review --data` shows them for you to correct.")


def _matches(dataset: Dataset, config: Config, features: str | None) -> Matches:
    from tfscst.data.pixels.pixel_range import with_pixel_range
    from tfscst.inference.match import Matcher, check_has_photos, check_judgeable

    check_has_photos(features)
    check_judgeable(caption for example in dataset.examples for caption in example.captions)
    return Matcher(with_pixel_range(config, dataset.examples)).scores(dataset.examples)


def _worst_matches(dataset: Dataset, matches: Matches) -> dict[str, Any]:
    """Returns the training captions' mean `match`, and their worst tenth, from the very worst."""
    rows = [
        {"image": example.name, "caption": caption, "match": match}
        for example, own in zip(dataset.examples, matches, strict=True)
        if own and example.split == "train"
        for caption, match in zip(example.captions, own, strict=True)
    ]
    if not rows:
        return {}
    rows.sort(key=itemgetter("match"))
    worst = rows[: max(_SHOWN_MATCHES, len(rows) // 10)]
    return {"match": fmean(map(itemgetter("match"), rows)), "worst_matches": worst}


def _list_examples(dataset: Dataset, matches: Matches | None) -> None:
    for note in dataset.notes:
        log.info(note)
    for where, why in dataset.skipped:
        log.warning(f"Skipped {where}: {why}.")
    for index, example in enumerate(dataset.examples):
        row = {"image": str(example.photo), "split": example.split, "captions": example.captions}
        show_json(row | {"match": matches[index]} if matches else row)


def show_cache(root: Path, as_json: bool) -> None:
    """Prints what the cache folder `root` holds, as a table or as JSON."""
    from tfscst.features.cache import COPIES, list_cache, other_bytes

    entries = list_cache(root)
    if as_json:
        show_json(entries)
        return
    show(
        f"{root}: {readable_size(sum(entry['bytes'] for entry in entries))} of features and data, "
        f"and {readable_size(other_bytes(root))} of programs and other files"
    )
    rows = [
        [
            entry["id"],
            COPIES.get(entry["id"]) or without_revision(entry["preset"] or "-"),
            entry["image_size"] or "-",
            entry["grid"] or "-",
            f"{entry['photos']:,}",
            readable_size(entry["bytes"]),
            time.strftime("%Y-%m-%d", time.localtime(entry["last_used"])),
        ]
        for entry in entries
    ]
    if rows:
        show_table(["ID", "Contents", "Side", "Grid", "Photos", "Size", "Last used"], rows)
