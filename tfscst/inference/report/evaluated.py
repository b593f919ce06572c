"""An evaluation photo by photo, which the page shows and `--per-image` writes as rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tfscst.config.settings import EncoderSettings
from tfscst.data.examples import Example, ImageId
from tfscst.runs.folder import RunFolder
from tfscst.runs.state import ConfidenceCheck
from tfscst.support.files import without_own_folders
from tfscst.support.tables import Row, write_table
from tfscst.support.terminal import muted
from tfscst.text.metrics.scorer import Scorer, ScoresByImage


@dataclass
class StageCaptions:
    """One stage's caption for each example."""

    stage: str
    captions: list[str]
    """The captions as they are scored."""
    texts: list[str]
    """The captions as they are shown to people."""
    confidences: list[float] | None = None
    """The calibrated chance, from 0 to 1, that each caption is not a bad one."""
    unfamiliar: list[bool] | None = None
    """Whether each photo is unlike the training photos."""
    matches: list[float] | None = None
    check: ConfidenceCheck | None = None
    """How well the confidence works, if the stage is calibrated."""


@dataclass(kw_only=True)
class Evaluated:
    """A model's captions for one split. Every list but `stages` has an item for each example."""

    model: str
    """The model's name, without the folders that hold it."""
    dataset: str = ""
    """The dataset's name, likewise."""
    split: str
    members: int = 1
    """The number of models, if it is an ensemble."""
    is_own_validation: bool = False
    """Whether these are the photos of the run's validation curves."""
    examples: list[Example]
    stages: list[StageCaptions]
    """One or more stages, in the order of training."""
    stage: str
    """The stage that was asked for, which ranks the photos and fills the rows."""
    scores: dict[str, Any]
    """What `evaluate --json` prints."""
    group_by: str | None = None
    groups: list[str] | None = None
    """Each example's value in the column `group_by`. Without them, photos are grouped by folder."""
    run: RunFolder | None = None
    """The source of the learning curves."""
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    """The settings that turned each file into pixels."""

    @property
    def chosen(self) -> StageCaptions:
        """The captions of the stage that was asked for."""
        return next(stage for stage in self.stages if stage.stage == self.stage)

    @cached_property
    def scores_by_photo(self) -> dict[str, ScoresByImage]:
        """Each photo's part of the scores, by stage."""
        with muted():  # whoever computed `scores` has given its warnings
            scorer = Scorer([example.captions for example in self.examples])
        return {stage.stage: scorer.by_image(stage.captions) for stage in self.stages}

    @cached_property
    def ciders(self) -> dict[str, np.ndarray]:
        """Each photo's CIDEr, by stage."""
        return {stage: scores.ciders for stage, scores in self.scores_by_photo.items()}

    @cached_property
    def worst_first(self) -> list[int]:
        """The examples' indices, by rising CIDEr of the chosen stage."""
        return np.argsort(self.ciders[self.stage], kind="stable").tolist()

    @cached_property
    def names(self) -> list[str]:
        """Each photo's path below the deepest folder that holds them all."""
        return photo_names(self.examples)

    @cached_property
    def group_names(self) -> list[str] | None:
        """Each photo's group: its value in `groups`, or its folder if there are several."""
        if self.groups is not None:
            return self.groups
        folders = [str(PurePosixPath(name).parent) for name in self.names]
        return folders if len(set(folders)) > 1 else None

    @cached_property
    def photos_by_group(self) -> dict[str, list[int]]:
        """The indices of each group's examples, with the worst group first."""
        indices = defaultdict(list)
        for index, name in enumerate(self.group_names or ()):
            indices[name].append(index)
        ranked = sorted(indices, key=lambda name: (self.mean_cider(indices[name]), name))
        return {name: indices[name] for name in ranked}

    def mean_cider(self, indices: list[int], stage: str | None = None) -> float:
        """Returns the mean CIDEr of some examples, by default of the chosen stage."""
        return float(self.ciders[stage or self.stage][indices].mean())


def photo_names(examples: Sequence[Example]) -> list[str]:
    """Returns a name for each photo that may be handed on."""
    if len({example.root for example in examples}) == 1:
        return without_own_folders([example.photo for example in examples])
    # The folders above mixed datasets say nothing of the photos.
    return [f"{each.root.name}/{each.name}" if each.root else each.name for each in examples]


def public_ids(examples: Sequence[Example]) -> list[ImageId]:
    """Returns the examples' ids, with the photo's name in place of one that is a whole path."""
    pairs = zip(examples, photo_names(examples), strict=True)
    return [name if Path(str(each.id)).is_absolute() else each.id for each, name in pairs]


def write_per_image(evaluated: Evaluated, path: Path) -> None:
    """Writes a row for each photo, worst first, as CSV, JSON Lines or JSON."""
    ids = public_ids(evaluated.examples)
    write_table(path, (_row(evaluated, index, ids[index]) for index in evaluated.worst_first))


def _row(evaluated: Evaluated, index: int, image_id: ImageId) -> Row:
    chosen = evaluated.chosen
    row: dict[str, Any] = {
        "image": evaluated.names[index],
        "image_id": image_id,
        "caption": chosen.captions[index],
        "text": chosen.texts[index],
        "CIDEr": float(evaluated.ciders[chosen.stage][index]),
    }
    if chosen.confidences is not None:
        row["confidence"] = float(chosen.confidences[index])
    if chosen.matches is not None:
        row["match"] = chosen.matches[index]
    if chosen.unfamiliar is not None:
        row["unfamiliar"] = bool(chosen.unfamiliar[index])
    if evaluated.group_names is not None:
        row["group"] = evaluated.group_names[index]
    for other in evaluated.stages:
        if other is not chosen:
            row[f"caption_{other.stage}"] = other.captions[index]
            row[f"CIDEr_{other.stage}"] = float(evaluated.ciders[other.stage][index])
    return row | {"references": evaluated.examples[index].captions}
