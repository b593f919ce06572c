"""Refuses work that a pretrained captioner has too little memory for, before it begins.

The estimates are meant to be a little low, so that nothing is refused that would have run.
"""

from tfscst.pretrained.base_model import BaseModel
from tfscst.support.errors import TrainingError
from tfscst.support.memory import memory_within_reach
from tfscst.support.terminal import readable_size

_LIBRARIES = 10**9  # TensorFlow itself, with its graphs
_FLOAT = 4


def check_memory_to_load(model: BaseModel) -> None:
    """Raises a `TrainingError` if the model's weights would not fit in memory."""
    needed = _LIBRARIES + _FLOAT * model.parameter_count
    _check(needed, f"'{model.name}'", "Free some, or choose a smaller model.")


def check_memory_to_train(model: BaseModel, stage: str, images: int, caption_tokens: int) -> None:
    """Raises a `TrainingError` if the gradient of so many images at once would not fit in memory.

    Args:
        caption_tokens: the number of tokens in all of their captions or samples.
    """
    sizes, tokens = model.architecture.text_config, images * model.architecture.grid**2
    kept_in_a_layer = 8 * sizes.hidden_size + 4 * sizes.intermediate_size
    activations = (tokens + caption_tokens) * sizes.num_hidden_layers * kept_in_a_layer
    logits = 2 * caption_tokens * sizes.vocab_size
    _check(
        _LIBRARIES + _FLOAT * (model.parameter_count + activations + logits),
        f"The stage {stage}",
        f"Raise stages.{stage}.micro_batches, or lower its batch_size.",
    )


def _check(needed: int, what: str, remedy: str) -> None:
    if needed > (within_reach := memory_within_reach()):
        raise TrainingError(
            f"Out of memory. {what} needs at least {readable_size(needed)}, and "
            f"{readable_size(within_reach)} is free. {remedy}"
        )
