"""All that training writes to a run's folder. Only the chief's journal writes anything."""

import time
from collections.abc import Callable
from typing import Any

from tfscst.runs.checkpoints import Arrays, save_checkpoint
from tfscst.runs.folder import ImageScores, RunFolder
from tfscst.runs.metrics import MetricsLog
from tfscst.runs.state import TrainingState
from tfscst.runs.status import Status

Snapshot = Callable[[], tuple[Arrays, Arrays]]
"""Returns the weights and the optimizer's variables."""


class Journal:
    """Another worker's, which keeps nothing."""

    def begin_epoch(self, stage: str, epoch: int, task: str) -> None: ...

    def record(self, kind: str, stage: str, epoch: int, **values: Any) -> None: ...

    def keep_captions(
        self, stage: str, epoch: int, scores: ImageScores, previews: list[dict[str, Any]]
    ) -> None: ...

    def save(self, snapshot: Snapshot, ends_an_epoch: bool = False) -> None: ...

    def save_if_due(self, snapshot: Snapshot) -> None: ...


class RunJournal(Journal):
    def __init__(
        self, run: RunFolder, state: TrainingState, metrics: MetricsLog, status: Status
    ) -> None:
        self._run, self._state, self._metrics, self._status = run, state, metrics, status
        self._saved_at = time.monotonic()

    def begin_epoch(self, stage: str, epoch: int, task: str) -> None:
        self._status.begin_epoch(self._state.config, stage, epoch, task)

    def record(self, kind: str, stage: str, epoch: int, **values: Any) -> None:
        self._metrics.write(kind, stage, epoch, self._state.step, **values)

    def keep_captions(
        self, stage: str, epoch: int, scores: ImageScores, previews: list[dict[str, Any]]
    ) -> None:
        self._run.write_image_scores(stage, epoch, scores)
        self._run.write_previews(stage, epoch, previews)

    def save(self, snapshot: Snapshot, ends_an_epoch: bool = False) -> None:
        self._state.metrics_bytes = self._metrics.flush_to_disk()
        checkpoint = save_checkpoint(self._run, self._state, *snapshot())
        if ends_an_epoch:
            checkpoint.publish(self._run)
        self._saved_at = time.monotonic()

    def save_if_due(self, snapshot: Snapshot) -> None:
        if time.monotonic() - self._saved_at >= 60 * self._state.config.checkpoint_minutes:
            self.save(snapshot)
