"""Where training takes up a run. The chief works it out, and tells the other workers."""

from pathlib import Path

from pydantic import BaseModel

from tfscst.config.stages import Role
from tfscst.runs.folder import RunMetadata
from tfscst.runs.state import TrainingState


class Origin(BaseModel):
    weights: Path
    role: Role


class Plan(BaseModel):
    """The paths are the chief's, and only it opens them."""

    run: Path
    metadata: RunMetadata
    words: list[str]
    state: TrainingState
    checkpoint: Path | None = None
    origin: Origin | None = None
    """From `init_from`, until there is a checkpoint."""
