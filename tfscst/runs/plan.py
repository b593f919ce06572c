"""The point from which training starts or resumes, which the chief sends to the other workers."""

from pathlib import Path

from pydantic import BaseModel

from tfscst.config.stages import Role
from tfscst.runs.folder import RunMetadata
from tfscst.runs.split import SplitChoices
from tfscst.runs.state import TrainingState


class Origin(BaseModel):
    """The weights that `init_from` names, and the role of the decoder that they belong to."""

    weights: Path
    role: Role


class Plan(BaseModel):
    """What every worker needs to start or resume a run. Only the chief opens the paths."""

    run: Path
    metadata: RunMetadata
    words: list[str]
    split: list[SplitChoices]
    state: TrainingState
    checkpoint: Path | None = None
    origin: Origin | None = None
    """The weights to start from, if the config has `init_from` and there is no checkpoint yet."""
