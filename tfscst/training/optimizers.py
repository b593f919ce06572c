"""What a checkpoint holds of a stage beside the decoder: Adam, a learned baseline, a loss scale."""

import keras

from tfscst.models.weights import assign, named_weights, values_of
from tfscst.runs.checkpoints import Arrays
from tfscst.training.captioner import Captioner

_OF_LOSS_SCALING = {"loss_scale": "dynamic_scale", "loss_scale_steps": "step_counter"}


def optimizer_variables(captioner: Captioner) -> dict[str, keras.Variable]:
    """Adam's moments are named after their weights, such as `to_logits.kernel.momentum`."""
    optimizer, own = captioner.optimizer, captioner.objective.weights
    names = {id(it): name for name, it in (named_weights(captioner.decoder) | own).items()}
    named = own | {"iterations": optimizer.iterations}
    for slot in ("momentum", "velocity"):
        variables = [it for it in optimizer.variables if it.name.endswith(slot)]
        for weight, variable in zip(captioner.trained_weights, variables, strict=True):
            named[f"{names[id(weight)]}.{slot}"] = variable
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        named |= {name: getattr(optimizer, it) for name, it in _OF_LOSS_SCALING.items()}
    return named


def restore_optimizer(variables: dict[str, keras.Variable], stored: Arrays) -> None:
    """The precision may have changed since, so the loss scale may be absent on either side."""
    first = values_of({it: variables[it] for it in _OF_LOSS_SCALING if it in variables})
    unused = _OF_LOSS_SCALING.keys() - first.keys()
    assign(variables, first | {name: it for name, it in stored.items() if name not in unused})
