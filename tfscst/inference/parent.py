"""Measures what fine-tuning has cost on the data that the first weights were trained on."""

from tfscst.config.decoding import DecodingSettings
from tfscst.data.datasets import require_photos
from tfscst.data.run_datasets import evaluation_data, for_tokenizer
from tfscst.inference.leakage import PhotoIndex, training_photos
from tfscst.inference.loader import ModelLoader
from tfscst.runs.folder import ParentScores, RunFolder
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.stage_refs import open_captioner
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError
from tfscst.support.terminal import log, muted, readable_score
from tfscst.text.metrics.metrics import Scorer

_NOTABLE_FALL = 0.05


def score_on_parents_data(run: RunFolder, loader: ModelLoader) -> None:
    """Stores the CIDEr on the validation photos of the run's `init_from`, if those are others."""
    can_caption = any(result.can_caption for result in run.results().values())
    if not (name := run.config().init_from if can_caption else None):
        return
    child = ModelRef.of_stage(open_captioner(run.path))
    stored = run.parent_scores()
    if stored and (stored.stage, stored.epoch) == (child.stage, child.result.best_epoch):
        return
    try:
        parent = ModelRef.of_stage(open_captioner(name))
        if (parent.dataset or {})["val"] == (child.dataset or {})["val"]:
            return
        scores = _measure(child, parent, loader)
    except InputError as error:
        log.info(f"What fine-tuning cost on the data of {name} is not measured. {error}")
        return
    run.write_parent_scores(scores)
    if scores.after < (1 - _NOTABLE_FALL) * scores.before:
        before, after = (readable_score("CIDEr", each) for each in (scores.before, scores.after))
        log.warning(
            f"On the validation photos of {name}, CIDEr fell from {before} to {after}. To keep "
            "what it knew, train on its data too, by giving --data twice."
        )


def _measure(child: ModelRef, parent: ModelRef, loader: ModelLoader) -> ParentScores:
    """Decodes as the parent's validation did, so that its recorded score is the one to compare."""
    with muted():
        dataset = evaluation_data(parent)
    if dataset.digests() != parent.dataset:
        raise InputError(f"{dataset.source} has changed since then.")
    require_photos(dataset, ["val"])
    cache_root = cache_folder(child.config.cache_dir)
    validation = PhotoIndex.of(
        dataset.split("val"), parent.config.data.features, cache_root, exact=True
    )
    if validation.found_in(training_photos(child)).any():
        raise InputError("This run has trained on some of its validation photos.")
    model = loader.load([child], parent.config.data.features)
    examples, cached = model.features_of(
        for_tokenizer(dataset.split("val"), parent.metadata), "val"
    )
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
