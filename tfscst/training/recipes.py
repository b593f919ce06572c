"""Turns a stage's settings into a compiled `Captioner`."""

import keras

from tfscst.config.settings import (
    Config,
    CrossEntropySettings,
    GuidedStage,
    PolicyGradientSettings,
    Stage,
)
from tfscst.models.decoder import Decoder
from tfscst.training.captioner import Captioner
from tfscst.training.guidance import Guidance
from tfscst.training.objectives import CrossEntropy, Objective, Reward, SelfCritical, Transformation


def build_captioner(
    config: Config, stage: Stage, decoder: Decoder, teacher: Decoder | None, cider: Reward
) -> Captioner:
    captioner = Captioner(decoder, config.seed)
    optimizer = keras.optimizers.Adam(stage.learning_rate, clipvalue=stage.clip_value)
    captioner.compile(optimizer, _objective(stage, config.decoder.max_length, teacher, cider))
    return captioner


def _objective(stage: Stage, max_length: int, teacher: Decoder | None, cider: Reward) -> Objective:
    guidance = None
    if isinstance(stage, GuidedStage):
        assert teacher is not None, "check_order lets only a student reach this stage"
        guidance = Guidance(teacher, stage.guidance)
    if isinstance(stage, CrossEntropySettings):
        feed = stage.scheduled_sampling.feed
        return CrossEntropy(max_length, stage.captions_per_image, feed, guidance)
    if isinstance(stage, PolicyGradientSettings):
        return SelfCritical(
            lambda captions, batch: stage.reward.cider * cider(captions, batch),
            max_length,
            stage.samples,
            stage.temperature,
            guidance,
        )
    assert teacher is not None, "check_order lets only a student reach this stage"
    return Transformation(teacher)
