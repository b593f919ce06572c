"""What is measured after each epoch: losses on the references, and the scores of captions."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.config.settings import Config
from tfscst.config.stages import Stage, TeacherStage, TransformationStage
from tfscst.distributed.group import WorkerGroup
from tfscst.evaluation.meteor import Meteor
from tfscst.evaluation.metrics import Scorer
from tfscst.features.batches import batches
from tfscst.inference.caption_writer import CaptionWriter
from tfscst.models.decoder import Batch, Decoder
from tfscst.models.rng import StatelessRng
from tfscst.objectives.cross_entropy import CrossEntropy, Mean, Transformation
from tfscst.objectives.hsg import Guidance
from tfscst.rewards.tokens import Reward
from tfscst.runs.folder import ImageScores
from tfscst.runs.state import Scores
from tfscst.support.files import json_digest
from tfscst.support.terminal import progress
from tfscst.training.corpus import Corpus
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.previews import Previewer

_PREVIEWED_IMAGES = 12
_REFERENCES_A_BATCH = 100
_REPORTED = ("loss", "state_loss")

_compiled = tf.function(jit_compile=True, autograph=False)


class Validation(NamedTuple):
    scores: Scores
    by_image: ImageScores | None = None
    """Only the chief has these."""


class Validator:
    """Follows the decoder's weights as they change. A student comes with its teacher."""

    def __init__(
        self,
        decoder: Decoder,
        teacher: FrozenTeacher | None,
        corpus: Corpus,
        meteor: Meteor,
        config: Config,
        workers: WorkerGroup,
    ) -> None:
        self._workers = workers
        self.decoder, self.teacher, self._meteor = decoder, teacher, meteor
        self._corpus, max_length = corpus, config.decoder.max_length
        self._scorer = Scorer([example.captions for example in corpus.validation])
        self._digest = json_digest(
            [(it.photo.name, sorted(it.captions)) for it in corpus.validation]
        )
        self._writer = cache(
            lambda beam: CaptionWriter([decoder], corpus.vocabulary, max_length, beam)
        )
        self._xe = CrossEntropy(
            max_length,
            captions_per_image=corpus.validation_references.shape[0],
            guidance=Guidance(teacher.decoder, 0) if teacher else None,
        )
        self._encode = FrozenTeacher(decoder, corpus, workers).encode
        cycle = np.random.RandomState(0).permutation(len(corpus.validation))
        self._other_image = np.roll(cycle, 1)[np.argsort(cycle)]
        previewed = sorted(cycle[:_PREVIEWED_IMAGES].tolist())
        self.previews = Previewer(decoder, teacher, corpus, config, previewed).previews

    def validate(self, stage: Stage, reward: Reward) -> Validation:
        if isinstance(stage, TeacherStage):
            return Validation(self._teacher_scores())
        states = self.teacher.validation_states if self.teacher else None
        if isinstance(stage, TransformationStage):
            return Validation(self._measure(self._transformation_loss, states))
        scores, by_image = self._caption_scores(stage, reward)
        return Validation(scores | self._measure(self._losses, states), by_image)

    def _teacher_scores(self) -> Scores:
        """`loss_shuffled` is a control: the loss when each image starts from another's state."""
        states = self._encode(self._corpus.validation_features, self._corpus.validation_references)
        own, shuffled = (
            self._measure(self._losses, it)["loss"] for it in (states, states[self._other_image])
        )
        return {"loss": own, "loss_shuffled": shuffled}

    def _caption_scores(self, stage: Stage, reward: Reward) -> Validation:
        def of_share(images: range) -> list[list[int]]:
            features = self._corpus.validation_features.part(images)
            written = self._writer(stage.validation_beam).write_all([features], "Validating")
            return [caption.ids.tolist() for caption in written]

        ids = np.concatenate(self._workers.spread(len(self._corpus.validation), of_share))
        own = self._score(ids, stage, reward) if self._workers.is_chief else Validation({})
        return Validation(self._workers.from_chief(lambda: own.scores), own.by_image)

    def _score(self, ids: np.ndarray, stage: Stage, reward: Reward) -> Validation:
        """`CIDEr_shuffled` is a control: the score when each image is swapped for another."""
        scorer, captions = self._scorer, list(map(self._corpus.vocabulary.decode, ids))
        scores, by_image = scorer.scores_and_ciders(captions)
        shuffled = scorer.cider_by_image([captions[image] for image in self._other_image])
        scores["CIDEr_shuffled"] = fmean(shuffled)
        if stage.metric == "METEOR":
            scores["METEOR"] = scorer.meteor(captions, self._meteor)
        if stage.metric == "reward":
            scores["reward"] = self._mean_reward(ids.astype(np.int32), reward)
        return Validation(scores, ImageScores(images=self._digest, CIDEr=by_image))

    def _mean_reward(self, captions: np.ndarray, reward: Reward) -> float:
        """Takes ids [images, positions]."""
        size = self._corpus.validation_references.images_within(_REFERENCES_A_BATCH)
        rewards: list[float] = []
        with progress("Validation reward", len(captions)) as bar:
            for start in range(0, len(captions), size):
                images = range(len(captions))[start : start + size]
                ids = captions[images, None]
                rewards += np.ravel(reward(ids, self._corpus.for_reward(images))).tolist()
                bar.advance(len(images))
        return fmean(rewards)

    def _measure(
        self, losses: Callable[[Batch], dict[str, Mean]], teacher_states: np.ndarray | None
    ) -> Scores:
        corpus = self._corpus

        def of_share(images: range) -> dict[str, np.ndarray]:
            dataset = batches(
                corpus.validation_features,
                images,
                corpus.validation_references.images_within(_REFERENCES_A_BATCH),
                self.decoder.attends,
                corpus.validation_references,
                teacher_states=teacher_states,
            )
            parts = []
            with progress("Validation loss", len(dataset)) as bar:
                for batch in dataset:
                    parts.append(losses(batch))
                    bar.advance()
            return _summed(parts)

        sums = _summed(self._workers.spread(len(corpus.validation), of_share))
        return {name: float(np.divide(*sums[name])) for name in _REPORTED if name in sums}

    @_compiled
    def _losses(self, batch: Batch) -> dict[str, Mean]:
        return self._xe(self.decoder, batch, _no_dropout(batch))

    @_compiled
    def _transformation_loss(self, batch: Batch) -> dict[str, Mean]:
        assert self.teacher
        return Transformation(self.teacher.decoder)(self.decoder, batch, _no_dropout(batch))


def _summed(parts: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    return {name: np.sum([it[name] for it in parts], axis=0, dtype="f8") for name in parts[0]}


def _no_dropout(batch: Batch) -> StatelessRng:
    return StatelessRng(0, tf.constant(0), batch["example_id"], training=False)
