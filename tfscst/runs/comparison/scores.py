"""Compares runs by their best validation scores: over seeds, and image by image."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple, Self

import numpy as np

from tfscst.runs.comparison.differing_settings import differing_settings
from tfscst.runs.comparison.run_search import open_stages
from tfscst.runs.comparison.summary import (
    ComparisonSummary,
    Difference,
    GroupSummary,
    StageSummary,
)
from tfscst.runs.folder import RunFolder
from tfscst.runs.signature import validation_signature
from tfscst.runs.stage_refs import StageRef, open_captioner, split_stage
from tfscst.runs.status import last_state
from tfscst.support.errors import InputError
from tfscst.support.files import json_digest
from tfscst.support.terminal import log
from tfscst.text.metrics.bootstrap import interval_of_mean


class Recipe(NamedTuple):
    """Hashes of everything but the seeds that produced a stage's weights and scores."""

    model: str
    """Covers the data, the features, the decoder and the validation images."""
    stages: tuple[str, ...]
    """Covers the settings of each stage that led to the weights."""

    def leads_to(self, other: Self) -> bool:
        """Returns whether `other` is this recipe followed by further stages."""
        return self.model == other.model and self.stages == other.stages[:-1][: len(self.stages)]


@dataclass
class Group:
    """The same stage of runs that differ only in their seeds, whose scores are averaged."""

    recipe: Recipe
    by_seeds: dict[tuple[int, ...], StageRef] = field(default_factory=dict)
    """The keys hold the seed of each stage that led to the weights."""
    label: str = ""

    @property
    def stage_refs(self) -> list[StageRef]:
        return list(self.by_seeds.values())

    def add(self, seeds: tuple[int, ...], stage_ref: StageRef) -> None:
        """Adds a run's stage. Of two with the same seeds, the one with more epochs is kept.

        Runs with the same seeds repeat each other, so counting both would understate the deviation.
        """
        kept = self.by_seeds.setdefault(seeds, stage_ref)
        if kept.result.epochs != stage_ref.result.epochs:
            shorter, longer = sorted((kept, stage_ref), key=lambda ref: ref.result.epochs)
            log.warning(f"{shorter} repeats the start of {longer}, so it is left out of the means.")
            self.by_seeds[seeds] = longer

    def set_label(self, others: Sequence[StageRef]) -> None:
        """Sets `label` to a pattern such as `runs/fc-*:scst`, unless it fits one of `others`."""
        first, *rest = self.stage_refs
        paths = [str(stage_ref.run.path) for stage_ref in self.stage_refs]
        prefix = os.path.commonprefix(paths)  # noqa: RUF071
        is_ambiguous = any(
            str(other.run.path).startswith(prefix) and other.stage == first.stage
            for other in others
        )
        self.label = str(first)
        if rest:
            self.label = f"{first} +{len(rest)}" if is_ambiguous else f"{prefix}*:{first.stage}"

    @cached_property
    def by_image(self) -> tuple[str, np.ndarray]:
        """A hash of the validation images, and each image's CIDEr, averaged over the seeds."""
        image_scores = [
            stage_ref.run.image_scores(stage_ref.stage, stage_ref.result.best_epoch or 0)
            for stage_ref in self.stage_refs
        ]
        return image_scores[0].images, np.mean([scores.CIDEr for scores in image_scores], axis=0)


@dataclass
class Comparison:
    """The stages that are compared, their groups, and the group that the others are set against."""

    stage_refs: list[StageRef]
    groups: list[Group]
    reference: Group

    def summary(self) -> ComparisonSummary:
        others = (group for group in self.groups if group is not self.reference)
        comparable = (group for group in others if _check_same_images(group, self.reference))
        steps = ((group, _preceding(group, self.groups)) for group in self.groups)
        return {
            "runs": list(map(_describe_stage_ref, self.stage_refs)),
            "groups": list(map(_describe_group, self.groups)),
            "differences": [_difference(group, self.reference) for group in comparable],
            "gains": [_difference(group, before) for group, before in steps if before],
            "settings": differing_settings(self.stage_refs),
        }


def compare(names: Sequence[str | Path], against: str | None = None) -> Comparison:
    """Opens the named stages, and groups those that differ only in their seeds.

    Args:
        names: Each is `RUN:STAGE`, or `RUN` for all of the run's stages that can caption. A folder
            of runs stands for each of them.
        against: The stage from which differences are taken. The default is the earliest chosen
            stage that led to the first one, so that what later stages gain is positive.
    """
    stage_refs = open_stages(names)
    anchor = open_captioner(against) if against else stage_refs[0]
    chosen: dict[tuple[Path, str], StageRef] = {}
    for stage_ref in (*stage_refs, anchor):
        chosen.setdefault((stage_ref.run.path.resolve(), stage_ref.stage), stage_ref)
    for run in {ref.run.path: ref.run for ref in chosen.values()}.values():
        if last_state(run) != "done":
            log.warning(f"{run.path} is unfinished. Its scores are the best so far.")
    recipes = [(stage_ref, *_recipe(stage_ref)) for stage_ref in chosen.values()]
    groups: dict[Recipe, Group] = {}
    for stage_ref, recipe, seeds in recipes:
        groups.setdefault(recipe, Group(recipe)).add(seeds, stage_ref)
    for group in groups.values():
        group.set_label([stage_ref for stage_ref, recipe, _ in recipes if recipe != group.recipe])
    reference = groups[_recipe(anchor)[0]]
    while not against and (before := _preceding(reference, groups.values())):
        reference = before
    return Comparison(list(chosen.values()), list(groups.values()), reference)


def _preceding(group: Group, groups: Iterable[Group]) -> Group | None:
    """Returns the latest of the groups whose weights `group` went on to train."""
    earlier = [other for other in groups if other.recipe.leads_to(group.recipe)]
    return max(earlier, key=lambda other: len(other.recipe.stages), default=None)


def _recipe(stage_ref: StageRef) -> tuple[Recipe, tuple[int, ...]]:
    """Returns everything but the seeds that produced a stage's weights, and the seeds."""
    stages, seeds = _lineage(stage_ref, ())
    config, metadata = stage_ref.run.config(), stage_ref.run.metadata()
    images = stage_ref.run.image_scores(stage_ref.stage, stage_ref.result.best_epoch or 0).images
    features = config.data.features or config.encoder.model_dump(exclude={"preset"})
    decoder = config.decoder.model_dump(exclude={"preset"})  # the metadata has its hash
    model = [metadata.model_dump(), features, decoder, stage_ref.run.words()]
    return Recipe(json_digest([model, images]), tuple(map(json_digest, stages))), seeds


def _lineage(stage_ref: StageRef, children: tuple[Path, ...]) -> tuple[list[Any], tuple[int, ...]]:
    """Returns the settings and the seed of every stage that led to a stage's weights.

    It follows `init_from`, so a run that branched from another equals one that trained the same
    stages itself. `children` holds the runs already visited, which guards against a cycle.
    """
    config, path = stage_ref.run.config(), stage_ref.run.path.resolve()
    names = config.order[: config.order.index(stage_ref.stage) + 1]
    stages: list[Any] = [
        config.stages[name].model_dump(exclude={"variance_batches"}) for name in names
    ]
    earlier_stages: list[Any] = [config.init_from] if config.init_from else []
    earlier_seeds: tuple[int, ...] = ()
    if config.init_from and path not in children:
        with suppress(InputError):  # the earlier run may have been deleted
            folder, stage = split_stage(config.init_from)
            run = RunFolder.open(folder)
            origin = StageRef(run, run.trained_stage(stage))
            earlier_stages, earlier_seeds = _lineage(origin, (*children, path))
            if run.metadata().dataset != stage_ref.run.metadata().dataset:
                earlier_stages.append(run.metadata().dataset)
    return earlier_stages + stages, earlier_seeds + (config.seed,) * len(stages)


def _describe_stage_ref(stage_ref: StageRef) -> StageSummary:
    result = stage_ref.result
    return {
        "run": str(stage_ref.run.path),
        "stage": stage_ref.stage,
        "seed": stage_ref.run.config().seed,
        "epochs": result.epochs,
        "best_epoch": result.best_epoch,
        "scores": result.best_scores or {},
        "signature": validation_signature(stage_ref),
    }


def _describe_group(group: Group) -> GroupSummary:
    runs = list(map(_describe_stage_ref, group.stage_refs))
    metrics = [key for key in runs[0]["scores"] if all(key in run["scores"] for run in runs)]
    scores = {key: [run["scores"][key] for run in runs] for key in metrics}
    return {
        "group": group.label,
        "runs": [run["run"] for run in runs],
        "seeds": [run["seed"] for run in runs],
        "mean": {key: fmean(scores[key]) for key in metrics},
        "deviation": {key: stdev(scores[key]) for key in metrics} if len(runs) > 1 else None,
        "signature": runs[0]["signature"],
    }


def _check_same_images(group: Group, reference: Group) -> bool:
    """Returns whether two groups were validated on the same images, and warns if they were not."""
    (images, _), (reference_images, _) = group.by_image, reference.by_image
    if images != reference_images:
        log.warning(
            f"{group.label} and {reference.label} were validated on different images, so their "
            "scores cannot be compared."
        )
    return images == reference_images


def _difference(group: Group, reference: Group) -> Difference:
    """Returns the gain in CIDEr over `reference`, which has the same validation images."""
    (_, ciders), (_, reference_ciders) = group.by_image, reference.by_image
    return {
        "group": group.label,
        "against": reference.label,
        "metric": "CIDEr",
        "difference": float(np.mean(ciders - reference_ciders)),
        "interval": list(interval_of_mean(ciders - reference_ciders)),
        "images": len(ciders),
    }
