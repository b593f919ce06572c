"""A run's records in `metrics.jsonl`, whose numbers also go to TensorBoard."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tfscst.runs.folder import RunFolder
from tfscst.support import files

_COORDINATES = ("epoch", "step", "time")


def read_records(run: RunFolder) -> Iterator[dict[str, Any]]:
    """Yields the records of `metrics.jsonl`, skipping any line that is not yet whole JSON."""
    with suppress(FileNotFoundError), run.metrics_file.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                yield json.loads(line)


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
            if isinstance(value, float) and name not in _COORDINATES:
                tag = f"{group}/{name}"
                self._board.add_scalar(tag, value, record["step"], wall_time=record["time"])
