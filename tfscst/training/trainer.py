"""The training loop: over stages, epochs and batches, with validation, records and checkpoints."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

import numpy as np
import tensorflow as tf

from tfscst.features.batches import Replicas, batches, distributed
from tfscst.models.tensors import Batch
from tfscst.models.weights import named_weights, values_of
from tfscst.runs.arrays import Arrays
from tfscst.runs.stage_refs import signature
from tfscst.runs.state import Calibration, Scores
from tfscst.support.allocator import release_freed_memory, reuse_large_buffers
from tfscst.support.errors import RewardError, TrainingError
from tfscst.support.signals import interrupts_deferred, is_stop_requested
from tfscst.support.terminal import EpochStarted, StepFinished, log, progress, readable_score
from tfscst.training.captioner import Logs
from tfscst.training.launch import RunContext
from tfscst.training.optimizers import learning_rates, optimizer_variables
from tfscst.training.stage_setup import ActiveStage, StageSetup

_SHOWN_SCORES = ("CIDEr", "Bleu_4", "loss", "loss_shuffled", "state_loss")


class Trainer:
    """Trains what is left of a run. Every worker runs one."""

    _stage: ActiveStage
    _steps: "_Steps"

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._state = context.state
        self._writer = context.writer
        self._images = len(context.corpus.training)

    def train(self) -> None:
        """Trains each stage until it has used up its epochs, or stops early."""
        setup = StageSetup(self._context)
        for name in self._state.stages_left(self._context.config):
            stage = self._stage = setup.begin(name)
            self._steps = _Steps(stage)
            _warn_of_long_warmup(stage)
            for epoch in _epochs_left(stage):
                self._context.events.emit(EpochStarted(name, epoch))
                try:
                    if epoch > 0:
                        self._train_epoch(epoch)
                    with stage.average.in_use():
                        scores, calibration = self._validate(epoch)
                except (KeyboardInterrupt, RewardError):
                    with interrupts_deferred():
                        self._writer.save(self._snapshot)
                    raise
                self._end_epoch(epoch, scores, calibration)
            _explain_ending(stage)
            del stage, self._stage, self._steps  # the next optimizer needs their memory

    def _train_epoch(self, epoch: int) -> None:
        """Trains what is left of an epoch. A stop signal takes effect when a step has ended."""
        context = self._context
        stage = self._stage
        schedules = stage.recipe.start_epoch(epoch)
        order = self._order(epoch)[self._state.images_done :]
        if not len(order):  # it was stopped while it validated
            return
        steps_done = stage.steps_per_epoch - math.ceil(len(order) / stage.batch_size)
        rates = learning_rates(stage.settings, epoch, stage.steps_per_epoch)
        count = context.strategy.num_replicas_in_sync
        dataset = self._batches(order, epoch, Replicas(count, context.workers.share(count)))
        durations = []
        with (
            interrupts_deferred(),
            progress(stage.title(epoch), stage.steps_per_epoch, steps_done, context.events) as bar,
        ):
            iterator = iter(distributed(dataset, context.strategy))
            for first in range(steps_done, stage.steps_per_epoch, self._steps.per_execution):
                was_compiled = self._steps.is_compiled
                group = rates[first : first + self._steps.per_execution]
                for rate, logs in zip(group, self._steps.take(iterator, group), strict=True):
                    self._record_step(epoch, logs, {"learning_rate": rate, **schedules})
                    shown = "reward" if "reward" in logs else "loss"
                    position = bar.advance(note=f"{shown} {logs[shown]:.3f}")
                    context.events.emit(
                        StepFinished(position.done, position.total, position.seconds_left)
                    )
                    if was_compiled:
                        durations.append(logs["seconds_per_step"])
                if is_stop_requested():
                    raise KeyboardInterrupt
                self._writer.save_if_due(self._snapshot)
            if durations:
                stage.result.seconds_per_step = median(durations)

    def _record_step(self, epoch: int, logs: Scores, schedules: Scores) -> None:
        means = self._state.add_step(logs, self._stage.batch_size, self._images)
        if not all(map(math.isfinite, logs.values())):
            raise self._diverged("The loss")
        if means:
            self._writer.record("train", self._stage.name, epoch, **means, **schedules)

    def _validate(self, epoch: int) -> tuple[Scores, Calibration | None]:
        """Returns an epoch's validation scores and calibration, and stores its captions."""
        stage = self._stage
        release_freed_memory()  # validation's buffers have other sizes than training's
        scores, by_image, calibration, captions = stage.recipe.validate(stage.validator)
        if not np.isfinite(list(scores.values())).all():
            raise self._diverged("The validation loss")
        if by_image and captions:
            previews = stage.validator.previews(self._state.step, stage.recipe.reward)
            self._writer.keep_captions(stage.name, epoch, captions, by_image, previews)
        release_freed_memory()
        if stage.recipe.variance_batches:
            # The same images after every epoch. A small dataset gives some of them twice.
            order = np.resize(self._order(0), stage.recipe.variance_batches * stage.batch_size)
            measure = partial(stage.variance.measure, self._batches(order, 0, Replicas()))
            scores["gradient_variance"] = self._context.workers.from_chief(measure)
        return scores, calibration

    def _end_epoch(self, epoch: int, scores: Scores, calibration: Calibration | None) -> None:
        """Records an epoch's scores, and writes its checkpoint."""
        stage = self._stage
        signed = {}
        if stage.settings.can_caption:
            tokenizer = self._context.plan.metadata.tokenizer
            signed["signature"] = signature(
                [stage.settings], stage.settings.validation_beam, tokenizer
            )
        with interrupts_deferred():
            self._writer.record("validation", stage.name, epoch, **scores, **signed)
            self._state.end_epoch(epoch, scores, calibration)
            self._writer.save(self._snapshot, ends_an_epoch=True)
            names = dict.fromkeys((stage.result.monitor, *_SHOWN_SCORES))
            shown = [
                f"{name} {readable_score(name, scores[name])}" for name in names if name in scores
            ]
            best = ""
            if epoch > 0 and stage.result.best_epoch == epoch:
                best = " (kept so far)" if stage.result.tolerance else " (best so far)"
            log.info(f"{stage.title(epoch)}: validation {', '.join(shown)}{best}")

    def _order(self, epoch: int) -> np.ndarray:
        return np.random.default_rng((self._context.config.seed, epoch)).permutation(self._images)

    def _batches(self, order: np.ndarray, epoch: int, replicas: Replicas) -> tf.data.Dataset:
        """Returns the training images in `order`, with an epoch's views and order of captions."""
        corpus = self._context.corpus
        stage = self._stage
        is_guided = stage.settings.needs_teacher
        annotations = partial(
            corpus.training.annotations,
            shuffle_seed=(self._context.config.seed, epoch),
            teacher_states=stage.teacher.training_states if stage.teacher and is_guided else None,
            targets_wanted=stage.recipe.targets_wanted,
        )
        return batches(
            corpus.training_features(epoch),
            order,
            stage.batch_size,
            stage.recipe.reads_regions(stage.captioner.decoder),
            annotations,
            replicas._replace(micro_batches=stage.settings.micro_batches),
        )

    def _snapshot(self) -> tuple[Arrays, Arrays]:
        """Returns the averaged weights, and the optimizer's variables with the latest weights."""
        captioner = self._stage.captioner
        with self._stage.average.in_use() as latest:
            weights = values_of(named_weights(captioner.decoder))
            optimizer = values_of(optimizer_variables(captioner) | latest)
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise self._diverged("The weights")
        return weights, optimizer

    def _diverged(self, what: str) -> TrainingError:
        remedy = f"Lower stages.{self._stage.name}.learning_rate or "
        remedy += "lower its clip_norm" if self._stage.settings.clip_norm else "set its clip_value"
        if self._context.config.precision == "float16":
            remedy += ", or set precision to bfloat16"
        return TrainingError(
            f"{what} became NaN or infinite by step {self._state.step:,}. The saved weights are "
            f"untouched. {remedy}, and resume."
        )


class _Steps:
    """Calls `Captioner.train_step` at given learning rates, and moves the weights' average.

    Attributes:
        per_execution: how many steps one call from Python may take.
    """

    def __init__(self, stage: ActiveStage) -> None:
        captioner = self._captioner = stage.captioner
        self._average = stage.average
        needs_python = captioner.objective.needs_host
        self.per_execution = 1 if needs_python else stage.settings.steps_per_execution
        self.is_compiled = False
        self._step_on_next_batch = captioner.on_iterator(captioner.train_step, training=True)
        self._step_on_batch = captioner.on_replicas(captioner.train_step)
        self._compiled_steps = tf.function(self._several_steps, autograph=False)
        self._compiled_average = tf.function(self._move_average, autograph=False)

    def take(self, iterator: Iterator[Batch], rates: Sequence[float]) -> list[Scores]:
        """Takes a step at each rate, and returns their logs. The steps share the time equally."""
        started = time.perf_counter()
        if self.per_execution == 1:
            self._captioner.optimizer.learning_rate.assign(rates[0])
            steps = [self._step_on_next_batch(iterator)]
            self._compiled_average()
        else:
            reuse_large_buffers()
            self._captioner.before_step()
            steps = self._compiled_steps(iterator, tf.constant(rates, tf.float32))
        logs = [{name: float(value) for name, value in step.items()} for step in steps]
        times = {
            "seconds_per_step": (time.perf_counter() - started) / len(rates),
            "input_seconds": self._captioner.input_seconds,
        }
        self.is_compiled = True
        return [step | times for step in logs]

    def _several_steps(self, iterator: Iterator[Batch], rates: tf.Tensor) -> list[Logs]:
        """Calls one compiled step again and again, so a shorter group compiles nothing new."""
        logs = []
        for rate in tf.unstack(rates):
            self._captioner.optimizer.learning_rate.assign(rate)
            logs.append(self._step_on_batch(next(iterator)))
            self._move_average()
        return logs

    def _move_average(self) -> None:
        self._average.update(self._captioner.optimizer.iterations)


def _epochs_left(stage: ActiveStage) -> Iterator[int]:
    """Yields the next epoch until the stage is over. Epoch 0 only validates the first weights."""
    if stage.settings.keep_start and stage.result.best_epoch is None:
        yield 0
    while not stage.result.is_over(stage.settings):
        yield stage.result.epochs + 1


def _warn_of_long_warmup(stage: ActiveStage) -> None:
    steps = stage.settings.epochs * stage.steps_per_epoch
    if stage.settings.warmup_steps > steps:
        log.warning(
            f"{stage.name} has only {steps:,} steps, so it never reaches its learning rate. "
            f"Lower stages.{stage.name}.warmup_steps, which is {stage.settings.warmup_steps:,}."
        )


def _explain_ending(stage: ActiveStage) -> None:
    metric = stage.settings.metric
    result = stage.result
    if result.epochs < stage.settings.epochs:
        log.info(f"{stage.name} stops early: {result.reason_to_stop(stage.settings)}.")
    if result.cannot_rank_epochs and result.best_scores:
        log.warning(
            f"Validation {metric} cannot tell the epochs of {stage.name} apart: it is "
            f"{readable_score(metric, result.best_scores[metric])} after each. So epoch "
            f"{result.best_epoch} is kept, which has the lowest validation loss. More "
            "validation photos, with captions that differ, would choose better."
        )
