"""What is measured after each epoch: losses on the references, and the scores of captions."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.config.stages import Stage
from tfscst.features.devices import SharedFunction
from tfscst.inference.caption_writer import CaptionWriter
from tfscst.inference.confidence import calibrate, confidence_of
from tfscst.models.decoder import Decoder
from tfscst.models.rng import StatelessRng
from tfscst.models.shadowing import unshadowed
from tfscst.models.tensors import Batch
from tfscst.models.weights import weights_digest
from tfscst.runs.captions import EpochCaptions
from tfscst.runs.folder import ImageScores
from tfscst.runs.state import Calibration, Scores
from tfscst.support.files import json_digest
from tfscst.support.terminal import progress
from tfscst.text.metrics.metrics import Scorer
from tfscst.training.context import RunContext
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.objectives.base import Means, Objective
from tfscst.training.objectives.cross_entropy import CrossEntropy
from tfscst.training.objectives.hsg import Guidance, Transformation
from tfscst.training.previews import Previewer, stored_photo
from tfscst.training.rewards.tokens import Reward

_PREVIEWED_IMAGES = 12
_CAPTIONS_A_BATCH = 100
_REPORTED_LOSSES = ("loss", "state_loss")


class Validation(NamedTuple):
    scores: Scores
    by_image: ImageScores | None = None
    """Each image's CIDEr, on the chief alone, if the stage can caption."""
    calibration: Calibration | None = None
    """The confidence of these weights' captions, likewise."""
    captions: EpochCaptions | None = None
    """Each image's caption and its confidence, likewise."""


class Validator:
    """Measures a decoder on the validation split, with its weights as they are at each call.

    Args:
        teacher: the teacher, if the decoder is an HSG student.
    """

    def __init__(
        self, decoder: Decoder, teacher: FrozenTeacher | None, context: RunContext
    ) -> None:
        self.decoder, self._teacher, self._context = decoder, teacher, context
        corpus, max_length = context.corpus, context.config.decoder.max_length
        self._split = split = corpus.validation
        self._scorer = Scorer([example.captions for example in split.examples])
        self._digest = json_digest(
            [(example.photo.name, sorted(example.captions)) for example in split.examples]
        )
        strategy = context.strategy
        self._writer = cache(
            lambda beam: CaptionWriter(
                [decoder], corpus.tokenizer, DecodingSettings(max_length, beam), strategy=strategy
            )
        )
        self._measured: dict[object, tuple[np.ndarray, np.ndarray, Scores]] = {}
        guidance = Guidance(teacher.decoder, 0) if teacher else None
        self._cross_entropy = _compiled(
            CrossEntropy(max_length, split.targets.shape[0], guidance=guidance), decoder, strategy
        )
        self._transformation = teacher and _compiled(
            Transformation(teacher.decoder), decoder, strategy
        )
        self._as_teacher = FrozenTeacher(decoder, corpus, context.workers, context.events)
        # One random cycle through the images gives each of them another to be swapped for.
        self._shuffled = cycle = np.random.RandomState(0).permutation(len(split))
        self._other_image = np.roll(cycle, 1)[np.argsort(cycle)]
        previewed = sorted(cycle[:_PREVIEWED_IMAGES].tolist())
        self.previews = Previewer(decoder, teacher, corpus, context.config, previewed).previews
        context.writer.keep_photos(list(map(stored_photo, split.examples)))

    def captions_and_losses(self, stage: Stage, reward: Reward) -> Validation:
        """Returns the scores of the decoder's captions, and its loss on the references."""
        workers = self._context.workers
        # A stage starts from weights that the stage before it has just validated.
        weights = workers.from_chief(partial(weights_digest, self.decoder))
        key = weights, stage.validation_beam, stage.validation_loss_images
        if key not in self._measured:
            written = self._captions(stage.validation_beam)
            states = self._teacher.validation_states if self._teacher else None
            self._measured[key] = *written, self._losses(stage, self._cross_entropy, states)
        ids, log_probabilities, losses = self._measured[key]
        scored = (
            self._score(ids, log_probabilities, stage, reward)
            if workers.is_chief
            else Validation({})
        )
        return scored._replace(scores=workers.from_chief(lambda: scored.scores) | losses)

    def teacher_losses(self, stage: Stage) -> Validation:
        """Returns a teacher's loss, and as a control its loss from another image's state."""
        states = self._as_teacher.encode(self._split)
        own = self._losses(stage, self._cross_entropy, states)
        shuffled = self._losses(stage, self._cross_entropy, states[self._other_image])
        return Validation({"loss": own["loss"], "loss_shuffled": shuffled["loss"]})

    def transformation_loss(self, stage: Stage) -> Validation:
        """Returns a student's mean distance from its teacher's initial state."""
        assert self._teacher and self._transformation
        states = self._teacher.validation_states
        return Validation(self._losses(stage, self._transformation, states))

    def _captions(self, beam: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each image's caption, [images, positions], and its mean log probability.

        The workers share the images.
        """

        def of_share(images: range) -> list[tuple[list[int], float]]:
            features = [self._split.features.part(images)]
            written = self._writer(beam).write_all(features, "Validating", self._context.events)
            return [(caption.ids.tolist(), caption.mean_log_probability) for caption in written]

        shares = self._context.workers.spread(len(self._split), of_share)
        ids, log_probabilities = zip(*chain(*shares), strict=True)
        return np.array(ids), np.array(log_probabilities)

    def _score(
        self, ids: np.ndarray, log_probabilities: np.ndarray, stage: Stage, reward: Reward
    ) -> Validation:
        """Scores captions [images, positions], and as a control each against another image."""
        context, scorer = self._context, self._scorer
        captions = list(map(context.corpus.tokenizer.decode, ids))
        scores, by_image = scorer.scores_and_ciders(captions)
        shuffled = scorer.cider_by_image([captions[image] for image in self._other_image])
        scores["CIDEr_shuffled"] = fmean(shuffled)
        if stage.metric == "METEOR":
            scores["METEOR"] = scorer.meteor(captions, context.meteor, context.events)
        if stage.metric == "reward":
            scores["reward"] = self._mean_reward(ids.astype(np.int32), reward)
        distances = context.corpus.validation_distances
        calibration = calibrate(log_probabilities, distances, by_image)
        confidence = confidence_of(
            context.corpus.summary, calibration, log_probabilities, distances.astype("f8")
        )
        return Validation(
            scores,
            ImageScores(images=self._digest, CIDEr=by_image),
            calibration,
            EpochCaptions(captions=captions, confidence=np.round(confidence, 3).tolist()),
        )

    def _mean_reward(self, ids: np.ndarray, reward: Reward) -> float:
        """Returns the mean reward of captions [images, positions]."""
        size = self._split.references.groups[0].images_within(_CAPTIONS_A_BATCH)
        rewards: list[float] = []
        with progress("Validation reward", len(ids), events=self._context.events) as bar:
            for start in range(0, len(ids), size):
                images = range(len(ids))[start : start + size]
                batch = self._context.corpus.for_reward(images)
                rewards += np.ravel(reward(ids[images, None], batch)).tolist()
                bar.advance(len(images))
        return fmean(rewards)

    def _losses(
        self, stage: Stage, measure: SharedFunction, teacher_states: np.ndarray | None
    ) -> Scores:
        """Returns an objective's losses on the stage's images, which the workers share."""
        split, chosen = self._split, sorted(self._shuffled[: stage.validation_loss_images])

        def of_share(share: range) -> dict[str, np.ndarray]:
            images, attends = [chosen[index] for index in share], self.decoder.attends
            by_batch = []
            with progress("Validation loss", len(images), events=self._context.events) as bar:
                batches = split.whole_batches(images, _CAPTIONS_A_BATCH, attends, teacher_states)
                for batch, means in measure.each(batches):
                    by_batch.append(means)
                    bar.advance(int(np.sum(batch["weight"])))
            return _summed(by_batch)

        sums = _summed(self._context.workers.spread(len(chosen), of_share))
        return {name: float(np.divide(*sums[name])) for name in _REPORTED_LOSSES if name in sums}


def _compiled(
    objective: Objective, decoder: Decoder, strategy: tf.distribute.Strategy
) -> SharedFunction:
    """Returns a function that measures an objective on a batch, without dropout."""

    def measure(batch: Batch) -> Means:
        rng = StatelessRng(0, tf.constant(0), batch["example_id"], training=False)
        return objective(unshadowed(decoder), batch, rng)

    return SharedFunction(measure, strategy, jit_compile=decoder.supports_xla)


def _summed(parts: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    return {name: np.sum([part[name] for part in parts], axis=0, dtype="f8") for name in parts[0]}
