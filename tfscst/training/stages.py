"""Trains a run's stages in order, epoch by epoch, from wherever its checkpoint stands."""

from dataclasses import dataclass
from statistics import median

import keras
import numpy as np
import tensorflow as tf

from tfscst.config.order import Role, role_in
from tfscst.config.settings import Config
from tfscst.config.stages import GuidedStage, PolicyGradientSettings, Stage, TransformationStage
from tfscst.evaluation.meteor import Meteor
from tfscst.evaluation.signature import signature
from tfscst.features.batches import batches
from tfscst.models.weights import assign, named_optimizer_variables, named_weights, values_of
from tfscst.runs.checkpoints import Checkpoint, save_checkpoint
from tfscst.runs.folder import RunFolder
from tfscst.runs.members import Member
from tfscst.runs.metrics import MetricsLog
from tfscst.runs.state import Scores, StageResult, TrainingState
from tfscst.runs.status import Status
from tfscst.support.errors import RewardError
from tfscst.support.signals import interrupts_deferred
from tfscst.support.terminal import log, progress, readable_score
from tfscst.training.callbacks import StepRecorder, diverged
from tfscst.training.captioner import Captioner
from tfscst.training.corpus import Corpus
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.models import Models
from tfscst.training.recipes import build_captioner, set_schedules
from tfscst.training.rewards import Rewards
from tfscst.training.validation import Validator
from tfscst.training.variance import GradientVariance


@dataclass
class Trainer:
    run: RunFolder
    config: Config
    corpus: Corpus
    strategy: tf.distribute.Strategy
    state: TrainingState
    metrics: MetricsLog
    status: Status
    meteor: Meteor

    def __post_init__(self) -> None:
        with self.strategy.scope():
            self._rewards = Rewards(self.corpus, self.meteor)
        self._models = Models(self.run, self.config, len(self.corpus.vocabulary), self.strategy)
        self._role: Role | None = None

    def train(self, checkpoint: Checkpoint | None, origin: Member | None) -> None:
        for name in self.state.stages_left(self.config):
            stage, previous = self.config.stages[name], self.state.stage
            self._reward = self._rewards.of(stage)
            resumed = checkpoint if name == previous else None
            if resumed:
                self._take_role(self.state.stages[name].role, name)
                assign(named_weights(self._decoder), resumed.weights())
            else:
                self._begin(name, Member(self.run, previous) if previous else origin)
            with self.strategy.scope():
                teacher = self._teacher.decoder if self._teacher else None
                captioner = build_captioner(
                    self.config, stage, self._decoder, teacher, self._reward
                )
            self._variance = GradientVariance(captioner)
            if resumed:
                assign(_optimizer_state(captioner), resumed.optimizer())

            result = self.state.stages[name]
            while not result.is_over(stage):
                self._epoch(name, stage, captioner)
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
            teacher = self._models.load("teacher", self.run.teacher_file(name))
            self._teacher = FrozenTeacher(teacher, self.corpus)
        self._validator = Validator(
            self._decoder, self._teacher, self.corpus, self.meteor, self.config
        )

    def _begin(self, name: str, origin: Member | None) -> None:
        stage = self.config.stages[name]
        role = role_in(self.config, name, origin.role if origin else None)
        self._take_role(role, name)
        result = StageResult(monitor=stage.metric, role=role, can_caption=stage.can_caption)
        if origin:
            self._models.start(self._decoder, role, origin)
            result.start_scores = self._validator.validate(stage, self._reward).scores
        elif self.config.decoder.standardize:
            self.corpus.standardize(self._decoder)
        self.state.stages[name] = result
        self.state.images_done, self.state.unlogged = 0, []

    def _epoch(self, name: str, stage: Stage, captioner: Captioner) -> None:
        result = self.state.stages[name]
        epoch = result.epochs + 1
        self.status.begin_epoch(self.config, name, epoch, _title(name, stage, epoch))
        schedules = set_schedules(captioner, stage, epoch)
        try:
            if self.state.images_done < len(self.corpus.features):
                self._fit(name, stage, epoch, captioner, schedules)
            scores = self._validate(name, stage, epoch)
        except (KeyboardInterrupt, RewardError):
            with interrupts_deferred():
                self._save(captioner)
            raise
        with interrupts_deferred():
            signed = (
                {"signature": signature([stage], stage.validation_beam, self.run.about().tokenizer)}
                if stage.can_caption
                else {}
            )
            self.metrics.write("validation", name, epoch, self.state.step, **scores, **signed)
            result.add_epoch(scores)
            self.state.images_done = 0
            self._save(captioner).publish(self.run)
            log.info(f"{_title(name, stage, epoch)}: {_summary(scores, result)}")

    def _validate(self, name: str, stage: Stage, epoch: int) -> Scores:
        scores, by_image = self._validator.validate(stage, self._reward)
        if not np.isfinite(list(scores.values())).all():
            raise diverged("The validation loss", self.state)
        if by_image:
            self.run.write_image_scores(name, epoch, by_image)
            previews = self._validator.previews(self.state.step, self._reward)
            self.run.write_previews(name, epoch, previews)
        if isinstance(stage, PolicyGradientSettings) and stage.variance_batches:
            # The same images after every epoch. A small dataset gives some of them twice.
            seed, images = (self.config.seed, 0), len(self.corpus.features)
            count = stage.variance_batches * min(stage.batch_size, images)
            order = np.resize(np.random.default_rng(seed).permutation(images), count)
            scores["gradient_variance"] = self._variance.measure(self._batches(stage, order, seed))
        return scores

    def _batches(self, stage: Stage, order: np.ndarray, seed: tuple[int, int]) -> tf.data.Dataset:
        is_transformation = isinstance(stage, TransformationStage)
        teacher = self._teacher if is_transformation or isinstance(stage, GuidedStage) else None
        return batches(
            self.corpus.features,
            order,
            min(stage.batch_size, len(self.corpus.features)),
            self._decoder.reads_regions and not is_transformation,
            self.corpus.references,
            seed,
            self.strategy.num_replicas_in_sync,
            teacher.training_states if teacher else None,
        )

    def _fit(
        self, name: str, stage: Stage, epoch: int, captioner: Captioner, schedules: Scores
    ) -> None:
        """Trains the rest of the epoch."""
        state, images, seed = self.state, len(self.corpus.features), (self.config.seed, epoch)
        batch_size = min(stage.batch_size, images)
        order = np.random.default_rng(seed).permutation(images)[state.images_done :]
        dataset = self._batches(stage, order, seed)

        def record(means: dict[str, float]) -> None:
            self.metrics.write("train", name, epoch, state.step, **means, **schedules)

        done = state.images_done // batch_size
        with (
            interrupts_deferred() as stop,
            progress(_title(name, stage, epoch), done + len(dataset), done) as bar,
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
        return save_checkpoint(
            self.run, self.state, weights, values_of(_optimizer_state(captioner))
        )


def _title(name: str, stage: Stage, epoch: int) -> str:
    return f"{name} epoch {epoch}/{stage.epochs}"


def _optimizer_state(captioner: Captioner) -> dict[str, keras.Variable]:
    """What only this stage needs: Adam's variables, and the weights of a learned baseline."""
    own = captioner.objective.weights
    named = named_weights(captioner.decoder) | own
    return own | named_optimizer_variables(captioner.optimizer, captioner.trained_weights, named)


def _summary(scores: Scores, result: StageResult) -> str:
    shown = dict.fromkeys(
        (result.monitor, "CIDEr", "Bleu_4", "loss", "loss_shuffled", "state_loss")
    )
    parts = (f"{it} {readable_score(it, scores[it])}" for it in shown if it in scores)
    best = " (best so far)" if result.best_epoch == result.epochs else ""
    return f"validation {', '.join(parts)}{best}"
