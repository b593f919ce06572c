"""Trains a run's stages in order, epoch by epoch, from wherever its checkpoint stands."""

from dataclasses import dataclass
from statistics import median

import numpy as np
import tensorflow as tf

from tfscst.config.order import Role, role_in
from tfscst.config.settings import (
    Config,
    CrossEntropySettings,
    GuidedStage,
    Stage,
    TransformationStage,
)
from tfscst.features.batches import batches
from tfscst.models.weights import assign, named_optimizer_variables, named_weights, values_of
from tfscst.rewards.cider import CiderD
from tfscst.runs.checkpoints import Checkpoint, save_checkpoint
from tfscst.runs.folder import RunFolder
from tfscst.runs.metrics import MetricsLog
from tfscst.runs.resuming import Origin
from tfscst.runs.state import Scores, StageResult, TrainingState
from tfscst.runs.status import Status
from tfscst.support.signals import interrupts_deferred
from tfscst.support.terminal import log, progress, readable_score
from tfscst.training.callbacks import StepRecorder, diverged
from tfscst.training.captioner import Captioner
from tfscst.training.corpus import Corpus
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.models import Models
from tfscst.training.objectives import CrossEntropy
from tfscst.training.recipes import build_captioner
from tfscst.training.validation import Validator


@dataclass
class Trainer:
    run: RunFolder
    config: Config
    corpus: Corpus
    strategy: tf.distribute.Strategy
    state: TrainingState
    metrics: MetricsLog
    status: Status

    def __post_init__(self) -> None:
        with self.strategy.scope():
            self._cider = CiderD(self.corpus.references)
        self._models = Models(self.run, self.config, len(self.corpus.vocabulary), self.strategy)
        self._role: Role | None = None

    def train(self, checkpoint: Checkpoint | None, origin: Origin | None) -> None:
        for name in self.state.stages_left(self.config):
            stage, previous = self.config.stages[name], self.state.stage
            resumed = checkpoint if name == previous else None
            if resumed:
                self._take_role(self.state.stages[name].role, name)
                assign(named_weights(self._decoder), resumed.weights())
            else:
                self._begin(name, Origin(self.run, previous) if previous else origin)
            with self.strategy.scope():
                teacher = self._teacher.decoder if self._teacher else None
                captioner = build_captioner(self.config, stage, self._decoder, teacher, self._cider)
            if resumed:
                slots = named_optimizer_variables(captioner.optimizer, self._decoder)
                assign(slots, resumed.optimizer())

            result = self.state.stages[name]
            while not result.is_over(stage):
                self._epoch(name, stage, captioner)
            if result.epochs < stage.epochs:
                log.info(
                    f"{name} stops early: no better {stage.monitor} in {stage.patience} epochs."
                )

    def _take_role(self, role: Role, name: str) -> None:
        """Stages in one role share a decoder, its teacher, and what is compiled for validation."""
        if role == self._role:
            return
        self._role, self._decoder, self._teacher = role, self._models.new(role), None
        if role == "student":
            teacher = self._models.load("teacher", self.run.teacher_file(name))
            self._teacher = FrozenTeacher(teacher, self.corpus)
        self._validator = Validator(
            self._decoder, self._teacher, self.corpus, self._cider, self.config
        )

    def _begin(self, name: str, origin: Origin | None) -> None:
        stage = self.config.stages[name]
        role = role_in(self.config, name, origin.role if origin else None)
        self._take_role(role, name)
        result = StageResult(monitor=stage.monitor, role=role, can_caption=stage.can_caption)
        if origin:
            self._models.start(self._decoder, role, origin)
            result.start_scores = self._validator.scores(stage)
        elif self.config.decoder.standardize:
            self.corpus.standardize(self._decoder)
        self.state.stages[name] = result
        self.state.images_done, self.state.unlogged = 0, []

    def _epoch(self, name: str, stage: Stage, captioner: Captioner) -> None:
        result = self.state.stages[name]
        epoch = result.epochs + 1
        self.status.update(stage=name, epoch=epoch)
        try:
            if self.state.images_done < len(self.corpus.features):
                self._fit(name, stage, epoch, captioner)
            scores = self._validator.scores(stage)
            if not np.isfinite(list(scores.values())).all():
                raise diverged("The validation loss", self.state)
            if stage.can_caption:
                self.run.write_previews(name, epoch, self._validator.previews(self.state.step))
        except KeyboardInterrupt:
            with interrupts_deferred():
                self._save(captioner)
            raise
        with interrupts_deferred():
            self.metrics.write("validation", name, epoch, self.state.step, **scores)
            result.add_epoch(scores)
            self.state.images_done = 0
            self._save(captioner).publish(self.run)
            log.info(f"{name} epoch {epoch}/{stage.epochs}: {_summary(scores, result)}")

    def _fit(self, name: str, stage: Stage, epoch: int, captioner: Captioner) -> None:
        """Trains the rest of the epoch. Schedules are variables, so nothing is compiled again."""
        objective, schedules = captioner.objective, {"learning_rate": stage.rate(epoch)}
        captioner.optimizer.learning_rate.assign(schedules["learning_rate"])
        if isinstance(stage, CrossEntropySettings) and isinstance(objective, CrossEntropy):
            schedules["scheduled_sampling"] = stage.scheduled_sampling.probability(epoch)
            objective.feedback.assign(schedules["scheduled_sampling"])

        state, images, seed = self.state, len(self.corpus.features), (self.config.seed, epoch)
        batch_size = min(stage.batch_size, images)
        is_transformation = isinstance(stage, TransformationStage)
        teacher = self._teacher if is_transformation or isinstance(stage, GuidedStage) else None
        dataset = batches(
            self.corpus.features,
            np.random.default_rng(seed).permutation(images)[state.images_done :],
            batch_size,
            self._decoder.reads_regions and not is_transformation,
            self.corpus.references,
            seed,
            self.strategy.num_replicas_in_sync,
            teacher.training_states if teacher else None,
        )

        def record(means: dict[str, float]) -> None:
            self.metrics.write("train", name, epoch, state.step, **means, **schedules)

        done = state.images_done // batch_size
        with (
            interrupts_deferred() as stop,
            progress(f"{name} epoch {epoch}/{stage.epochs}", done + len(dataset), done) as bar,
        ):
            every = self.config.log_every
            recorder = StepRecorder(state, record, every, images, batch_size, bar, stop)
            captioner.fit(dataset, callbacks=[recorder], shuffle=False, verbose=0)
            state.stages[name].seconds_per_step = median(recorder.durations)

    def _save(self, captioner: Captioner) -> Checkpoint:
        weights = values_of(named_weights(self._decoder))
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise diverged("The weights", self.state)
        self.state.metrics_bytes = self.metrics.length
        optimizer = values_of(named_optimizer_variables(captioner.optimizer, self._decoder))
        return save_checkpoint(self.run, self.state, weights, optimizer)


def _summary(scores: Scores, result: StageResult) -> str:
    shown = dict.fromkeys(
        (result.monitor, "CIDEr", "Bleu_4", "loss", "loss_shuffled", "state_loss")
    )
    parts = (f"{it} {readable_score(it, scores[it])}" for it in shown if it in scores)
    best = " (best so far)" if result.best_epoch == result.epochs else ""
    return f"validation {', '.join(parts)}{best}"
