"""Trains a run's stages in order, epoch by epoch, from wherever its checkpoint stands."""

from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np
import tensorflow as tf

from tfscst.config.order import Role, role_in
from tfscst.config.stages import GuidedStage, PolicyGradientSettings, Stage, TransformationStage
from tfscst.distributed.group import WorkerGroup
from tfscst.evaluation.meteor import Meteor
from tfscst.evaluation.signature import signature
from tfscst.features.batches import Replicas, batches, distributed
from tfscst.models.weights import assign, named_weights, values_of
from tfscst.runs.checkpoints import Arrays, Checkpoint
from tfscst.runs.folder import RunFolder
from tfscst.runs.plan import Origin, Plan
from tfscst.runs.state import Scores, StageResult
from tfscst.runs.writer import RunWriter
from tfscst.support.errors import RewardError
from tfscst.support.events import EpochStarted, Events
from tfscst.support.signals import interrupts_deferred
from tfscst.support.terminal import log, progress, readable_score
from tfscst.training.averaging import WeightAverage
from tfscst.training.callbacks import StepRecorder, diverged
from tfscst.training.corpus import Corpus
from tfscst.training.decoders import Models
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.optimizers import optimizer_variables, restore_optimizer
from tfscst.training.rewards import Rewards
from tfscst.training.stages import build_captioner, set_schedules
from tfscst.training.validation import Validator
from tfscst.training.variance import GradientVariance


@dataclass
class Trainer:
    """Every worker runs one."""

    plan: Plan
    corpus: Corpus
    strategy: tf.distribute.Strategy
    workers: WorkerGroup
    journal: RunWriter
    meteor: Meteor
    events: Events

    def __post_init__(self) -> None:
        self.run, self.state = RunFolder(self.plan.run), self.plan.state
        self.config, words = self.state.config, len(self.corpus.vocabulary)
        self._models = Models(self.config, self.plan.metadata, words, self.strategy, self.workers)
        with self.strategy.scope():
            self._rewards = Rewards(self.corpus, self.meteor)
        self._role: Role | None = None

    def train(self) -> None:
        for name in self.state.stages_left(self.config):
            stage, resumes = self.config.stages[name], name == self.state.stage
            self._reward = self._rewards.of(stage)
            if resumes:
                self._take_role(self.state.stages[name].role, name)
            else:
                self._begin(name)
            with self.strategy.scope():
                teacher = self._teacher.decoder if self._teacher else None
                captioner = build_captioner(
                    self.config, stage, self._decoder, teacher, self._reward
                )
            # A worker leaves between steps, so here is where the others can still checkpoint.
            captioner.before_step = self.workers.meet
            self._captioner, self._variance = captioner, GradientVariance(captioner)
            steps = stage.average_epochs * max(1, len(self.corpus.features) / stage.batch_size)
            self._average = WeightAverage(named_weights(self._decoder), steps)
            if resumes and self.plan.checkpoint:
                self._restore(Checkpoint(self.plan.checkpoint, self.state))

            result = self.state.stages[name]
            while not result.is_over(stage):
                self._epoch(name, stage)
            if result.epochs < stage.epochs:
                log.info(
                    f"{name} stops early: no better {stage.metric} in {stage.patience} epochs."
                )

    def _take_role(self, role: Role, name: str) -> None:
        """Stages in one role share a decoder, its teacher, and what is compiled for validation."""
        if role == self._role:
            return
        self._role, self._decoder, self._teacher = role, self._models.new(role), None
        if role == "student":
            teacher = self._models.load("teacher", lambda: self.run.teacher_file(name))
            self._teacher = FrozenTeacher(teacher, self.corpus, self.workers)
        self._validator = Validator(
            self._decoder, self._teacher, self.corpus, self.meteor, self.config, self.workers
        )

    def _begin(self, name: str) -> None:
        stage, origin = self.config.stages[name], self.plan.origin
        if last := self.state.stage:
            origin = Origin(weights=self.run.weights_file(last), role=self.state.stages[last].role)
        role = role_in(self.config, name, origin.role if origin else None)
        self._take_role(role, name)
        result = StageResult(monitor=stage.metric, role=role, can_caption=stage.can_caption)
        if origin:
            self._models.start(self._decoder, role, lambda: origin.weights, origin.role)
            result.start_scores = self._validator.validate(stage, self._reward).scores
        else:
            assign(named_weights(self._decoder), self.workers.from_chief(self._adapted))
        self.state.stages[name] = result
        self.state.images_done, self.state.unlogged = 0, []

    def _adapted(self) -> Arrays:
        """Returns the first weights, with the training split's statistics."""
        if self.config.decoder.standardize:
            self.corpus.standardize(self._decoder)
        if self.config.decoder.word_prior:
            self._decoder.set_word_prior(self.corpus.word_counts())
        return values_of(named_weights(self._decoder))

    def _epoch(self, name: str, stage: Stage) -> None:
        result = self.state.stages[name]
        epoch = result.epochs + 1
        self.events.emit(EpochStarted(name, epoch))
        schedules = set_schedules(self._captioner, stage, epoch)
        try:
            if self.state.images_done < len(self.corpus.features):
                self._fit(name, stage, epoch, schedules)
            with self._average.in_use():
                scores = self._validate(name, stage, epoch)
        except (KeyboardInterrupt, RewardError):
            with interrupts_deferred():
                self.journal.save(self._snapshot)
            raise
        with interrupts_deferred():
            signed = (
                {
                    "signature": signature(
                        [stage], stage.validation_beam, self.plan.metadata.tokenizer
                    )
                }
                if stage.can_caption
                else {}
            )
            self.journal.record("validation", name, epoch, **scores, **signed)
            result.add_epoch(scores)
            self.state.images_done = 0
            self.journal.save(self._snapshot, ends_an_epoch=True)
            log.info(f"{_title(name, stage, epoch)}: {_summary(scores, result)}")

    def _validate(self, name: str, stage: Stage, epoch: int) -> Scores:
        scores, by_image = self._validator.validate(stage, self._reward)
        if not np.isfinite(list(scores.values())).all():
            raise diverged("The validation loss", self.state)
        if by_image:
            previews = self._validator.previews(self.state.step, self._reward)
            self.journal.keep_captions(name, epoch, by_image, previews)
        if isinstance(stage, PolicyGradientSettings) and stage.variance_batches:
            # The same images after every epoch. A small dataset gives some of them twice.
            seed, images = (self.config.seed, 0), len(self.corpus.features)
            count = stage.variance_batches * min(stage.batch_size, images)
            order = np.resize(np.random.default_rng(seed).permutation(images), count)
            measure = partial(self._variance.measure, self._batches(stage, order, seed, Replicas()))
            scores["gradient_variance"] = self.workers.from_chief(measure)
        return scores

    def _batches(
        self, stage: Stage, order: np.ndarray, seed: tuple[int, int], replicas: Replicas
    ) -> tf.data.Dataset:
        is_transformation = isinstance(stage, TransformationStage)
        teacher = self._teacher if is_transformation or isinstance(stage, GuidedStage) else None
        return batches(
            self.corpus.features,
            order,
            min(stage.batch_size, len(self.corpus.features)),
            self._decoder.reads_regions and not is_transformation,
            self.corpus.references,
            seed,
            replicas._replace(micro_batches=stage.micro_batches),
            teacher.training_states if teacher else None,
        )

    def _fit(self, name: str, stage: Stage, epoch: int, schedules: Scores) -> None:
        """Trains the rest of the epoch."""
        state, images, seed = self.state, len(self.corpus.features), (self.config.seed, epoch)
        batch_size, count = min(stage.batch_size, images), self.strategy.num_replicas_in_sync
        order = np.random.default_rng(seed).permutation(images)[state.images_done :]
        own = self._batches(stage, order, seed, Replicas(count, self.workers.share(count)))
        done, steps = state.images_done // batch_size, -(-len(order) // batch_size)

        def record(means: dict[str, float]) -> None:
            self.journal.record("train", name, epoch, **means, **schedules)

        def after_step() -> None:
            self._average.update(self._captioner.optimizer.iterations)
            if stop.is_set():
                raise KeyboardInterrupt
            self.journal.save_if_due(self._snapshot)

        with (
            interrupts_deferred() as stop,
            progress(_title(name, stage, epoch), done + steps, done, self.events) as bar,
        ):
            every = self.config.log_every
            recorder = StepRecorder(state, record, every, images, batch_size, bar, after_step)
            self._captioner.fit(
                distributed(own, self.strategy),
                steps_per_epoch=steps,
                callbacks=[recorder],
                shuffle=False,
                verbose=0,
            )
            state.stages[name].seconds_per_step = median(recorder.durations)

    def _snapshot(self) -> tuple[Arrays, Arrays]:
        with self._average.in_use() as latest:
            weights = values_of(named_weights(self._decoder))
            optimizer = values_of(optimizer_variables(self._captioner) | latest)
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise diverged("The weights", self.state)
        return weights, optimizer

    def _restore(self, checkpoint: Checkpoint) -> None:
        with self._average.in_use() as latest:
            assign(named_weights(self._decoder), self.workers.from_chief(checkpoint.weights))
            variables = optimizer_variables(self._captioner) | latest
            restore_optimizer(variables, self.workers.from_chief(checkpoint.optimizer))


def _title(name: str, stage: Stage, epoch: int) -> str:
    return f"{name} epoch {epoch}/{stage.epochs}"


def _summary(scores: Scores, result: StageResult) -> str:
    shown = dict.fromkeys(
        (result.monitor, "CIDEr", "Bleu_4", "loss", "loss_shuffled", "state_loss")
    )
    parts = (f"{it} {readable_score(it, scores[it])}" for it in shown if it in scores)
    best = " (best so far)" if result.best_epoch == result.epochs else ""
    return f"validation {', '.join(parts)}{best}"
