"""Trains one stage, epoch by epoch, with validation, records and checkpoints."""

import math
from functools import partial
from statistics import median

import numpy as np
import tensorflow as tf

from tfscst.features.batches import Replicas, batches, distributed
from tfscst.models.decoder import Decoder
from tfscst.models.weights import from_format_1, load_weights, named_weights, values_of
from tfscst.runs.arrays import Arrays
from tfscst.runs.checkpoints import Checkpoint
from tfscst.runs.signature import signature
from tfscst.runs.state import Calibration, Scores
from tfscst.support.errors import RewardError, TrainingError
from tfscst.support.events import EpochStarted, StepFinished
from tfscst.support.signals import interrupts_deferred, is_stop_requested
from tfscst.support.terminal import log, progress, readable_score
from tfscst.training.averaging import WeightAverage
from tfscst.training.context import RunContext
from tfscst.training.executions import Executions, StepRecord
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.optimizers import learning_rates, optimizer_variables, restore_optimizer
from tfscst.training.stages import Recipe
from tfscst.training.validation import Validator
from tfscst.training.variance import GradientVariance

_SHOWN_SCORES = ("CIDEr", "Bleu_4", "loss", "loss_shuffled", "state_loss")


class StageTrainer:
    """Trains the stage `name`, which the run's state has begun, from the decoder's weights."""

    def __init__(
        self,
        context: RunContext,
        name: str,
        recipe: Recipe,
        decoder: Decoder,
        teacher: FrozenTeacher | None,
        validator: Validator,
    ) -> None:
        self._context, self._name, self._recipe = context, name, recipe
        self._decoder, self._teacher, self._validator = decoder, teacher, validator
        self._stage, self._result = context.config.stages[name], context.state.stages[name]
        self._images = len(context.corpus.training)
        self._batch_size = min(self._stage.batch_size, self._images)
        self._steps_per_epoch = math.ceil(self._images / self._batch_size)
        with context.strategy.scope():
            self._captioner = recipe.compile(decoder, context.config)
        # A worker leaves between steps, so here is where the others can still checkpoint.
        self._captioner.before_step = context.workers.meet
        self._has_compiled = False
        self._variance = GradientVariance(self._captioner)
        reach = self._stage.average_epochs * self._images / self._batch_size
        self._average = WeightAverage(named_weights(decoder), reach)
        self._executions = Executions(
            self._captioner, self._average, self._stage.steps_per_execution
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        """Takes up the weights, their average and the optimizer from a checkpoint of this stage."""
        from_chief = self._context.workers.from_chief
        with self._average.in_use() as latest:
            load_weights(self._decoder, from_chief(checkpoint.weights))
            stored = from_format_1(from_chief(checkpoint.optimizer), self._decoder)
            restore_optimizer(optimizer_variables(self._captioner) | latest, stored)

    def train(self) -> None:
        """Trains until the stage has used up its epochs or its patience."""
        name, stage = self._name, self._stage
        if stage.warmup_steps > (steps := stage.epochs * self._steps_per_epoch):
            log.warning(
                f"{name} has only {steps:,} steps, so it never reaches its learning rate. "
                f"Lower stages.{name}.warmup_steps, which is {stage.warmup_steps:,}."
            )
        if stage.keep_start and self._result.best_epoch is None:
            self._epoch(0)
        while not self._result.is_over(stage):
            self._epoch(self._result.epochs + 1)
        if self._result.epochs < stage.epochs:
            log.info(f"{name} stops early: no better {stage.metric} in {stage.patience} epochs.")
        if self._result.cannot_rank_epochs and (best := self._result.best_scores):
            log.warning(
                f"Validation {stage.metric} cannot tell the epochs of {name} apart: it is "
                f"{readable_score(stage.metric, best[stage.metric])} after each. So epoch "
                f"{self._result.best_epoch} is kept, which has the lowest validation loss. More "
                "validation photos, with captions that differ, would choose better."
            )

    def _epoch(self, epoch: int) -> None:
        """Trains and validates an epoch. Epoch 0 only validates the stage's first weights."""
        context, stage, writer = self._context, self._stage, self._context.writer
        context.events.emit(EpochStarted(self._name, epoch))
        try:
            if epoch:
                schedules = self._recipe.start_epoch(epoch)
                if context.state.images_done < self._images:
                    self._fit(epoch, schedules)
            with self._average.in_use():
                scores, calibration = self._validate(epoch)
        except (KeyboardInterrupt, RewardError):
            with interrupts_deferred():
                writer.save(self._snapshot)
            raise
        with interrupts_deferred():
            line = signature([stage], stage.validation_beam, context.plan.metadata.tokenizer)
            signed = {"signature": line} if stage.can_caption else {}
            writer.record("validation", self._name, epoch, **scores, **signed)
            context.state.end_epoch(epoch, scores, calibration)
            writer.save(self._snapshot, ends_an_epoch=True)
            log.info(f"{self._title(epoch)}: {self._summary(scores)}")

    def _fit(self, epoch: int, schedules: Scores) -> None:
        """Trains what is left of an epoch. A stop signal takes effect between two executions."""
        context, state = self._context, self._context.state
        order = self._order(epoch)[state.images_done :]
        count = context.strategy.num_replicas_in_sync
        dataset = self._batches(order, epoch, Replicas(count, context.workers.share(count)))
        steps = math.ceil(len(order) / self._batch_size)
        done = self._steps_per_epoch - steps
        durations: list[float] = []

        def record(logs: Scores, rate: float) -> None:
            means = state.add_step(logs, self._batch_size, self._images)
            if not all(map(math.isfinite, logs.values())):
                raise self._diverged("The loss")
            if means:
                context.writer.record(
                    "train", self._name, epoch, **means, learning_rate=rate, **schedules
                )
            shown = "reward" if "reward" in logs else "loss"
            position = bar.advance(note=f"{shown} {logs[shown]:.3f}")
            context.events.emit(StepFinished(position.done, position.total, position.seconds_left))

        def on_execution(records: list[StepRecord]) -> None:
            for step in records:
                record(*step)
            if self._has_compiled:
                durations.append(records[0].logs["seconds_per_step"])
            self._has_compiled = True
            if is_stop_requested():
                raise KeyboardInterrupt
            context.writer.save_if_due(self._snapshot)

        rates = learning_rates(self._stage, epoch, self._steps_per_epoch)[done:]
        with (
            interrupts_deferred(),
            progress(self._title(epoch), self._steps_per_epoch, done, context.events) as bar,
        ):
            self._executions.fit(distributed(dataset, context.strategy), rates, on_execution)
            if durations:
                self._result.seconds_per_step = median(durations)

    def _validate(self, epoch: int) -> tuple[Scores, Calibration | None]:
        """Returns an epoch's validation scores and calibration, and stores its captions."""
        context = self._context
        scores, by_image, calibration, captions = self._recipe.validate(self._validator)
        if not np.isfinite(list(scores.values())).all():
            raise self._diverged("The validation loss")
        if by_image and captions:
            previews = self._validator.previews(context.state.step, self._recipe.reward)
            context.writer.keep_captions(self._name, epoch, captions, by_image, previews)
        if self._recipe.variance_batches:
            # The same images after every epoch. A small dataset gives some of them twice.
            order = np.resize(self._order(0), self._recipe.variance_batches * self._batch_size)
            measure = partial(self._variance.measure, self._batches(order, 0, Replicas()))
            scores["gradient_variance"] = context.workers.from_chief(measure)
        return scores, calibration

    def _order(self, epoch: int) -> np.ndarray:
        return np.random.default_rng((self._context.config.seed, epoch)).permutation(self._images)

    def _batches(self, order: np.ndarray, epoch: int, replicas: Replicas) -> tf.data.Dataset:
        """Returns the training images in `order`, with an epoch's views and order of captions."""
        corpus, teacher = self._context.corpus, self._teacher
        states = teacher.training_states if teacher and self._stage.needs_teacher else None
        return batches(
            corpus.training_features(epoch),
            order,
            self._batch_size,
            self._recipe.reads_regions(self._decoder),
            partial(
                corpus.training.annotations,
                shuffle_seed=(self._context.config.seed, epoch),
                teacher_states=states,
                targets_wanted=self._recipe.targets_wanted,
            ),
            replicas._replace(micro_batches=self._stage.micro_batches),
        )

    def _snapshot(self) -> tuple[Arrays, Arrays]:
        """Returns the averaged weights, and the optimizer's variables with the latest weights."""
        with self._average.in_use() as latest:
            weights = values_of(named_weights(self._decoder))
            optimizer = values_of(optimizer_variables(self._captioner) | latest)
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise self._diverged("The weights")
        return weights, optimizer

    def _diverged(self, what: str) -> TrainingError:
        is_float16 = self._context.config.precision == "float16"
        clipping = "lower its clip_norm" if self._stage.clip_norm else "set its clip_value"
        return TrainingError(
            f"{what} became NaN or infinite by step {self._context.state.step:,}. The saved "
            f"weights are untouched. Lower stages.{self._name}.learning_rate or {clipping}"
            f"{', or set precision to bfloat16' if is_float16 else ''}, and resume."
        )

    def _title(self, epoch: int) -> str:
        place = f"epoch {epoch}/{self._stage.epochs}" if epoch else "before training"
        return f"{self._name} {place}"

    def _summary(self, scores: Scores) -> str:
        shown = [
            name for name in dict.fromkeys((self._result.monitor, *_SHOWN_SCORES)) if name in scores
        ]
        parts = (f"{name} {readable_score(name, scores[name])}" for name in shown)
        is_best = self._result.best_epoch == self._result.epochs > 0
        return f"validation {', '.join(parts)}{' (best so far)' if is_best else ''}"
