"""Writes training's records, captions and checkpoints to a run's folder."""

import json
import os
import time
from collections.abc import Callable
from typing import Any

from tfscst.runs.arrays import Arrays
from tfscst.runs.checkpoints import save_checkpoint
from tfscst.runs.folder import RunFolder, read_records
from tfscst.runs.state import TrainingState
from tfscst.support import files

Snapshot = Callable[[], tuple[Arrays, Arrays]]
"""A function that returns the decoder's weights and the optimizer's variables."""


class MetricsLog:
    """Appends records to `metrics.jsonl`, and plots their numbers in TensorBoard.

    Opening it cuts the file to `length` bytes, its length at the checkpoint that the run resumes
    from, so that steps which are trained again are not recorded twice.
    """

    def __init__(self, run: RunFolder, length: int) -> None:
        from tensorboard.summary import Writer  # slow to import

        self._file = run.metrics_file.open("a+b")
        self._file.seek(0)
        kept = self._file.read(length)
        self._length = self._file.truncate(kept.rfind(b"\n") + 1)
        # Event files cannot be cut, so they are made again from the records.
        files.remove(run.tensorboard)
        self._board = Writer(str(run.tensorboard))
        for record in read_records(run):
            self._plot(record)

    def write(self, kind: str, stage: str, epoch: int, step: int, **values: Any) -> None:
        record = {"kind": kind, "stage": stage, "epoch": epoch, "step": step, **values}
        record["time"] = round(time.time(), 3)
        self._length += self._file.write(json.dumps(record, allow_nan=False).encode() + b"\n")
        self._file.flush()
        self._plot(record)
        self._board.flush()

    def flush_to_disk(self) -> int:
        """Syncs the file to disk, and returns its length in bytes for a checkpoint to store."""
        os.fsync(self._file.fileno())
        return self._length

    def close(self) -> None:
        self._file.close()
        self._board.close()

    def _plot(self, record: dict[str, Any]) -> None:
        group = record["stage"]
        if record["kind"] == "validation":
            # Stages that caption share one chart. HSG's earlier stages have incomparable losses.
            group = "validation" if "CIDEr" in record else f"{group}_validation"
        for name, value in record.items():
            if isinstance(value, float) and name not in ("epoch", "step", "time"):
                tag = f"{group}/{name}"
                self._board.add_scalar(tag, value, record["step"], wall_time=record["time"])


class RunWriter:
    """The chief's writer. It reads the step and the settings from `state`, as that changes."""

    def __init__(self, run: RunFolder, state: TrainingState, metrics: MetricsLog) -> None:
        self._run = run
        self._state = state
        self._metrics = metrics
        self.keep_photos = run.write_validation_photos
        self.keep_captions = run.write_epoch
        self._saved_at = time.monotonic()

    def record(self, kind: str, stage: str, epoch: int, **values: Any) -> None:
        """Appends a line to `metrics.jsonl`."""
        self._metrics.write(kind, stage, epoch, self._state.step, **values)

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

    def _discard(self, *args: Any, **kwargs: Any) -> None: ...

    record = keep_photos = keep_captions = save = save_if_due = _discard
