"""Follows `metrics.jsonl`, reading each byte once."""

import json
import os
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from tfscst_tui.model.reading import as_number, as_object

_BYTES_AT_ONCE = 100_000
_PARSED_BYTES = 4_000_000  # of a longer backlog, only a share of the training records is parsed
_REMEMBERED_BYTES = 200

Key = tuple[str, str]
"""The kind of a record, `train` or `validation`, and the name of a metric in it."""


@dataclass
class Series:
    """The values of one metric in one stage, and the steps at which they were recorded."""

    steps: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    left_out: int = 0
    """The number of values that were left out because they were NaN or infinite."""


class MetricsTail:
    """Collects a growing `metrics.jsonl` into series. `version` rises whenever it reads more."""

    def __init__(self, path: Path) -> None:
        self._path, self.bytes_read, self.version = path, 0, 0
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
        self._offset, self._last_bytes, self._step, self._stride = 0, b"", 0.0, 0
        self.version += 1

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
                self._add(_parse(line))
        self._offset += len(whole_lines)
        recent_bytes = self._last_bytes + whole_lines[-_REMEMBERED_BYTES:]
        self._last_bytes = recent_bytes[-_REMEMBERED_BYTES:]
        self._stride = stride if has_more else 0
        self.version += bool(whole_lines)
        return has_more

    def _add(self, record: dict[str, Any]) -> None:
        kind, stage, step = record.get("kind"), record.get("stage"), as_number(record.get("step"))
        if kind not in ("train", "validation") or not isinstance(stage, str) or step is None:
            return
        self.stage_starts.setdefault(stage, self._step)
        self._step = step
        # SCST's loss gets its own chart, because its scale would flatten the cross-entropy curve.
        if kind == "train" and "reward" in record:
            record["surrogate"] = record.pop("loss", None)
        for name, value in record.items():
            if isinstance(value, float | int):
                series = self.series[kind, name][stage]
                if as_number(value) is None:
                    series.left_out += 1
                else:
                    series.steps.append(step)
                    series.values.append(value)


def _parse(line: bytes) -> dict[str, Any]:
    try:
        return as_object(json.loads(line))
    except (ValueError, RecursionError):
        return {}
