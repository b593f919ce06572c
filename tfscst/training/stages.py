"""What differs between the kinds of stage: the objective, its schedules, and the validation."""

from abc import ABC, abstractmethod
from typing import Any

import keras

from tfscst.config import stages as settings
from tfscst.config.settings import Config
from tfscst.models.decoder import Decoder
from tfscst.runs.state import Scores
from tfscst.training.captioner import Captioner
from tfscst.training.objectives.base import Objective
from tfscst.training.objectives.cross_entropy import CrossEntropy
from tfscst.training.objectives.hsg import Guidance, Transformation
from tfscst.training.objectives.self_critical import SelfCritical
from tfscst.training.optimizers import build_optimizer
from tfscst.training.rewards.factory import RewardFactory
from tfscst.training.rewards.tokens import Reward
from tfscst.training.validation import Validation, Validator


class Recipe(ABC):
    """Turns one stage's settings into what the trainer runs. Make it in the strategy's scope.

    Attributes:
        reward: what the stage trains on, or else CIDEr-D. Previews show it.
        variance_batches: how many batches to measure the gradient's variance over.
        targets_wanted: how many of an image's captions a step learns from.
    """

    objective: Objective
    reward: Reward
    variance_batches = targets_wanted = 0

    @abstractmethod
    def __init__(
        self, stage: Any, max_length: int, teacher: Decoder | None, rewards: RewardFactory
    ) -> None:
        self.stage, self.reward = stage, rewards.plain_cider

    def compile(self, decoder: Decoder, config: Config) -> Captioner:
        """Returns the Keras model that trains `decoder` in this stage, with a new optimizer."""
        decayed = set(map(id, self.decayed_weights(decoder)))
        exempt = [weight for weight in decoder.trainable_weights if id(weight) not in decayed]
        captioner = Captioner(decoder, config.seed)
        captioner.compile(
            build_optimizer(self.stage, exempt),
            self.objective,
            precision=config.precision,
            micro_batches=self.stage.micro_batches,
        )
        return captioner

    def decayed_weights(self, decoder: Decoder) -> list[keras.Variable]:
        """Returns the decoder's weights that weight decay shrinks: matrices, but no biases."""
        return _matrices(decoder)

    def reads_regions(self, decoder: Decoder) -> bool:
        """Returns whether the training batches must hold regions."""
        return decoder.reads_regions

    def start_epoch(self, epoch: int) -> Scores:
        """Sets the objective's schedules for an epoch, and returns their values for the records.

        They are variables, so nothing is compiled again.
        """
        return {}

    def validate(self, validator: Validator) -> Validation:
        return validator.captions_and_losses(self.stage, self.reward)


class CrossEntropyRecipe(Recipe):
    objective: CrossEntropy

    def __init__(
        self,
        stage: settings.CrossEntropySettings,
        max_length: int,
        teacher: Decoder | None,
        rewards: RewardFactory,
    ) -> None:
        super().__init__(stage, max_length, teacher, rewards)
        sampling, self.targets_wanted = stage.scheduled_sampling, stage.captions_per_image
        self.objective = CrossEntropy(
            max_length,
            stage.captions_per_image,
            sampling.feed if sampling.probability(stage.epochs) else None,
            _guidance(stage, teacher),
            label_smoothing=stage.label_smoothing,
        )

    def start_epoch(self, epoch: int) -> Scores:
        self.objective.feedback.assign(
            probability := self.stage.scheduled_sampling.probability(epoch)
        )
        return {"scheduled_sampling": probability}


class TeacherRecipe(CrossEntropyRecipe):
    def validate(self, validator: Validator) -> Validation:
        return validator.teacher_losses(self.stage)


class TransformationRecipe(Recipe):
    def __init__(
        self,
        stage: settings.TransformationStage,
        max_length: int,
        teacher: Decoder,
        rewards: RewardFactory,
    ) -> None:
        super().__init__(stage, max_length, teacher, rewards)
        self.objective = Transformation(teacher)

    def decayed_weights(self, decoder: Decoder) -> list[keras.Variable]:
        assert decoder.initial_state is not None
        return _matrices(decoder.initial_state)  # the rest must stay the teacher's

    def reads_regions(self, decoder: Decoder) -> bool:
        return False

    def validate(self, validator: Validator) -> Validation:
        return validator.transformation_loss(self.stage)


class PolicyGradientRecipe(Recipe):
    objective: SelfCritical

    def __init__(
        self,
        stage: settings.PolicyGradientSettings,
        max_length: int,
        teacher: Decoder | None,
        rewards: RewardFactory,
    ) -> None:
        super().__init__(stage, max_length, teacher, rewards)
        self.reward, self.variance_batches = rewards.of(stage), stage.variance_batches
        self.objective = SelfCritical(
            self.reward,
            max_length,
            stage.samples,
            stage.temperature,
            _guidance(stage, teacher),
            baseline=stage.baseline,
            baseline_beam=stage.baseline_beam,
            lookahead=stage.lookahead,
            curriculum=stage.curriculum,
            kl=stage.kl,
            scale_advantage=stage.scale_advantage,
            updates=stage.updates,
            ratio_clip=stage.ratio_clip,
        )

    def start_epoch(self, epoch: int) -> Scores:
        if not self.stage.curriculum:
            return {}
        self.objective.sampled_words.assign(words := float(self.stage.sampled_words(epoch)))
        return {"sampled_words": words}


RECIPES: dict[str, type[Recipe]] = {
    "xe": CrossEntropyRecipe,
    "guided_xe": CrossEntropyRecipe,
    "teacher": TeacherRecipe,
    "transformation": TransformationRecipe,
    "policy_gradient": PolicyGradientRecipe,
    "guided_policy_gradient": PolicyGradientRecipe,
}
"""The recipe for each `objective` of a config."""


def _matrices(layer: keras.Layer) -> list[keras.Variable]:
    return [weight for weight in layer.trainable_weights if weight.ndim > 1]


def _guidance(stage: Any, teacher: Decoder | None) -> Guidance | None:
    if not (teacher and stage.needs_teacher):
        return None
    return Guidance(teacher, stage.guidance, **stage.model_dump(include={"centre_penalty"}))
