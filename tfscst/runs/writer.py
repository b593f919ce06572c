"""Writes training's records, previews and checkpoints to a run's folder."""

import time
from collections.abc import Callable
from typing import Any

from tfscst.runs.arrays import Arrays
from tfscst.runs.captions import EpochCaptions, Preview, ValidationPhoto
from tfscst.runs.checkpoints import save_checkpoint
from tfscst.runs.folder import ImageScores, RunFolder
from tfscst.runs.metrics import MetricsLog
from tfscst.runs.state import TrainingState

Snapshot = Callable[[], tuple[Arrays, Arrays]]
"""A function that returns the decoder's weights and the optimizer's variables."""


class RunWriter:
    """The chief's writer. It reads the step and the settings from `state`, as that changes."""

    def __init__(self, run: RunFolder, state: TrainingState, metrics: MetricsLog) -> None:
        self._run, self._state, self._metrics = run, state, metrics
        self._saved_at = time.monotonic()

    def record(self, kind: str, stage: str, epoch: int, **values: Any) -> None:
        """Appends a line to `metrics.jsonl`."""
        self._metrics.write(kind, stage, epoch, self._state.step, **values)

    def keep_photos(self, photos: list[ValidationPhoto]) -> None:
        """Stores the validation photos' paths and references, which every epoch shares."""
        self._run.write_validation_photos(photos)

    def keep_captions(
        self,
        stage: str,
        epoch: int,
        captions: EpochCaptions,
        scores: ImageScores,
        previews: list[Preview],
    ) -> None:
        """Stores an epoch's caption and score for each validation image, and its previews."""
        self._run.write_epoch_captions(stage, epoch, captions)
        self._run.write_image_scores(stage, epoch, scores)
        self._run.write_previews(stage, epoch, previews)

    def save(self, snapshot: Snapshot, ends_an_epoch: bool = False) -> None:
        """Writes a checkpoint. At an epoch's end, also updates the best weights and the results."""
        self._state.metrics_bytes = self._metrics.flush_to_disk()
        checkpoint = save_checkpoint(self._run, self._state, *snapshot())
        if ends_an_epoch:
            checkpoint.publish(self._run)
        self._saved_at = time.monotonic()

    def save_if_due(self, snapshot: Snapshot) -> None:
        """Writes a checkpoint if the last one is older than the config's `checkpoint_minutes`."""
        if time.monotonic() - self._saved_at >= 60 * self._state.config.checkpoint_minutes:
            self.save(snapshot)


class DiscardingWriter(RunWriter):
    """A writer that discards everything, for workers other than the chief."""

    def __init__(self) -> None: ...

    def record(self, kind: str, stage: str, epoch: int, **values: Any) -> None: ...

    def keep_photos(self, photos: list[ValidationPhoto]) -> None: ...

    def keep_captions(
        self,
        stage: str,
        epoch: int,
        captions: EpochCaptions,
        scores: ImageScores,
        previews: list[Preview],
    ) -> None: ...

    def save(self, snapshot: Snapshot, ends_an_epoch: bool = False) -> None: ...

    def save_if_due(self, snapshot: Snapshot) -> None: ...
