"""Compares runs by their best validation scores: over seeds, and image by image."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from tfscst.evaluation.signature import signature_of
from tfscst.runs.folder import RunFolder
from tfscst.runs.stage_refs import StageRef, open_captioner, split_stage
from tfscst.runs.status import last_state
from tfscst.support.errors import InputError
from tfscst.support.files import json_digest
from tfscst.support.terminal import log

_RESAMPLES, _RESAMPLES_AT_ONCE, _CONFIDENCE = 10_000, 200, 0.95


@dataclass
class Group:
    """One recipe's stage, once for each seed."""

    by_seeds: dict[tuple[int, ...], StageRef] = field(default_factory=dict)
    label: str = ""

    @property
    def members(self) -> list[StageRef]:
        return list(self.by_seeds.values())

    def add(self, seeds: tuple[int, ...], member: StageRef) -> None:
        """Runs with the same seeds repeat each other, so only the furthest one counts."""
        kept = self.by_seeds.setdefault(seeds, member)
        if kept.result.epochs != member.result.epochs:
            shorter, longer = sorted((kept, member), key=lambda it: it.result.epochs)
            log.warning(f"{shorter} repeats the start of {longer}, so it is left out of the means.")
            self.by_seeds[seeds] = longer

    def name(self, others: Sequence[StageRef]) -> None:
        """Uses a pattern, unless it would fit one of `others` too."""
        first, *rest = self.members
        shared = os.path.commonprefix([str(it.run.path) for it in self.members])  # noqa: RUF071
        fits = (str(it.run.path).startswith(shared) and it.stage == first.stage for it in others)
        self.label = str(first)
        if rest:
            self.label = f"{first} +{len(rest)}" if any(fits) else f"{shared}*:{first.stage}"

    @cached_property
    def by_image(self) -> tuple[str, np.ndarray]:
        """Returns a hash of the validation images, and each one's mean CIDEr over the seeds."""
        found = [it.run.image_scores(it.stage, it.result.best_epoch or 0) for it in self.members]
        return found[0].images, np.mean([it.CIDEr for it in found], axis=0)


@dataclass
class Comparison:
    members: list[StageRef]
    groups: list[Group]
    reference: Group

    def as_json(self) -> dict[str, Any]:
        others = (group for group in self.groups if group is not self.reference)
        return {
            "runs": list(map(_describe_member, self.members)),
            "groups": list(map(_describe_group, self.groups)),
            "differences": [it for group in others if (it := _difference(group, self.reference))],
        }


def compare(names: Sequence[str | Path], against: str | None = None) -> Comparison:
    """Takes `RUN` for all of a run's stages, or `RUN:STAGE`. `against` defaults to the first."""
    members = _open_all(names)
    first = [it for it in members if it.run.path == members[0].run.path][-1]
    reference = open_captioner(against) if against else first
    chosen = {(it.run.path.resolve(), it.stage): it for it in (*members, reference)}
    for run in {it.run.path: it.run for it in chosen.values()}.values():
        if last_state(run) != "done":
            log.warning(f"{run.path} is unfinished. Its scores are the best so far.")
    recipes = [(member, *_recipe(member)) for member in chosen.values()]
    groups: dict[str, Group] = {}
    for member, recipe, seeds in recipes:
        groups.setdefault(recipe, Group()).add(seeds, member)
    for own, group in groups.items():
        group.name([member for member, recipe, _ in recipes if recipe != own])
    return Comparison(list(chosen.values()), list(groups.values()), groups[_recipe(reference)[0]])


def paired_bootstrap(differences: np.ndarray) -> tuple[float, float]:
    """Returns the percentile interval of the mean of `differences` [images]."""
    chance, size = np.random.default_rng(0), (_RESAMPLES_AT_ONCE, len(differences))
    means = [
        chance.choice(differences, size).mean(axis=1)
        for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE)
    ]
    low, high = np.quantile(means, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2])
    return float(low), float(high)


def _open_all(names: Sequence[str | Path]) -> list[StageRef]:
    members = []
    for name in names:
        path, stage = split_stage(name)
        run = RunFolder.open(path)
        able = [it for it, result in run.results().items() if result.can_caption]
        if not (able or stage):
            log.warning(f"{run.path} has no scores yet, and is left out.")
        members += [open_captioner(name)] if stage else [StageRef(run, it) for it in able]
    if not members:
        raise InputError("There is nothing to compare. Let fit finish an epoch that can caption.")
    return members


def _recipe(member: StageRef) -> tuple[str, tuple[int, ...]]:
    """Returns a hash of all that made the weights except seeds, and the seeds."""
    stages, seeds = _lineage(member, ())
    config, metadata = member.run.config(), member.run.metadata()
    images = member.run.image_scores(member.stage, member.result.best_epoch or 0).images
    features = config.data.features or config.encoder.model_dump(exclude={"preset"})
    model = [metadata.model_dump(), features, config.decoder.model_dump(), member.run.words()]
    return json_digest([model, images, stages]), seeds


def _lineage(member: StageRef, children: tuple[Path, ...]) -> tuple[list[Any], tuple[int, ...]]:
    """Follows `init_from`, so that a branched run has the recipe of an unbroken one."""
    config, path = member.run.config(), member.run.path.resolve()
    names = config.order[: config.order.index(member.stage) + 1]
    stages: list[Any] = [config.stages[it].model_dump(exclude={"variance_batches"}) for it in names]
    earlier: tuple[list[Any], tuple[int, ...]] = [config.init_from] if config.init_from else [], ()
    if config.init_from and path not in children:
        with suppress(InputError):  # it may have been deleted
            folder, stage = split_stage(config.init_from)
            run = RunFolder.open(folder)
            earlier = _lineage(StageRef(run, run.trained_stage(stage)), (*children, path))
            if run.metadata().dataset != member.run.metadata().dataset:
                earlier[0].append(run.metadata().dataset)
    return earlier[0] + stages, earlier[1] + (config.seed,) * len(stages)


def _describe_member(member: StageRef) -> dict[str, Any]:
    result = member.result
    return {
        "run": str(member.run.path),
        "stage": member.stage,
        "seed": member.run.config().seed,
        "epochs": result.epochs,
        "best_epoch": result.best_epoch,
        "scores": result.best_scores,
        "signature": signature_of([member]),
    }


def _describe_group(group: Group) -> dict[str, Any]:
    members = list(map(_describe_member, group.members))
    scores = [it["scores"] for it in members]
    values = {
        key: [it[key] for it in scores] for key in scores[0] if all(key in it for it in scores)
    }
    return {
        "group": group.label,
        "runs": [it["run"] for it in members],
        "seeds": [it["seed"] for it in members],
        "mean": {key: fmean(it) for key, it in values.items()},
        "deviation": {key: stdev(it) for key, it in values.items()} if len(members) > 1 else None,
        "signature": members[0]["signature"],
    }


def _difference(group: Group, reference: Group) -> dict[str, Any] | None:
    (images, ours), (their_images, theirs) = group.by_image, reference.by_image
    if images != their_images:
        log.warning(
            f"{group.label} and {reference.label} were validated on different images, so their "
            "scores cannot be compared."
        )
        return None
    return {
        "group": group.label,
        "against": reference.label,
        "metric": "CIDEr",
        "difference": float(np.mean(ours - theirs)),
        "interval": list(paired_bootstrap(ours - theirs)),
        "images": len(ours),
    }
