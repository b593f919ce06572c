"""Gives a model's captions their `match`, and a confidence that takes it into account."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfscst.data.examples import Example
from tfscst.inference.match import Matcher, check_judgeable
from tfscst.inference.regression import Prior, Regression, fit_regression, is_good
from tfscst.runs.model_refs import ModelRef, confidence_check
from tfscst.support.errors import InputError
from tfscst.support.terminal import log, muted

if TYPE_CHECKING:
    from tfscst.inference.caption_writer import Caption

_MOST_VALIDATION_PHOTOS = 300
_PRIOR = Prior(means=[1.0, 20.0], deviations=[0.3, 20.0])  # for the confidence's logit, and match
_LEAST_CHANCE = 0.001  # to which a run rounds the confidence that it stores


class MatchRater:
    """Learns from a run's stored validation captions what `match` adds to its confidence.

    An ensemble or a packed model has no such captions, so its confidence stays as it is.

    Attributes:
        check: how well the confidence that `rated` gives finds bad captions, if it gives any.
    """

    def __init__(self, members: Sequence[ModelRef], matcher: Matcher) -> None:
        self.matcher = matcher
        self.check = confidence_check(members)
        self._regression: Regression | None = None
        self._mean_photo = np.zeros(matcher.encoder.size)
        if len(members) == 1 and self.check:
            try:
                self._fit(members[0])
            except InputError as error:
                log.info(f"Confidence does without match. {error}")

    def rated(self, captions: Sequence["Caption"], photos: np.ndarray) -> list["Caption"]:
        """Returns the captions with `match` and `confidence`, given their photos' embeddings."""
        texts = [caption.text for caption in captions]
        check_judgeable(texts)
        embedded = self.matcher.captions(texts)
        matches = np.sum(embedded * photos, axis=-1).tolist()
        confidences = [caption.confidence for caption in captions]
        if self._regression and self._regression.check.beats_chance:
            signals = self._signals(confidences, embedded, photos)
            confidences = self._regression.chances(signals).tolist()
        elif self._regression:
            confidences = [None] * len(captions)
        return [
            caption._replace(match=match, confidence=confidence)
            for caption, match, confidence in zip(captions, matches, confidences, strict=True)
        ]

    def _fit(self, model: ModelRef) -> None:
        assert model.run
        epoch = model.result.best_epoch or 0
        stored = model.run.validation_photos()
        written = model.run.epoch_captions(model.stage, epoch)
        if not (written and len(written.captions) == len(stored)):
            return
        check_judgeable(written.captions)
        targets = is_good(model.run.image_scores(model.stage, epoch).CIDEr)
        sample = np.random.default_rng(0).permutation(len(stored))[:_MOST_VALIDATION_PHOTOS]
        paths = {index: Path(stored[index]["photo"]) for index in sample.tolist()}
        with muted():
            by_path = self.matcher.photos([Example(0, path, "") for path in paths.values()])
        kept = [index for index, path in paths.items() if path in by_path]
        by_text = self.matcher.stored_captions([written.captions[index] for index in kept])
        photos = np.stack([by_path[paths[index]] for index in kept])
        embedded = np.stack([by_text[written.captions[index]] for index in kept])
        confidences = [written.confidence[index] if written.confidence else None for index in kept]
        self._mean_photo = photos.mean(axis=0)
        signals = self._signals(confidences, embedded, photos)
        self._regression = fit_regression(signals, targets[kept], _PRIOR)
        self.check = self._regression.check

    def _signals(
        self, confidences: Sequence[float | None], captions: np.ndarray, photos: np.ndarray
    ) -> np.ndarray:
        """Returns [captions, 2]: the confidence's logit, and the match above the caption's usual.

        Some captions match every photo of a kind well, which says nothing of this one.
        """
        chances = np.array([0.5 if each is None else each for each in confidences])
        chances = chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        matches = np.sum(captions * (photos - self._mean_photo), axis=-1)
        return np.column_stack([np.log(chances / (1 - chances)), matches])
