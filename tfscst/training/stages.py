"""Trains a run's stages in order, epoch by epoch, from wherever its checkpoint stands."""

from dataclasses import dataclass
from statistics import median

import keras
import numpy as np
import tensorflow as tf

from tfscst.config.settings import Config, CrossEntropyStage, Stage
from tfscst.features.batches import batches
from tfscst.models.decoder import Decoder
from tfscst.models.weights import assign, named_optimizer_variables, named_weights, values_of
from tfscst.rewards.cider import CiderD
from tfscst.runs.checkpoints import Checkpoint, read_arrays, save_checkpoint
from tfscst.runs.folder import RunFolder
from tfscst.runs.metrics import MetricsLog
from tfscst.runs.state import Scores, StageResult, TrainingState
from tfscst.runs.status import Status
from tfscst.support.signals import interrupts_deferred
from tfscst.support.terminal import log, progress
from tfscst.training.callbacks import StepRecorder, diverged
from tfscst.training.captioner import Captioner
from tfscst.training.corpus import Corpus
from tfscst.training.objectives import CrossEntropy, Objective, SelfCritical
from tfscst.training.validation import Validator


@dataclass
class Trainer:
    run: RunFolder
    config: Config
    corpus: Corpus
    decoder: Decoder
    strategy: tf.distribute.Strategy
    state: TrainingState
    metrics: MetricsLog
    status: Status

    def __post_init__(self) -> None:
        with self.strategy.scope():
            self._cider = CiderD(self.corpus.references)
        self._validator = Validator(self.decoder, self.corpus, self._cider, self.config)

    def train(self, checkpoint: Checkpoint | None) -> None:
        for name in self.state.stages_left(self.config):
            stage = self.config.stages[name]
            captioner = self._compile(stage)
            if checkpoint and name == self.state.stage:
                assign(named_weights(self.decoder), checkpoint.weights())
                assign(
                    named_optimizer_variables(captioner.optimizer, self.decoder),
                    checkpoint.optimizer(),
                )
            else:
                self._begin(name, stage)
            result = self.state.stages[name]
            while not result.is_over(stage):
                self._epoch(name, stage, captioner)
            if result.epochs < stage.epochs:
                log.info(
                    f"{name} stops early: no better {stage.monitor} in {stage.patience} epochs."
                )

    def _compile(self, stage: Stage) -> Captioner:
        with self.strategy.scope():
            captioner = Captioner(self.decoder, self.config.seed)
            optimizer = keras.optimizers.Adam(stage.learning_rate, clipvalue=stage.clip_value)
            captioner.compile(optimizer, self._objective(stage))
        return captioner

    def _objective(self, stage: Stage) -> Objective:
        max_length = self.config.decoder.max_length
        if isinstance(stage, CrossEntropyStage):
            return CrossEntropy(max_length, stage.captions_per_image, stage.scheduled_sampling.feed)
        return SelfCritical(
            lambda captions, batch: stage.reward.cider * self._cider(captions, batch),
            max_length,
            stage.samples,
            stage.temperature,
        )

    def _begin(self, name: str, stage: Stage) -> None:
        start_scores = None
        if previous := self.state.stage:
            assign(named_weights(self.decoder), read_arrays(self.run.weights_file(previous)))
            start_scores = self.state.stages[previous].best_scores
        elif self.config.init_from:
            start_scores = self._validator.scores()
        self.state.stages[name] = StageResult(monitor=stage.monitor, start_scores=start_scores)
        self.state.images_done, self.state.unlogged = 0, []

    def _epoch(self, name: str, stage: Stage, captioner: Captioner) -> None:
        result = self.state.stages[name]
        epoch = result.epochs + 1
        self.status.update(stage=name, epoch=epoch)
        try:
            if self.state.images_done < len(self.corpus.features):
                self._fit(name, stage, epoch, captioner)
            scores = self._validator.scores()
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
        schedules = {"learning_rate": stage.rate(epoch)}
        captioner.optimizer.learning_rate.assign(schedules["learning_rate"])
        if isinstance(stage, CrossEntropyStage) and isinstance(captioner.objective, CrossEntropy):
            schedules["scheduled_sampling"] = stage.scheduled_sampling.probability(epoch)
            captioner.objective.feedback.assign(schedules["scheduled_sampling"])

        state, images, seed = self.state, len(self.corpus.features), (self.config.seed, epoch)
        batch_size = min(stage.batch_size, images)
        dataset = batches(
            self.corpus.features,
            np.random.default_rng(seed).permutation(images)[state.images_done :],
            batch_size,
            self.decoder.attends,
            self.corpus.references,
            seed,
            self.strategy.num_replicas_in_sync,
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
        weights = values_of(named_weights(self.decoder))
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise diverged("The weights", self.state)
        self.state.metrics_bytes = self.metrics.length
        optimizer = values_of(named_optimizer_variables(captioner.optimizer, self.decoder))
        return save_checkpoint(self.run, self.state, weights, optimizer)


def _summary(scores: Scores, result: StageResult) -> str:
    shown = dict.fromkeys((result.monitor, "CIDEr", "Bleu_4"))
    best = " (best so far)" if result.best_epoch == result.epochs else ""
    return "validation " + ", ".join(f"{it} {100 * scores[it]:.1f}" for it in shown) + best
