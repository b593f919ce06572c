"""Scores a model on a split, and writes the results, the rows and the report that are asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfscst.config.decoding import DecodingOptions, DecodingSettings
from tfscst.data.datasets import require_photos, warn_of_skipped
from tfscst.data.examples import Dataset, Example
from tfscst.data.run_datasets import evaluation_data, for_tokenizer, input_files
from tfscst.delivery.loader import ModelLoader
from tfscst.evaluation.metrics import Scorer
from tfscst.evaluation.results import write_results
from tfscst.evaluation.signature import signature
from tfscst.reporting.evaluated import Evaluated, StageCaptions
from tfscst.reporting.per_image import check_per_image_name, write_per_image
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.outputs import check_writable
from tfscst.runs.summary import caption_hashes
from tfscst.support.errors import InputError
from tfscst.support.files import absolute
from tfscst.support.terminal import log, muted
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
    data: str | Path | None = None
    images: str | Path | None = None
    features: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    split: str = "val"
    group_by: str | None = None
    results: Path | None = None
    per_image: Path | None = None
    report: Path | None = None

    def run(self, loader: ModelLoader) -> dict[str, Any]:
        """Returns the scores, having written the files."""
        first, dataset = self.members[0], self._dataset(self.overrides)
        features, split = self.features or dataset.found_features, self.split
        self._check_outputs(dataset, features)
        if not (dataset.has_own_splits or dataset.holds_out_validation):
            log.info(f"{dataset.source} names no splits, so all of it is scored.")
            split = "all"
        require_photos(dataset, [split])
        examples = for_tokenizer(dataset.split(split), first.metadata)
        warn_of_skipped(dataset.skipped)
        group_of = self._groups()
        own_dataset = dataset if dataset.digests() == first.dataset else None
        settings = loader.decoding(self.members, self.options, 1, features, own_dataset)
        model = loader.load(self.members, features)
        examples, cached = model.features_of(examples, split)
        written = model.caption_features(cached, settings)
        own = _stage_captions(model, first.stage, written)
        del model  # so that the loader can free it for another stage's
        if self.results:
            write_results(self.results, examples, own.captions)
        scores = self._scores(examples, written, settings, own_dataset) | {"split": split}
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
            first.name,
            split,
            examples,
            stages,
            first.stage,
            scores,
            flags,
            self.group_by,
            groups or None,
            first.run,
        )
        self._write(evaluated)
        return scores | ({"groups": _by_group(evaluated)} if self.group_by else {})

    def _dataset(self, overrides: Mapping[str, Any]) -> Dataset:
        if self.features and not any(member.config.data.features for member in self.members):
            name = self.members[0].name
            raise InputError(f"{name} was trained on photos, so it cannot read --features.")
        return evaluation_data(self.members[0], self.data, self.images, self.features, overrides)

    def _check_outputs(self, dataset: Dataset, features: str | None) -> None:
        if self.per_image:
            check_per_image_name(self.per_image)
        if self.report and self.report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report {self.report}: end the name in .html.")
        if self.results and self.per_image and absolute(self.results) == absolute(self.per_image):
            raise InputError(
                f"--results and --per-image both name {self.results}. Choose two files."
            )
        configs = [member.config.with_features(features) for member in self.members]
        outputs = {
            "--results": self.results,
            "--per-image": self.per_image,
            "--report": self.report,
        }
        for option, path in outputs.items():
            if path:
                check_writable(path, option, input_files(configs, dataset))

    def _groups(self) -> dict[Path, str] | None:
        """Returns each photo's value in the column `group_by`.

        The data is read again for this, because `data.group_by` would also change its splits.
        """
        if not self.group_by:
            return None
        overrides = {**self.overrides, "data.group_by": self.group_by, "data.limit": None}
        try:
            with muted():
                grouped = self._dataset(overrides).examples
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
            write_per_image(evaluated, self.per_image)
        if self.report:
            from tfscst.reporting.page import write_report  # its libraries are slow to import

            write_report(evaluated, self.report)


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
