"""How far a run has come. Each checkpoint holds one of these."""

import math
from collections.abc import Mapping
from statistics import fmean, median_low

from pydantic import BaseModel

from tfscst.config.settings import Config
from tfscst.config.stages import Role, Stage

Scores = dict[str, float]
_LUCK_OF_ONE_PHOTO = 1.0  # the share by which a score on one photo may fall by chance


class ConfidenceCheck(BaseModel):
    """How well a confidence finds the bad validation captions, by cross-validation."""

    auc: float | None = None
    """The chance that a bad caption ranks below another. None if too few were of either kind."""
    beats_chance: bool = True
    """False if the AUC is under one standard error above 0.5."""

    def describe(self) -> str:
        """Returns a sentence for wherever confidence is explained."""
        if self.auc is None:
            return "This model's confidence has not been checked on enough validation photos."
        if not self.beats_chance:
            return (
                "This model gives no confidence, since on its validation photos that found bad "
                f"captions no better than chance (AUC {self.auc:.2f})."
            )
        return (
            f"On this model's validation photos, confidence has an AUC of {self.auc:.2f}, where "
            "0.5 is chance and 1 finds every bad caption."
        )


class Calibration(BaseModel):
    """A logistic regression from a caption's signals to its confidence."""

    log_probability: float
    """The weight of the caption's mean log probability."""
    distance: float
    """The weight of the photo's distance from the training photos."""
    bias: float
    check: ConfidenceCheck = ConfidenceCheck()


class StageResult(BaseModel):
    """What a stage has reached so far. `results.json` holds one for each validated stage."""

    monitor: str
    """The key of the validation score that chooses the best epoch."""
    role: Role = "plain"
    """Whether the weights are a plain decoder's, or HSG's teacher's or student's."""
    can_caption: bool = True
    epochs: int = 0
    """Epochs that were trained and validated."""
    start_scores: Scores | None = None
    """The validation scores of its first weights. Untrained ones have them only by `keep_start`."""
    best_epoch: int | None = None
    """It is 0 if the stage has `keep_start`, and every epoch is worse than its first weights."""
    best_scores: Scores | None = None
    seconds_per_step: float | None = None
    """The median over the latest epoch, without the step that compiled."""
    tied_epochs: int = 0
    """How many trained epochs have the best score on the monitor."""
    tolerance: float = 0.0
    """By what share of `top_score` a later epoch may be worse, and still be kept."""
    least_epochs: int = 0
    """Up to this epoch, the latest one counts as the best whatever it scores."""
    top_score: float | None = None
    """With a `tolerance`, the highest score on the monitor so far."""
    latest_losses: list[float] = []
    """The validation losses of the last two epochs."""
    calibration: Calibration | None = None
    """The regression that gives the best epoch's captions their confidence."""

    def add_epoch(self, epoch: int, scores: Scores) -> None:
        """Counts a finished epoch, and notes its validation scores if they are the best so far."""
        self.epochs = epoch
        if epoch == 0:
            self.start_scores = scores
        elif "loss" in scores:
            self.latest_losses = [*self.latest_losses[-1:], scores["loss"]]
        if 0 < epoch <= self.least_epochs:
            self.best_scores = self.top_score = None
        best = self.best_scores
        if self.tolerance:
            self.top_score = max(scores[self.monitor], self.top_score or scores[self.monitor])
            if not self._is_clearly_below(scores[self.monitor], self.top_score):
                self.best_epoch = epoch
                self.best_scores = scores
        elif best is None or _is_better(scores, best, self.monitor):
            self.best_epoch = epoch
            self.best_scores = scores
            self.tied_epochs = 1 if epoch > 0 else 0
        elif not _is_better(best, scores, self.monitor):
            # A few validation photos may all score 0. Then a trained epoch of low loss is kept.
            self.tied_epochs += 1
            if self.best_epoch == 0 or scores.get("loss", 0) < best.get("loss", 0):
                self.best_epoch = epoch
                self.best_scores = scores

    def is_over(self, stage: Stage) -> bool:
        """Returns whether the stage has used up its epochs, or stops early."""
        return self.epochs >= stage.epochs or bool(self.reason_to_stop(stage))

    def reason_to_stop(self, stage: Stage) -> str | None:
        """Returns why further epochs would be in vain, if they would."""
        if stage.patience and self.epochs - (self.best_epoch or 0) >= stage.patience:
            return f"no better {stage.metric} in {stage.patience} epochs"
        if stage.stop_when_loss_rises and len(self.latest_losses) == 2:
            before, after = self.latest_losses
            if after > before:
                return "its validation loss has risen"
        return None

    @property
    def cannot_rank_epochs(self) -> bool:
        """Whether there are several epochs, and the monitor gives them all one score."""
        return self.tied_epochs == self.epochs > 1

    @property
    def ends_below_its_start(self) -> bool:
        """Whether even the best epoch scores worse than the weights that the stage began with."""
        return self.is_worse_than(self.start_scores)

    def is_worse_than(self, scores: Scores | None) -> bool:
        """Whether the best epoch is below these scores, by the monitor or else by CIDEr."""
        if not (scores and self.best_scores):
            return False
        metric = self.monitor if self.monitor in scores else "CIDEr"
        if self.tolerance:
            return self._is_clearly_below(self.best_scores[metric], scores[metric])
        return _is_better(scores, self.best_scores, metric)

    def _is_clearly_below(self, score: float, other: float) -> bool:
        return score < other - self.tolerance * abs(other)


def tolerance_for(validation_photos: int, stage: Stage, config: Config) -> float:
    """Returns the share by which a stage's score may fall by luck, or 0 if it is to be trusted."""
    if validation_photos >= config.least_validation_photos or stage.metric == "loss":
        return 0.0
    return _LUCK_OF_ONE_PHOTO / math.sqrt(validation_photos)


def best_stage(results: Mapping[str, StageResult]) -> str:
    """Returns the stage that captions best. Each is judged by its own monitor, and wins a tie."""
    best = previous = ""
    for name, result in results.items():
        if result.can_caption:
            # If the best stage came just before, use this stage's own score of those weights.
            rival = result.start_scores if best == previous else None
            if not best or not result.is_worse_than(rival or results[best].best_scores):
                best = name
        previous = name
    return best


def _is_better(these: Scores, those: Scores, metric: str) -> bool:
    gain = these[metric] - those[metric]
    return gain < 0 if metric == "loss" else gain > 0


class TrainingState(BaseModel):
    """A run's position, from which it resumes."""

    config: Config
    """The settings in force, against which a resumed run's are compared."""
    devices: str | None = None
    """The devices that it last trained on, in the words of `fit`'s first message."""
    stages: dict[str, StageResult] = {}
    """The stages that have begun, in order."""
    step: int = 0
    """Updates over all stages."""
    images_done: int = 0
    """The number of images trained so far in the epoch that is under way."""
    unlogged: list[dict[str, float]] = []
    """The logs of the steps since the last record."""
    metrics_bytes: int = 0
    """The length of `metrics.jsonl`. Resuming cuts the file here, so that no line is doubled."""

    @property
    def stage(self) -> str | None:
        """The name of the latest stage that has begun."""
        return next(reversed(self.stages), None)

    def begin_stage(self, name: str, result: StageResult) -> None:
        self.stages[name] = result
        self.images_done = 0
        self.unlogged = []

    def add_step(self, logs: Scores, batch_size: int, images: int) -> Scores | None:
        """Counts a step of an epoch of `images`. Returns the mean logs when a record is due."""
        self.step += 1
        self.images_done = min(images, self.images_done + batch_size)
        self.unlogged.append(logs)
        if self.step % self.config.log_every and self.images_done < images:
            return None
        means = {}
        for key in logs:
            values = [step[key] for step in self.unlogged if key in step]
            # A mean of the times would be mostly that of compiling, in a stage's first record.
            means[key] = median_low(values) if "seconds" in key else fmean(values)
        self.unlogged = []
        return means

    def end_epoch(self, epoch: int, scores: Scores, calibration: Calibration | None) -> None:
        """Counts the current stage's epoch as validated, with these scores."""
        result = self.stages[str(self.stage)]
        result.add_epoch(epoch, scores)
        if result.best_epoch == epoch:
            result.calibration = calibration
        self.images_done = 0

    def stages_left(self, config: Config) -> list[str]:
        """Returns the stages of `config` that have epochs to train."""
        if self.stage is None:
            return config.order
        if self.stages[self.stage].is_over(config.stages[self.stage]):
            return config.order[len(self.stages) :]
        return config.order[len(self.stages) - 1 :]
