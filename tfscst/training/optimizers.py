"""A stage's optimizer: its settings, its learning rate at each step, and its stored state."""

from collections.abc import Iterable

import keras
import numpy as np
from keras.optimizers import schedules

from tfscst.config.stages import Stage
from tfscst.models.weights import assign, named_weights, values_of
from tfscst.runs.arrays import Arrays
from tfscst.training.captioner import Captioner
from tfscst.training.objectives.learned_baselines import WEIGHT_NAME

_OF_LOSS_SCALING = {"loss_scale": "dynamic_scale", "loss_scale_steps": "step_counter"}
_FLOAT32_DIGITS = 6


def build_optimizer(stage: Stage, never_decayed: Iterable[keras.Variable]) -> keras.Optimizer:
    """Returns Adam with the stage's clipping and weight decay. With the latter it is AdamW.

    A learned baseline's weights are never decayed either.
    """
    optimizer = keras.optimizers.Adam(
        stage.learning_rate,
        weight_decay=stage.weight_decay or None,
        clipvalue=None if stage.clip_norm else stage.clip_value,
        global_clipnorm=stage.clip_norm,
    )
    optimizer.exclude_from_weight_decay(list(never_decayed), var_names=[WEIGHT_NAME])
    return optimizer


def learning_rates(stage: Stage, epoch: int, steps_per_epoch: int) -> list[float]:
    """Returns the rate of each step of an epoch, counted from 1.

    The rate follows the position in the stage, and not the optimizer's step count, so that it
    stays right when a run resumes with another batch size.
    """
    steps = np.arange((epoch - 1) * steps_per_epoch, epoch * steps_per_epoch, dtype=np.float32)
    if stage.schedule == "cosine":
        decay_steps = max(1, stage.epochs * steps_per_epoch - stage.warmup_steps)
        shares = schedules.CosineDecay(1.0, decay_steps)(np.maximum(steps - stage.warmup_steps, 0))
    else:
        every, factor = stage.decay.every * steps_per_epoch, stage.decay.factor
        shares = schedules.ExponentialDecay(1.0, every, factor, staircase=True)(steps)
    if stage.warmup_steps:
        shares *= schedules.PolynomialDecay(0.0, stage.warmup_steps, 1.0)(steps + 1)
    # Rounded, so that the records show 0.8 and not float32's 0.80000001.
    return [stage.learning_rate * float(f"{share:.{_FLOAT32_DIGITS}g}") for share in shares.numpy()]


def optimizer_variables(captioner: Captioner) -> dict[str, keras.Variable]:
    """Returns what a checkpoint holds beside the decoder: Adam, the objective's, a loss scale.

    Adam's moments are named after their weights, such as `to_logits.kernel.momentum`.
    """
    optimizer, of_objective = captioner.optimizer, captioner.objective.weights
    weights = named_weights(captioner.decoder) | of_objective
    names = {id(weight): name for name, weight in weights.items()}
    named = of_objective | captioner.objective.frozen_weights | {"iterations": optimizer.iterations}
    for slot in ("momentum", "velocity"):
        moments = [variable for variable in optimizer.variables if variable.name.endswith(slot)]
        for weight, moment in zip(captioner.trained_weights, moments, strict=True):
            named[f"{names[id(weight)]}.{slot}"] = moment
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        named |= {name: getattr(optimizer, own) for name, own in _OF_LOSS_SCALING.items()}
    return named


def restore_optimizer(variables: dict[str, keras.Variable], stored: Arrays) -> None:
    """Sets `variables`. The precision may have changed, so either side may lack a loss scale."""
    initial = values_of({name: variables[name] for name in _OF_LOSS_SCALING if name in variables})
    unused = _OF_LOSS_SCALING.keys() - initial.keys()
    assign(variables, initial | {name: stored[name] for name in stored.keys() - unused})
