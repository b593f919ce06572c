"""A stage's optimizer: its learning rates, its stored state, and the average of the weights."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers import schedules

from tfscst.config.stages import Stage
from tfscst.models.weights import assign, named_weights, values_of
from tfscst.runs.arrays import Arrays
from tfscst.support.signals import interrupts_deferred
from tfscst.training.captioner import Captioner
from tfscst.training.objectives.baselines import LEARNED_WEIGHT_NAME

# Each stored name of loss scaling's variables, with the optimizer's attribute that holds it.
_LOSS_SCALING = {"loss_scale": "dynamic_scale", "loss_scale_steps": "step_counter"}
_FLOAT32_DIGITS = 6
_LONGEST_AVERAGE = 0.25  # of the steps so far, so that the first weights are soon forgotten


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
    optimizer.exclude_from_weight_decay(list(never_decayed), var_names=[LEARNED_WEIGHT_NAME])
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
        every = stage.decay.every * steps_per_epoch
        shares = schedules.ExponentialDecay(1.0, every, stage.decay.factor, staircase=True)(steps)
    if stage.warmup_steps:
        shares *= schedules.PolynomialDecay(0.0, stage.warmup_steps, 1.0)(steps + 1)
    # Rounded, so that the records show 0.8 and not float32's 0.80000001.
    return [stage.learning_rate * float(f"{share:.{_FLOAT32_DIGITS}g}") for share in shares.numpy()]


def optimizer_variables(captioner: Captioner) -> dict[str, keras.Variable]:
    """Returns what a checkpoint holds beside the decoder: Adam, the objective's, a loss scale.

    Adam's moments are named after their weights, such as `to_logits.kernel.momentum`.
    """
    optimizer = captioner.optimizer
    objective = captioner.objective
    weights = named_weights(captioner.decoder) | objective.weights
    names = {id(weight): name for name, weight in weights.items()}
    named = objective.weights | objective.frozen_weights | {"iterations": optimizer.iterations}
    for slot in ("momentum", "velocity"):
        moments = [variable for variable in optimizer.variables if variable.name.endswith(slot)]
        for weight, moment in zip(captioner.trained_weights, moments, strict=True):
            named[f"{names[id(weight)]}.{slot}"] = moment
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        named |= {name: getattr(optimizer, own) for name, own in _LOSS_SCALING.items()}
    return named


def restore_optimizer(variables: dict[str, keras.Variable], stored: Arrays) -> None:
    """Sets `variables`. The precision may have changed, so either side may lack a loss scale."""
    initial = values_of({name: variables[name] for name in _LOSS_SCALING if name in variables})
    unused = _LOSS_SCALING.keys() - initial.keys()
    assign(variables, initial | {name: stored[name] for name in stored.keys() - unused})


class WeightAverage:
    """Keeps an exponential moving average of the trainable ones among `weights`.

    Keras's `use_ema` has no warm-up, and replaces the weights whenever a `fit` ends.

    Args:
        steps: how far back the average reaches. With 0, none is kept.
    """

    def __init__(self, weights: Mapping[str, keras.Variable], steps: float) -> None:
        self._weights = {
            name: weight for name, weight in weights.items() if weight.trainable and steps > 0
        }
        # These hold the averages, or the latest weights while the averages are in use.
        self._spare = {name: tf.Variable(weight.numpy()) for name, weight in self._weights.items()}
        self._steps = steps
        self._is_in_use = False

    def update(self, steps_done: keras.Variable) -> None:
        """Moves the averages towards the weights. Call it after every step."""
        reach = tf.minimum(_LONGEST_AVERAGE * tf.cast(steps_done, tf.float64), self._steps)
        rate = tf.cast(1 / tf.maximum(reach, 1), tf.float32)
        for name, average in self._spare.items():
            average.assign_add(rate * (self._weights[name].value - average))

    @contextmanager
    def in_use(self) -> Iterator[dict[str, tf.Variable]]:
        """Gives the decoder the averages for a while. Yields the weights that they displace."""
        try:
            self._use(True)
            yield {f"{name}.latest": latest for name, latest in self._spare.items()}
        finally:
            self._use(False)

    def _use(self, wanted: bool) -> None:
        if wanted == self._is_in_use:
            return
        with interrupts_deferred():
            for name, spare in self._spare.items():
                held = spare.numpy()
                spare.assign(self._weights[name].numpy())
                self._weights[name].assign(held)
            self._is_in_use = wanted
