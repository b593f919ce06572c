"""Follows `metrics.jsonl`, reading each byte once."""

import json
import math
import os
from array import array
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

_BYTES_AT_ONCE = 100_000
_PARSED_BYTES = 4_000_000  # of a longer backlog, only a share of the training records is parsed
_REMEMBERED_BYTES = 200

Key = tuple[str, str]
"""The kind of a record, `train` or `validation`, and the name of a metric in it."""


@dataclass
class Series:
    """The values of one metric in one stage, and the step and epoch of each."""

    steps: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    epochs: "array[float]" = field(default_factory=lambda: array("d"))


class MetricsTail:
    """Collects a growing `metrics.jsonl` into series."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.bytes_read = 0
        self._clear()

    def advance(self) -> bool:
        """Reads the next chunk, which takes a few milliseconds. Returns whether there is more."""
        try:
            with self._path.open("rb") as file:
                return self._read(file)
        except OSError:
            return False

    def _clear(self) -> None:
        self.series: dict[Key, dict[str, Series]] = defaultdict(lambda: defaultdict(Series))
        """The series of each metric, by stage."""
        self.stage_starts: dict[str, float] = {}
        self.epoch_ends: list[float] = []
        """The last step of each validated epoch, over all stages."""
        self.last_step = 0.0
        self.left_out = 0
        """The number of values that were NaN or infinite."""
        self._offset = 0
        self._last_bytes = b""
        self._stride = 0

    def _read(self, file: BinaryIO) -> bool:
        file.seek(self._offset - len(self._last_bytes))
        # A resumed run cuts the file and writes it anew, which changes the bytes last read.
        if file.read(len(self._last_bytes)) != self._last_bytes:
            self._clear()
            file.seek(0)
        backlog = os.fstat(file.fileno()).st_size - self._offset
        stride = self._stride or 1 + backlog // _PARSED_BYTES
        chunk = file.read(_BYTES_AT_ONCE * min(stride, 10))
        self.bytes_read += len(chunk)
        has_more = len(chunk) < backlog
        # An unfinished line is read again later, unless it fills the chunk and so is no record.
        whole_lines = chunk[: chunk.rfind(b"\n") + 1] or (chunk if has_more else b"")
        for index, line in enumerate(whole_lines.splitlines()):
            if index % stride == 0 or b'"train"' not in line:
                with suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
                    self._add(json.loads(line))  # a damaged line is skipped
        self._offset += len(whole_lines)
        recent_bytes = self._last_bytes + whole_lines[-_REMEMBERED_BYTES:]
        self._last_bytes = recent_bytes[-_REMEMBERED_BYTES:]
        self._stride = stride if has_more else 0
        return has_more

    def _add(self, record: dict[str, Any]) -> None:
        kind = record["kind"]
        stage = str(record["stage"])
        step = int(record["step"])
        epoch = int(record["epoch"])
        if kind not in ("train", "validation"):
            return
        self.stage_starts.setdefault(stage, self.last_step)
        self.last_step = float(step)
        if kind == "validation" and epoch:
            self.epoch_ends.append(step)
        # SCST's loss gets its own chart, because its scale would flatten the cross-entropy curve.
        if kind == "train" and "reward" in record:
            record["surrogate"] = record.pop("loss", None)
        for name, value in record.items():
            if not isinstance(value, float):
                continue
            if math.isfinite(value):
                series = self.series[kind, name][stage]
                series.epochs.append(epoch)
                series.steps.append(step)
                series.values.append(value)
            else:
                self.left_out += 1
