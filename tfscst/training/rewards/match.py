"""The reward that looks at the photo, and needs no references."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tfscst.data.examples import Example
from tfscst.inference.match import Matcher, check_has_photos, check_judgeable
from tfscst.training.rewards.base import GeneratedCaption, Reward, RewardContext


@dataclass
class MatchReward(Reward):
    """The similarity of caption and photo. `preset` names another model of the SigLIP family."""

    preset: str | None = None

    def setup(self, context: RewardContext) -> None:
        assert context.config
        check_has_photos(context.config.data.features)
        photos = [*context.training, *context.validation]
        check_judgeable(caption for photo in photos for caption in photo.references)
        self._matcher = Matcher(context.config, preset=self.preset)
        examples = [Example(index, photo.path, "") for index, photo in enumerate(photos)]
        self._photos: dict[Path, np.ndarray] = self._matcher.photos(examples)
        self._matcher.encoder.unload()

    def score(self, captions: Sequence[GeneratedCaption]) -> ArrayLike:
        embedded = self._matcher.captions([caption.text for caption in captions])
        return np.sum(embedded * [self._photos[each.photo.path] for each in captions], axis=-1)
