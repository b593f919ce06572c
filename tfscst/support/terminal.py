"""Messages and progress on standard error. Users' text is never read as markup or escapes."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import IO, Any, TextIO, cast

from rich import progress as bars
from rich.console import Console

from tfscst.support.events import Events, TaskAdvanced
from tfscst.support.signals import raise_if_stop_requested

log = logging.getLogger("tfscst")
log.setLevel(logging.INFO)
log.propagate = False


class HangUpSafeStream:
    """A text stream that drops what is written once its terminal or pipe is gone.

    Args:
        stream: returns the stream to write to, which may change, as `sys.stderr` does.
    """

    def __init__(self, stream: Callable[[], IO[str]]) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream().write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream().flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream(), name)


# An error in showing progress must not keep a run from writing its checkpoint.
_STANDARD_ERROR = HangUpSafeStream(lambda: sys.stderr)


_console = Console(file=cast(TextIO, _STANDARD_ERROR), markup=False, highlight=False, emoji=False)
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 30


def printable(text: object) -> str:
    """Escapes control characters, so that a caption or file name cannot control the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def readable_duration(seconds: float) -> str:
    """Formats an estimate of time, in whole minutes or, from two hours, in whole hours."""
    minutes = max(2, round(seconds / 60))
    return f"{minutes} minutes" if minutes < 120 else f"{round(minutes / 60):,} hours"


def readable_size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix, style = {
            logging.WARNING: ("Warning: ", "yellow"),
            logging.ERROR: ("Error: ", "red"),
        }.get(record.levelno, ("", None))
        _console.print(prefix + printable(record.getMessage()), style=style, soft_wrap=True)


log.addHandler(_ConsoleHandler())


@contextmanager
def muted() -> Iterator[None]:
    """Drops the block's notes and warnings, for work whose messages the user has seen already."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


class Progress:
    """Reports a task's progress: as a bar on a terminal, or else as a line every half minute."""

    def __init__(
        self, task: str, total: int | None, done: int, bar: bars.Progress, events: Events
    ) -> None:
        self._task, self._total, self._done = task, total or 0, done
        self._bar, self._events = bar, events
        self._bar_task = bar.add_task(printable(task), total=total, completed=done, note="")
        self._last_line = time.monotonic()
        self._first_advance: tuple[float, int] | None = None

    def advance(self, units: int = 1, note: str = "") -> TaskAdvanced:
        """Counts `units` as done. Emits the task's new position as an event, and returns it."""
        raise_if_stop_requested()  # every long task passes here
        now = time.monotonic()
        self._done += units
        # The clock starts after the first unit, which usually includes compiling.
        self._first_advance = self._first_advance or (now, self._done)
        start_time, done_at_start = self._first_advance
        seconds_left = None
        if self._total and self._done > done_at_start:
            seconds_per_unit = (now - start_time) / (self._done - done_at_start)
            seconds_left = seconds_per_unit * (self._total - self._done)
            note = f"{timedelta(seconds=round(seconds_left))} left  {note}".rstrip()
        self._bar.update(self._bar_task, completed=self._done, note=note)
        position = TaskAdvanced(self._task, self._done, self._total, seconds_left)
        self._events.emit(position)
        if self._bar.disable and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            total = f"{self._total:,}" if self._total else "?"
            log.info(f"{self._task}: {self._done:,}/{total}  {note}")
        return position


@contextmanager
def progress(
    task: str, total: int | None, done: int = 0, events: Events | None = None
) -> Iterator[Progress]:
    """Shows the progress of a task of `total` units, if that is known, and emits `TaskAdvanced`."""
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
        console=_console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
    with bar:
        yield Progress(task, total, done, bar, events or Events())


def readable_score(name: str, value: float) -> str:
    """Formats a metric for display: a loss as it is, and any other score multiplied by 100."""
    return f"{value:.3f}" if "loss" in name else f"{100 * value:.1f}"


def score_cells(scores: Mapping[str, float], keys: Iterable[str]) -> list[str]:
    """Returns a table cell for each of `keys`: the formatted score, or blank if there is none."""
    return [readable_score(key, scores[key]) if key in scores else "" for key in keys]
