"""Refuses work that a pretrained captioner has too little memory for, before it begins.

Linux would kill the process with no message. The estimates are meant to be a little low, so that
nothing is refused that would have run.
"""

from contextlib import suppress
from pathlib import Path

import psutil

from tfscst.models.smolvlm.model import PretrainedModel
from tfscst.support.errors import TrainingError
from tfscst.support.terminal import readable_size

_LIBRARIES = 10**9  # TensorFlow itself, with its graphs
_FLOAT = 4
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_memory_to_load(model: PretrainedModel) -> None:
    """Raises a `TrainingError` if the model's weights would not fit in memory."""
    needed = _LIBRARIES + _FLOAT * model.parameter_count
    _check(needed, f"'{model.name}'", "Free some, or choose a smaller model.")


def check_memory_to_train(
    model: PretrainedModel, stage: str, images: int, scored_tokens: int, decoded_tokens: int
) -> None:
    """Raises a `TrainingError` if a step on so many images at once would not fit in memory.

    Args:
        scored_tokens: the number of tokens in all of the captions that get a gradient.
        decoded_tokens: the number of rows that are generated, times their length limit.
    """
    sizes, tokens = model.architecture.text_config, images * model.architecture.grid**2
    kept_in_a_layer = 8 * sizes.hidden_size + 4 * sizes.intermediate_size
    to_score = (tokens + scored_tokens) * sizes.num_hidden_layers * kept_in_a_layer
    to_score += 2 * scored_tokens * sizes.vocab_size
    llama = sizes.for_decoder()
    cached = 2 * llama["layers"] * llama["key_value_heads"] * llama["head_units"]
    _check(
        _LIBRARIES + _FLOAT * (model.parameter_count + max(to_score, 2 * decoded_tokens * cached)),
        f"The stage {stage}",
        f"Raise stages.{stage}.micro_batches, or lower its batch_size.",
    )


def memory_within_reach() -> int:
    """Returns the bytes that this process holds or could still get, within a container's limit."""
    system = psutil.virtual_memory().available + psutil.swap_memory().free
    limits = [psutil.Process().memory_info().rss + system]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _check(needed: int, what: str, remedy: str) -> None:
    if needed > (within_reach := memory_within_reach()):
        raise TrainingError(
            f"Out of memory. {what} needs at least {readable_size(needed)}, and "
            f"{readable_size(within_reach)} is free. {remedy}"
        )
