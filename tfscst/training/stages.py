"""Turns a stage's settings into a compiled `Captioner`."""

import keras

from tfscst.config.settings import Config
from tfscst.config.stages import CrossEntropySettings, GuidedStage, PolicyGradientSettings, Stage
from tfscst.models.decoder import Decoder
from tfscst.objectives.cross_entropy import CrossEntropy, Objective, Transformation
from tfscst.objectives.hsg import Guidance
from tfscst.objectives.self_critical import SelfCritical
from tfscst.rewards.tokens import Reward
from tfscst.training.captioner import Captioner


def build_captioner(
    config: Config, stage: Stage, decoder: Decoder, teacher: Decoder | None, reward: Reward
) -> Captioner:
    captioner = Captioner(decoder, config.seed)
    optimizer = keras.optimizers.Adam(stage.learning_rate, clipvalue=stage.clip_value)
    objective = _objective(stage, config.decoder.max_length, teacher, reward)
    captioner.compile(
        optimizer, objective, precision=config.precision, micro_batches=stage.micro_batches
    )
    return captioner


def set_schedules(captioner: Captioner, stage: Stage, epoch: int) -> dict[str, float]:
    """Returns the epoch's values. They are variables, so nothing is compiled again."""
    objective, schedules = captioner.objective, {"learning_rate": stage.rate(epoch)}
    captioner.optimizer.learning_rate.assign(schedules["learning_rate"])
    if isinstance(stage, CrossEntropySettings) and isinstance(objective, CrossEntropy):
        schedules["scheduled_sampling"] = stage.scheduled_sampling.probability(epoch)
        objective.feedback.assign(schedules["scheduled_sampling"])
    if isinstance(stage, PolicyGradientSettings) and stage.curriculum:
        assert isinstance(objective, SelfCritical)
        schedules["sampled_words"] = float(stage.sampled_words(epoch))
        objective.sampled_words.assign(schedules["sampled_words"])
    return schedules


def _objective(stage: Stage, max_length: int, teacher: Decoder | None, reward: Reward) -> Objective:
    guidance = None
    if isinstance(stage, GuidedStage):
        assert teacher is not None, "check_order lets only a student reach this stage"
        guidance = Guidance(teacher, stage.guidance)
    if isinstance(stage, CrossEntropySettings):
        feed = stage.scheduled_sampling.feed
        return CrossEntropy(max_length, stage.captions_per_image, feed, guidance)
    if isinstance(stage, PolicyGradientSettings):
        return SelfCritical(
            reward,
            max_length,
            stage.samples,
            stage.temperature,
            guidance,
            baseline=stage.baseline,
            baseline_beam=stage.baseline_beam,
            lookahead=stage.lookahead,
            curriculum=stage.curriculum,
        )
    assert teacher is not None, "check_order lets only a student reach this stage"
    return Transformation(teacher)
