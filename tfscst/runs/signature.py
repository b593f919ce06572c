"""One line that says how a score came about, so that scores from two papers can be compared."""

from collections.abc import Sequence
from importlib.metadata import version

from tfscst.config.stages import Stage
from tfscst.runs.stage_refs import StageRef

_TRAINING_FIELDS = ("reward", "reward-eos", "baseline")


def signature(
    stages: Sequence[Stage] = (),
    beam: int | None = None,
    tokenizer: str = "ptb",
    decoding: str = "",
) -> str:
    """Returns the line for a model that `stages` trained: one stage for each of its members.

    With no stages, as for captions that came from a file, the training is shown as unknown.
    `decoding` is the result of `DecodingOptions.describe`.
    """
    members = [stage.describe_training() for stage in stages] or [("?", "?", "?")]
    training = (",".join(dict.fromkeys(values)) for values in zip(*members, strict=True))
    fields = {
        "tokenizer": tokenizer,
        "score-eos": "no",
        **dict(zip(_TRAINING_FIELDS, training, strict=True)),
        "beam": beam or "?",
        **({"decoding": decoding} if decoding else {}),
        **({"ensemble": len(stages)} if len(stages) > 1 else {}),
        "tfscst": version("tfscst"),
    }
    return "|".join(f"{name}={value}" for name, value in fields.items())


def validation_signature(stage_ref: StageRef) -> str:
    """Returns the line for the scores of a stage's own validation."""
    stage = stage_ref.settings
    return signature([stage], stage.validation_beam, stage_ref.run.metadata().tokenizer)
