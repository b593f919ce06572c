"""Scores a model on a split, and writes the results, the rows and the report that are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from tfscst.inference.leakage import PhotoIndex, training_photos
from tfscst.inference.loader import ModelLoader
from tfscst.inference.report.evaluated import Evaluated, StageCaptions, public_ids
from tfscst.inference.report.per_image import write_per_image
from tfscst.inference.results import write_results
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.outputs import Output
from tfscst.runs.signature import signature
from tfscst.runs.summary import caption_hashes
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError, some
from tfscst.support.tables import check_table_name
from tfscst.support.terminal import log, muted
from tfscst.text.metrics.metrics import Scorer
from tfscst.text.treebank import tokenizer_name

if TYPE_CHECKING:
    from tfscst.inference.caption_writer import Caption
    from tfscst.inference.trained import TrainedModel

_NO_GROUP = "(none)"


@dataclass
class EvaluationJob:
    """One call of `CaptionEstimator.evaluate`, whose arguments these are."""

    members: Sequence[ModelRef]
    options: DecodingOptions
    data: GivenDataset = field(default_factory=GivenDataset)
    split: str = "val"
    group_by: str | None = None
    results: Output | None = None
    per_image: Output | None = None
    report: Output | None = None

    def run(self, loader: ModelLoader) -> dict[str, Any]:
        """Returns the scores, having written the files."""
        first = self.members[0]
        if self.data.features and not any(member.config.data.features for member in self.members):
            raise InputError(f"{first.name} was trained on photos, so it cannot read --features.")
        dataset = evaluation_data(first, self.data)
        features, split = self.data.features or dataset.found_features, self.split
        self._check_outputs(dataset, features)
        if not (dataset.has_own_splits or "val" in dataset.split_sizes()):
            log.info(f"{dataset.source} names no splits, so it is scored as a whole.")
            split = "all"
        require_photos(dataset, [split])
        examples, about_training = self._without_training_photos(dataset, split, features)
        examples = for_tokenizer(examples, first.metadata)
        warn_of_skipped(dataset.skipped)
        self.members = with_shared_range(self.members, (each.photo for each in examples))
        group_of = self._groups()
        own_dataset = dataset if dataset.digests() == first.dataset else None
        settings = loader.decoding(self.members, self.options, 1, features, own_dataset)
        model = loader.load(self.members, features)
        examples, cached = model.features_of(examples, split)
        written = model.caption_features(cached, settings)
        own = _stage_captions(model, first.stage, written)
        del model  # so that the loader can free it for another stage's
        if self.results:
            with self.results.replacing() as path:
                named = [
                    replace(each, id=name)
                    for each, name in zip(examples, public_ids(examples), strict=True)
                ]
                write_results(path, named, own.captions)
        scores = self._scores(examples, written, settings, own_dataset)
        scores |= {"split": split, **about_training}
        if not (self.report or self.per_image or self.group_by):
            return scores

        stages = []
        for member in self._stages_to_show():
            if member.stage == first.stage:
                stages.append(own)
            else:
                other = loader.load([member], features)
                stages.append(
                    _stage_captions(other, member.stage, other.caption_features(cached, settings))
                )
                del other
        flags = [bool(caption.unfamiliar) for caption in written] if own.confidences else None
        groups = group_of and [group_of.get(example.photo, _NO_GROUP) for example in examples]
        evaluated = Evaluated(
            first.export_name,
            split,
            examples,
            stages,
            first.stage,
            scores,
            flags,
            self.group_by,
            groups or None,
            first.run,
            self.members[0].config.encoder,
        )
        self._write(evaluated)
        return scores | ({"groups": _by_group(evaluated)} if self.group_by else {})

    def _without_training_photos(
        self, dataset: Dataset, split: str, features: str | None
    ) -> tuple[list[Example], dict[str, Any]]:
        """Returns the split's photos that no member has learnt from, and keys for the scores."""
        examples = dataset.split(split)
        if self.split in ("train", "all"):
            return examples, {}
        is_trained, unknown = np.zeros(len(examples), bool), []
        for member in (member for member in self.members if member.run):
            known = training_photos(member, self.data)
            if not known.is_whole:
                unknown.append(member.name)
            # A run's own splits stay as they were in training, but for identical files.
            is_own = dataset.digests() == member.dataset
            config = member.config
            source = config.data.features and (features or config.data.features)
            index = PhotoIndex.of(
                examples,
                source,
                cache_folder(config.cache_dir),
                exact=is_own or not len(known.hashes),
            )
            is_trained |= index.found_in(known)
        if is_trained.all():
            raise InputError(
                f"{dataset.source}: the model was trained on all {len(examples):,} of the photos "
                "to be scored. Give other photos, or add --split all to score these all the same."
            )
        if count := int(is_trained.sum()):
            log.info(f"Left out {count:,} of {len(examples):,} photos, which were trained on.")
        if unknown:
            log.warning(
                f"{some(unknown)} has no record of all its training photos, so these scores may "
                "include training photos."
            )
        about = {"training_photos_left_out": count, "may_include_training_photos": bool(unknown)}
        return list(compress(examples, ~is_trained)), about

    def _check_outputs(self, dataset: Dataset, features: str | None) -> None:
        if self.per_image:
            check_table_name(self.per_image.path, self.per_image.option)
        if self.report and self.report.path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report {self.report.path}: end the name in .html.")
        outputs = [output for output in (self.results, self.per_image, self.report) if output]
        for one, other in combinations(outputs, 2):
            if one.target == other.target:
                raise InputError(
                    f"{one.option} and {other.option} both name {one.path}. Choose two files."
                )
        configs = [member.config.with_features(features) for member in self.members]
        for output in outputs:
            output.check(input_files(configs, dataset))

    def _groups(self) -> dict[Path, str] | None:
        """Returns each photo's value in the column `group_by`.

        The data is read again for this, because `data.group_by` would also change its splits.
        """
        if not self.group_by:
            return None
        overrides = {**self.data.overrides, "data.group_by": self.group_by, "data.limit": None}
        try:
            with muted():
                grouped = unsplit_data(
                    self.members[0], replace(self.data, overrides=overrides)
                ).examples
        except InputError as error:
            raise InputError(f"--group-by {self.group_by}: {error}") from None
        return {each.photo: ", ".join(dict.fromkeys(each.groups)) or _NO_GROUP for each in grouped}

    def _scores(
        self,
        examples: Sequence[Example],
        written: Sequence["Caption"],
        settings: DecodingSettings,
        own_dataset: Dataset | None,
    ) -> dict[str, Any]:
        first, captions = self.members[0], [caption.text for caption in written]
        scores = Scorer([example.captions for example in examples]).all_scores(captions)
        seen = first.summary.captions if first.summary else None
        if seen is None and own_dataset:
            seen = caption_hashes(
                text for each in own_dataset.split("train") for text in each.captions
            )
        if seen is not None:
            scores["novel_captions"] = float(np.mean(~np.isin(caption_hashes(captions), seen)))
        if written[0].unfamiliar is not None:
            scores["unfamiliar"] = sum(bool(each.unfamiliar) for each in written) / len(written)
        tokenizer = tokenizer_name(example.captions for example in examples)
        stages = [member.settings for member in self.members]
        signed = signature(stages, settings.beam, tokenizer, settings.options.describe())
        about = {"images": len(examples), "stage": first.stage, "beam": settings.beam}
        return {**scores, **about, "signature": signed}

    def _stages_to_show(self) -> Sequence[ModelRef]:
        """Returns the stages whose captions stand side by side. An ensemble stands alone."""
        shows_all = (self.report or self.per_image) and len(self.members) == 1
        return self.members[0].all_stages() if shows_all else self.members[:1]

    def _write(self, evaluated: Evaluated) -> None:
        if self.per_image:
            with self.per_image.replacing() as path:
                write_per_image(evaluated, path)
        if self.report:
            from tfscst.inference.report.page import (
                write_report,  # its libraries are slow to import
            )

            with self.report.replacing() as path:
                write_report(evaluated, path)


def _stage_captions(
    model: "TrainedModel", stage: str, written: Sequence["Caption"]
) -> StageCaptions:
    confidences = [caption.confidence for caption in written if caption.confidence is not None]
    captions = [caption.text for caption in written]
    return StageCaptions(stage, captions, model.for_people(written), confidences or None)


def _by_group(evaluated: Evaluated) -> dict[str, dict[str, float]]:
    """Returns each group's size and mean CIDEr, worst first."""
    ciders: dict[str, list[float]] = {}
    for group, cider in zip(evaluated.groups or (), evaluated.ciders[evaluated.stage], strict=True):
        ciders.setdefault(group, []).append(cider)
    means = {group: float(np.mean(values)) for group, values in ciders.items()}
    ranked = sorted(means, key=means.__getitem__)
    return {group: {"images": len(ciders[group]), "CIDEr": means[group]} for group in ranked}
