"""One line that says how a score came about, so that scores from two papers can be compared."""

from collections.abc import Sequence
from importlib.metadata import version

from tfscst.config.stages import PolicyGradientSettings, Stage
from tfscst.runs.stage_refs import StageRef

_OF_TRAINING = ("reward", "reward-eos", "baseline")


def signature(stages: Sequence[Stage] = (), beam: int | None = None, tokenizer: str = "ptb") -> str:
    """Describes the stages that trained an ensemble's members. With none, training is unknown."""
    members = [_training(stage) for stage in stages] or [("?",) * len(_OF_TRAINING)]
    training = (",".join(dict.fromkeys(it)) for it in zip(*members, strict=True))
    fields = {
        "tokenizer": tokenizer,
        "score-eos": "no",
        **dict(zip(_OF_TRAINING, training, strict=True)),
        "beam": beam or "?",
        **({"ensemble": len(stages)} if len(stages) > 1 else {}),
        "tfscst": version("tfscst"),
    }
    return "|".join(f"{name}={value}" for name, value in fields.items())


def signature_of(members: Sequence[StageRef], beam: int | None = None) -> str:
    """That of the members' validation scores. The default beam is the first one's there."""
    stages = [member.settings for member in members]
    return signature(stages, beam or stages[0].validation_beam, members[0].run.metadata().tokenizer)


def _training(stage: Stage) -> tuple[str, ...]:
    if not isinstance(stage, PolicyGradientSettings):
        return ("-",) * len(_OF_TRAINING)
    terms = (
        f"{weight:g}*" * (weight != 1)
        + name
        + "-smoothed" * (name == "bleu") * stage.bleu_smoothing
        for name, weight in stage.reward.items()
    )
    size = {"beam": stage.baseline_beam, "true_scst": stage.lookahead}.get(stage.baseline)
    baseline = stage.baseline + f"({size})" * (size is not None) + "+curriculum" * stage.curriculum
    return "+".join(terms), "yes" if stage.reward_eos else "no", baseline
