"""How far a run has come. Each checkpoint holds one of these."""

from pydantic import BaseModel

from tfscst.config.order import Role
from tfscst.config.settings import Config
from tfscst.config.stages import Stage

Scores = dict[str, float]


class StageResult(BaseModel):
    monitor: str
    role: Role = "plain"
    """What the stage's weights are."""
    can_caption: bool = True
    epochs: int = 0
    """Epochs that were trained and validated."""
    start_scores: Scores | None = None
    """The validation scores of the weights that the stage started from, if they were trained."""
    best_epoch: int | None = None
    best_scores: Scores | None = None
    seconds_per_step: float | None = None
    """The median over the latest epoch."""

    def add_epoch(self, scores: Scores) -> None:
        self.epochs += 1
        if self.best_scores is None or self._is_better(scores, self.best_scores):
            self.best_epoch, self.best_scores = self.epochs, scores

    def is_over(self, stage: Stage) -> bool:
        waited = self.epochs - (self.best_epoch or 0)
        return self.epochs >= stage.epochs or waited >= (stage.patience or stage.epochs)

    @property
    def ends_below_its_start(self) -> bool:
        start, best = self.start_scores, self.best_scores
        return bool(start and best and self._is_better(start, best))

    def _is_better(self, these: Scores, those: Scores) -> bool:
        gain = these[self.monitor] - those[self.monitor]
        return gain < 0 if self.monitor == "loss" else gain > 0


class TrainingState(BaseModel):
    config: Config
    """The settings in force, against which a resumed run's are compared."""
    devices: str | None = None
    """As `fit` describes them."""
    stages: dict[str, StageResult] = {}
    """The stages that have begun, in order."""
    step: int = 0
    """Updates over all stages."""
    images_done: int = 0
    """The position in the epoch that is under way."""
    unlogged: list[dict[str, float]] = []
    """The logs of the steps since the last record."""
    metrics_bytes: int = 0
    """The length of `metrics.jsonl`. Resuming cuts the file here, so that no line is doubled."""

    @property
    def stage(self) -> str | None:
        return next(reversed(self.stages), None)

    def stages_left(self, config: Config) -> list[str]:
        """Returns the stages of `config` that have epochs to train."""
        if self.stage is None:
            return config.order
        over = self.stages[self.stage].is_over(config.stages[self.stage])
        return config.order[len(self.stages) - (not over) :]
