"""Trains a run's stages in order, from wherever its checkpoint stands."""

from typing import NamedTuple

from tfscst.config.order import role_in
from tfscst.config.stages import Role
from tfscst.models.decoder import Decoder
from tfscst.runs.checkpoints import Checkpoint
from tfscst.runs.folder import RunFolder
from tfscst.runs.plan import Origin
from tfscst.runs.state import StageResult
from tfscst.training.context import RunContext
from tfscst.training.decoders import DecoderFactory
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.rewards.factory import RewardFactory
from tfscst.training.stage_trainer import StageTrainer
from tfscst.training.stages import RECIPES
from tfscst.training.validation import Validator


class _Models(NamedTuple):
    """What consecutive stages of one role share, so that validation is compiled only once."""

    role: Role
    decoder: Decoder
    teacher: FrozenTeacher | None
    validator: Validator


class Trainer:
    """Hands each stage the best weights of the one before. Every worker runs one."""

    def __init__(self, context: RunContext) -> None:
        self._context, self._run = context, RunFolder(context.plan.run)
        corpus = context.corpus
        self._decoders = DecoderFactory(
            context.config, context.plan.metadata, corpus, context.strategy, context.workers
        )
        with context.strategy.scope():
            self._rewards = RewardFactory(
                corpus.training.references,
                corpus.tokenizer,
                corpus.examples,
                context.meteor,
                corpus.validation.references,
            )
        self._models: _Models | None = None

    def train(self) -> None:
        """Trains every stage that has epochs left."""
        for name in self._context.state.stages_left(self._context.config):
            self._prepare(name).train()

    def _prepare(self, name: str) -> StageTrainer:
        """Returns a stage's trainer, with the weights that it starts or resumes from."""
        context, state, config = self._context, self._context.state, self._context.config
        stage, resumes, origin = config.stages[name], name == state.stage, self._origin()
        role = (
            state.stages[name].role
            if resumes
            else role_in(config, name, origin.role if origin else None)
        )
        _, decoder, teacher, validator = self._models_for(role, name)
        with context.strategy.scope():
            recipe = RECIPES[stage.objective](
                stage,
                config.decoder.max_length,
                teacher.decoder if teacher else None,
                self._rewards,
            )
        if not resumes:
            result = StageResult(monitor=stage.metric, role=role, can_caption=stage.can_caption)
            if origin:
                self._decoders.start_from(decoder, role, lambda: origin.weights, origin.role)
                if not stage.keep_start:  # which validates them itself, as epoch 0
                    result.start_scores = recipe.validate(validator).scores
            else:
                self._decoders.adapt(decoder)
            state.begin_stage(name, result)
        trainer = StageTrainer(context, name, recipe, decoder, teacher, validator)
        if resumes and context.plan.checkpoint:
            trainer.restore(Checkpoint(context.plan.checkpoint, state))
        return trainer

    def _origin(self) -> Origin | None:
        """Returns what a new stage starts from: the stage before it, `init_from`, or nothing."""
        state = self._context.state
        if last := state.stage:
            return Origin(weights=self._run.weights_file(last), role=state.stages[last].role)
        return self._context.plan.origin

    def _models_for(self, role: Role, stage: str) -> _Models:
        if self._models is None or self._models.role != role:
            context, decoder, teacher = self._context, self._decoders.new(role), None
            if role == "student":
                trained = self._decoders.load("teacher", lambda: self._run.teacher_file(stage))
                teacher = FrozenTeacher(trained, context.corpus, context.workers, context.events)
            self._models = _Models(role, decoder, teacher, Validator(decoder, teacher, context))
        return self._models
