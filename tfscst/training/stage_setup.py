"""Gives each stage its decoder, its first weights, its objective and its optimizer."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import keras

from tfscst.config.preflight import role_in
from tfscst.config.stages import Role, Stage
from tfscst.models.decoder import Decoder
from tfscst.models.weights import (
    assign,
    copy_decoder,
    load_weights,
    named_weights,
    values_of,
    with_current_names,
    with_more_words,
)
from tfscst.runs.arrays import Arrays, read_arrays
from tfscst.runs.checkpoints import Checkpoint
from tfscst.runs.folder import RunFolder
from tfscst.runs.state import StageResult, tolerance_for
from tfscst.training.captioner import Captioner
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.launch import RunContext, StoredWeights
from tfscst.training.optimizers import WeightAverage, optimizer_variables, restore_optimizer
from tfscst.training.stages import RECIPES, Recipe, reward_context
from tfscst.training.validation import GradientVariance, Validator


@dataclass(frozen=True, kw_only=True)
class ActiveStage:
    """A stage that is ready to train."""

    name: str
    settings: Stage
    result: StageResult
    """Its part of the run's state, which changes as it trains."""
    recipe: Recipe
    captioner: Captioner
    average: WeightAverage
    validator: Validator
    variance: GradientVariance
    teacher: FrozenTeacher | None
    batch_size: int
    steps_per_epoch: int

    def title(self, epoch: int) -> str:
        place = f"epoch {epoch}/{self.settings.epochs}" if epoch else "before training"
        return f"{self.name} {place}"


class StageSetup:
    """Starts each stage from the best weights of the one before, or resumes it.

    Only the chief reads files or measures the data. The other workers get its results.
    """

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._run = RunFolder(context.plan.run)
        self._role: Role | None = None
        self._teacher: FrozenTeacher | None = None
        self._rewards = reward_context(context.corpus, context.config, context.meteor)

    def begin(self, name: str) -> ActiveStage:
        """Returns the stage `name`, which must be the first that has epochs left."""
        context = self._context
        state = context.state
        stage = context.config.stages[name]
        resumes = name == state.stage
        origin = self._origin()
        if resumes:
            role = state.stages[name].role
        else:
            role = role_in(context.config, name, origin.role if origin else None)
        if role != self._role:  # stages of one role share a decoder, so validation compiles once
            self._change_role(role, name)
        decoder = context.model.decoder

        teacher = self._teacher.decoder if self._teacher else None
        max_length = context.config.decoder.max_length
        with context.strategy.scope():
            recipe = RECIPES[stage.objective](stage, max_length, teacher, self._rewards)
        images = len(context.corpus.training)
        batch_size = min(stage.batch_size, images)
        steps_per_epoch = math.ceil(images / batch_size)
        if not resumes:
            result = StageResult(monitor=stage.metric, role=role, can_caption=stage.can_caption)
            result.tolerance = tolerance_for(len(context.corpus.validation), stage, context.config)
            if origin:
                self._start_from(origin)
                if not stage.keep_start:  # which validates the first weights itself, as epoch 0
                    result.start_scores = recipe.validate(self._validator).scores
            else:
                result.least_epochs = math.ceil(stage.least_steps / steps_per_epoch)
                assign(named_weights(decoder), context.workers.from_chief(self._adapted_weights))
            state.begin_stage(name, result)

        precision = context.model.family.training_precision(stage)
        with context.strategy.scope():
            captioner = recipe.compile(decoder, context.config.seed, precision)
        # A worker leaves between steps, so here is where the others can still checkpoint.
        captioner.before_step = context.workers.barrier
        average = WeightAverage(named_weights(decoder), stage.average_epochs * images / batch_size)
        if resumes and context.plan.checkpoint:
            self._restore(Checkpoint(context.plan.checkpoint, state), captioner, average)
        return ActiveStage(
            name=name,
            settings=stage,
            result=state.stages[name],
            recipe=recipe,
            captioner=captioner,
            average=average,
            validator=self._validator,
            variance=GradientVariance(captioner),
            teacher=self._teacher,
            batch_size=batch_size,
            steps_per_epoch=steps_per_epoch,
        )

    def _origin(self) -> StoredWeights | None:
        """Returns what a new stage starts from: the stage before it, `init_from`, or nothing."""
        state = self._context.state
        if not state.stage:
            return self._context.plan.origin
        role = state.stages[state.stage].role
        return StoredWeights(path=self._run.weights_file(state.stage), role=role)

    def _change_role(self, role: Role, stage: str) -> None:
        """Gives the model a new decoder. HSG's student also gets its frozen teacher."""
        context = self._context
        self._role = role
        context.model.decoder = self._new_decoder(role)
        self._teacher = None
        if role == "student":
            teacher = self._new_decoder("teacher")
            self._load(teacher, partial(self._run.teacher_file, stage))
            self._teacher = FrozenTeacher(teacher, context.corpus, context.workers, context.events)
        self._validator = Validator(context.model.decoder, self._teacher, context)

    def _new_decoder(self, role: Role) -> Decoder:
        """Returns a decoder whose random weights depend on the config's seed alone."""
        keras.utils.set_random_seed(self._context.config.seed)
        with self._context.strategy.scope():
            return self._context.model.new_decoder(role)

    def _start_from(self, origin: StoredWeights) -> None:
        decoder = self._context.model.decoder
        if origin.role == self._role:
            self._load(decoder, lambda: origin.path)
        else:  # all but the initial state is copied
            source = self._new_decoder(origin.role)
            self._load(source, lambda: origin.path)
            copy_decoder(source, decoder)

    def _load(self, decoder: Decoder, find_file: Callable[[], Path]) -> None:
        """Loads weights, which may be those of a smaller vocabulary. The chief finds their file."""
        stored = self._context.workers.from_chief(lambda: read_arrays(find_file()))
        variables = named_weights(decoder)
        assign(variables, with_more_words(with_current_names(stored, decoder), variables))

    def _adapted_weights(self) -> Arrays:
        """Returns a new decoder's weights with the data's feature statistics and word prior."""
        decoder = self._context.model.decoder
        wanted = self._context.config.decoder
        if wanted.standardize:
            self._context.corpus.standardize(decoder, wanted.feature_scale)
        if wanted.word_prior:
            decoder.set_word_prior(self._context.corpus.token_counts())
        return values_of(named_weights(decoder))

    def _restore(
        self, checkpoint: Checkpoint, captioner: Captioner, average: WeightAverage
    ) -> None:
        """Takes up the weights, their average and the optimizer from a checkpoint."""
        from_chief = self._context.workers.from_chief
        with average.in_use() as latest:
            load_weights(captioner.decoder, from_chief(checkpoint.weights))
            stored = with_current_names(from_chief(checkpoint.optimizer), captioner.decoder)
            restore_optimizer(optimizer_variables(captioner) | latest, stored)
