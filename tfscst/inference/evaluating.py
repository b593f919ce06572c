"""Scores a model on a split, for `evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from tfscst.config.decoding import DecodingOptions, DecodingSettings
from tfscst.data.datasets import require_photos, warn_of_skipped
from tfscst.data.examples import Dataset, Example
from tfscst.data.pixels.pixel_range import with_shared_range
from tfscst.data.run_datasets import (
    GivenDataset,
    evaluation_data,
    for_tokenizer,
    input_files,
    unsplit_data,
)
from tfscst.inference.leakage import without_training_photos
from tfscst.inference.loader import ModelLoader
from tfscst.inference.match import Matcher, check_has_photos, check_judgeable
from tfscst.inference.match_confidence import MatchRater
from tfscst.inference.report.evaluated import Evaluated, StageCaptions, write_per_image
from tfscst.inference.results import write_results
from tfscst.runs.contents import HeldOutScores
from tfscst.runs.model_refs import ModelRef, confidence_check
from tfscst.runs.outputs import Output
from tfscst.runs.stage_refs import signature
from tfscst.runs.summary import caption_hashes
from tfscst.support.errors import InputError
from tfscst.support.files import user_path
from tfscst.support.tables import check_table_name
from tfscst.support.terminal import log, muted
from tfscst.text.metrics.scorer import Scorer, against_people
from tfscst.text.treebank import tokenizer_name

_NO_GROUP = "(none)"


def evaluate_model(
    members: Sequence[ModelRef],
    data: GivenDataset,
    loader: ModelLoader,
    *,
    options: DecodingOptions,
    split: str,
    group_by: str | None,
    results: str | Path | None,
    per_image: str | Path | None,
    report: str | Path | None,
    match: bool,
    overwrite: bool,
) -> dict[str, Any]:
    """Returns the scores, and writes the files asked for. See `CaptionEstimator.evaluate`."""
    first = members[0]
    if data.features and not any(member.config.data.features for member in members):
        raise InputError(f"{first.name} was trained on photos, so it cannot read --features.")
    dataset = evaluation_data(first, data)
    own_dataset = dataset if dataset.digests() == first.dataset else None
    features = data.features or dataset.found_features
    paths = {"--results": results, "--per-image": per_image, "--report": report}
    outputs = {key: Output(user_path(path), key, overwrite) for key, path in paths.items() if path}
    _check_names(outputs)
    configs = [member.config.with_features(features) for member in members]
    for output in outputs.values():
        output.check(input_files(configs, dataset))

    examples, about_split = _examples_to_score(members, dataset, split, data)
    members = with_shared_range(members, (example.photo for example in examples))
    if match:
        for member in members:
            check_has_photos(member.config.data.features)
        check_judgeable(caption for example in examples for caption in example.captions)
    group_of = _read_groups(first, data, group_by) if group_by else None

    options = options.model_copy(update={"sample": min(options.sample, 1)})
    settings = loader.decoding(members, options, own_dataset=own_dataset, features=features)
    examples, cached = loader.load(members, features).features_of(examples, about_split["split"])
    matcher = None
    if match:
        matcher = Matcher(members[0].config, loader.load(members).sources)
        embeddings = matcher.photos(examples)

    def captions_of(ensemble: Sequence[ModelRef]) -> StageCaptions:
        # Nothing else refers to the model, so the loader can free it for another stage's.
        model = loader.load(ensemble, features)
        written = model.caption_features(cached, settings)
        check = confidence_check(ensemble)
        if matcher:
            rater = MatchRater(ensemble, matcher)
            written = rater.rated(written, np.stack([embeddings[each.photo] for each in examples]))
            check = rater.check
        return StageCaptions(
            stage=ensemble[0].stage,
            captions=[caption.text for caption in written],
            texts=model.for_people(written),
            confidences=_all_or_none([caption.confidence for caption in written]),
            unfamiliar=_all_or_none([caption.unfamiliar for caption in written]),
            matches=_all_or_none([caption.match for caption in written]),
            check=check,
        )

    chosen = captions_of(members)
    if results:
        with outputs["--results"].replacing() as path:
            write_results(path, examples, chosen.captions)
    scores = _scores(members, examples, chosen, settings, own_dataset) | about_split
    if own_dataset and scores["split"] == "test" and len(members) == 1 and not options.sample:
        _keep_test_scores(first, scores)

    stages = [chosen]
    if (report or per_image) and len(members) == 1:  # these show a run's stages side by side
        stages = [
            chosen if member.stage == first.stage else captions_of([member])
            for member in members[0].all_stages()
        ]
    evaluated = Evaluated(
        model=first.export_name,
        split=scores["split"],
        dataset=_dataset_name(first, dataset, data),
        members=len(members),
        is_own_validation=bool(own_dataset) and scores["split"] == "val",
        examples=examples,
        stages=stages,
        stage=first.stage,
        scores=scores,
        group_by=group_by,
        groups=[group_of.get(each.photo) or _NO_GROUP for each in examples] if group_of else None,
        run=first.run,
        encoder=members[0].config.encoder,
    )
    if per_image:
        with outputs["--per-image"].replacing() as path:
            write_per_image(evaluated, path)
    if report:
        from tfscst.inference.report.page import write_report  # slow to import

        with outputs["--report"].replacing() as path:
            write_report(evaluated, path)
    if group_by:
        scores["groups"] = {
            name: {"images": len(indices), "CIDEr": evaluated.mean_cider(indices)}
            for name, indices in evaluated.photos_by_group.items()
        }
    return scores


def _dataset_name(model: ModelRef, dataset: Dataset, given: GivenDataset) -> str:
    if given.path:
        return dataset.source.name
    if model.is_demo:
        return "the demo's generated scenes"
    more = (Path(str(settings.path)).name for settings in model.config.more_data)
    return " and ".join([dataset.source.name, *more])


def _all_or_none(values: list[Any]) -> list[Any] | None:
    return None if None in values else values


def _check_names(outputs: dict[str, Output]) -> None:
    if "--per-image" in outputs:
        check_table_name(outputs["--per-image"].path, "--per-image")
    report = outputs.get("--report")
    if report and report.path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {report.path}: end the name in .html.")
    for one, other in combinations(outputs.values(), 2):
        if one.target == other.target:
            raise InputError(
                f"{one.option} and {other.option} both name {one.path}. Choose two files."
            )


def _examples_to_score(
    members: Sequence[ModelRef], dataset: Dataset, split: str, given: GivenDataset
) -> tuple[list[Example], dict[str, Any]]:
    """Returns the examples, and the keys of the scores that say which they are."""
    keeps_training_photos = split in ("train", "all")
    if not (dataset.has_own_splits or "val" in dataset.split_sizes()):
        log.info(f"{dataset.source} names no splits, so it is scored as a whole.")
        split = "all"
    require_photos(dataset, [split])
    examples = dataset.split(split)
    about: dict[str, Any] = {}
    if not keeps_training_photos:
        examples, about = without_training_photos(members, dataset, split, given)
    warn_of_skipped(dataset.skipped)
    return for_tokenizer(examples, members[0].metadata), {"split": split, **about}


def _read_groups(model: ModelRef, data: GivenDataset, column: str) -> dict[Path, str]:
    """Returns each photo's value in a column of the data.

    The data is read again for this, because `data.group_by` would also change its splits.
    """
    overrides = {**data.overrides, "data.group_by": column, "data.limit": None}
    try:
        with muted():
            examples = unsplit_data(model, replace(data, overrides=overrides)).examples
    except InputError as error:
        raise InputError(f"--group-by {column}: {error}") from None
    return {example.photo: ", ".join(dict.fromkeys(example.groups)) for example in examples}


def _scores(
    members: Sequence[ModelRef],
    examples: Sequence[Example],
    written: StageCaptions,
    settings: DecodingSettings,
    own_dataset: Dataset | None,
) -> dict[str, Any]:
    references = [example.captions for example in examples]
    scores = Scorer(references).all_scores(written.captions)
    scores |= against_people(references, written.captions)
    seen = members[0].summary.captions if members[0].summary else None
    if seen is None and own_dataset:
        seen = caption_hashes(text for each in own_dataset.split("train") for text in each.captions)
    if seen is not None:
        scores["novel_captions"] = float(np.mean(~np.isin(caption_hashes(written.captions), seen)))
    if written.unfamiliar is not None:
        scores["unfamiliar"] = float(np.mean(written.unfamiliar))
    if written.matches is not None:
        scores["match"] = float(np.mean(written.matches))
    if written.check and written.check.auc is not None:
        scores["confidence_AUC"] = written.check.auc
    stages = [member.settings for member in members]
    signed = signature(
        stages, settings.beam, tokenizer_name(references), settings.options.describe()
    )
    about = {"images": len(examples), "stage": written.stage, "beam": settings.beam}
    return {**scores, **about, "signature": signed}


def _keep_test_scores(model: ModelRef, scores: dict[str, Any]) -> None:
    """Stores the scores with the model's run. A packed model stays as it was published."""
    if not model.run or model.run.is_packed:
        return
    kept = HeldOutScores(
        epoch=model.result.best_epoch,
        images=scores["images"],
        scores={key: value for key, value in scores.items() if isinstance(value, float)},
        signature=scores["signature"],
    )
    try:
        model.run.add_test_scores(model.stage, kept)
    except OSError as error:
        log.info(f"The test scores are not stored with {model.name}: {error.strerror}.")
