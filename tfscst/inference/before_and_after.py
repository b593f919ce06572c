"""Scores a new run against the model that it started from, or whose captions were reviewed."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from statistics import fmean

import numpy as np

from tfscst.config.decoding import DecodingSettings
from tfscst.data.datasets import require_photos
from tfscst.data.examples import Example
from tfscst.data.run_datasets import GivenDataset, evaluation_data, for_tokenizer
from tfscst.inference.leakage import PhotoIndex, training_photos
from tfscst.inference.loader import ModelLoader
from tfscst.inference.review.file import reviewed_model
from tfscst.runs.contents import ParentScores
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import ModelRef, open_to_caption
from tfscst.runs.stage_refs import open_captioner
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError
from tfscst.support.terminal import log, muted, readable_score
from tfscst.text.metrics.scorer import Scorer, interval_of_mean

_NOTABLE_FALL = 0.05  # as a share of the parent's CIDEr


def score_against_reviewed_model(run: RunFolder, loader: ModelLoader) -> None:
    """Stores both models' CIDEr on the run's validation photos, if it has learnt from a review."""
    config = run.config()
    paths = (Path(str(data.path)) for data in reversed([config.data, *config.more_data]))
    name = next(filter(None, map(reviewed_model, paths)), None)
    if not name:
        return
    new = _unscored_model(run, run.review_scores())
    if not new:
        return
    try:
        with muted():
            (old,) = open_to_caption([name], None, trusts_code=False)
            examples = evaluation_data(new).split("val")
        if old.run:
            known = training_photos(old, GivenDataset(config.data.path, config.data.images))
            index = PhotoIndex.of(examples, None, cache_folder(config.cache_dir), exact=True)
            examples = list(compress(examples, ~index.found_in(known)))
            if not known.is_whole:
                log.warning(f"{name} may have been trained on this run's validation photos.")
        if len(examples) < 2:
            raise InputError("It was trained on this run's validation photos.")
        examples, before = _captions(old, examples, loader)
        examples, after = _captions(new, examples, loader)
    except InputError as error:
        log.info(f"The reviewed model, {name}, is not compared with this one. {error}")
        return
    scorer = Scorer([example.captions for example in examples])
    of_old = scorer.cider_by_image([before[example.photo] for example in examples])
    of_new = scorer.cider_by_image([after[example.photo] for example in examples])
    scores = ParentScores(
        parent=name,
        images=len(examples),
        before=fmean(of_old),
        after=fmean(of_new),
        interval=interval_of_mean(np.subtract(of_new, of_old)),
        stage=new.stage,
        epoch=new.result.best_epoch,
    )
    run.write_review_scores(scores)


def _unscored_model(run: RunFolder, stored: ParentScores | None) -> ModelRef | None:
    """Returns the run's best model, or None if it has none or `stored` are that model's scores."""
    if not run.captioning_stages():
        return None
    model = ModelRef.of_stage(open_captioner(run.path))
    is_scored = stored and (stored.stage, stored.epoch) == (model.stage, model.result.best_epoch)
    return None if is_scored else model


def _captions(
    model: ModelRef, examples: Sequence[Example], loader: ModelLoader
) -> tuple[list[Example], dict[Path, str]]:
    """Returns the readable examples, and what `caption` would write for each one's photo."""
    with muted():
        settings = loader.decoding([model], model.config.decoding)
        loaded = loader.load([model])
    readable, features = loaded.features_of(examples, "val")
    written = loaded.caption_features(features, settings)
    return readable, {at.photo: caption.text for at, caption in zip(readable, written, strict=True)}


def score_on_parents_data(run: RunFolder, loader: ModelLoader) -> None:
    """Stores the CIDEr on the validation photos of the run's `init_from`, if those are others.

    That shows how much fine-tuning has made the model forget.
    """
    name = run.config().init_from
    if not name:
        return
    child = _unscored_model(run, run.parent_scores())
    if not child:
        return
    try:
        parent = ModelRef.of_stage(open_captioner(name))
        assert parent.dataset and child.dataset
        if parent.dataset["val"] == child.dataset["val"]:
            return
        scores = _parent_scores(child, parent, loader)
    except InputError as error:
        log.info(f"What fine-tuning cost on the data of {name} is not measured. {error}")
        return
    run.write_parent_scores(scores)
    if scores.after < (1 - _NOTABLE_FALL) * scores.before:
        log.warning(
            f"On the validation photos of {name}, CIDEr fell from "
            f"{readable_score('CIDEr', scores.before)} to {readable_score('CIDEr', scores.after)}. "
            "If this run left that data out, give it as a further --data to keep what it knew."
        )


def _parent_scores(child: ModelRef, parent: ModelRef, loader: ModelLoader) -> ParentScores:
    """Decodes as the parent's validation did, so that its recorded score is the one to compare."""
    with muted():
        dataset = evaluation_data(parent)
    if dataset.digests() != parent.dataset:
        raise InputError(f"{dataset.source} has changed since then.")
    require_photos(dataset, ["val"])
    examples = for_tokenizer(dataset.split("val"), parent.metadata)
    features = parent.config.data.features
    index = PhotoIndex.of(examples, features, cache_folder(child.config.cache_dir), exact=True)
    if index.found_in(training_photos(child)).any():
        raise InputError("This run has trained on some of its validation photos.")
    model = loader.load([child], features)
    examples, cached = model.features_of(examples, "val")
    settings = DecodingSettings(child.config.decoder.max_length, parent.settings.validation_beam)
    captions = [caption.text for caption in model.caption_features(cached, settings)]
    return ParentScores(
        parent=parent.name,
        images=len(examples),
        before=(parent.result.best_scores or {})["CIDEr"],
        after=Scorer([example.captions for example in examples]).scores(captions)["CIDEr"],
        stage=child.stage,
        epoch=child.result.best_epoch,
    )
