"""Formats values for display. Text from users or runs is never read as markup or as escapes."""

from collections.abc import Iterable, Sequence

from textual.content import Content

from tfscst.support.terminal import printable
from tfscst_tui.model.run import Run, State

MUTED, ACCENT = "$foreground 60%", "$text-primary"
SUCCESS, WARNING, ERROR = "$text-success", "$text-warning", "$text-error"
_WIDEST_CELLS = (60, 26)  # in a table's first column, and in the others
_STATES: dict[State, tuple[str, str]] = {
    "running": ("●", ACCENT),
    "queued": ("○", MUTED),
    "done": ("✓", SUCCESS),
    "stopped": ("■", WARNING),
    "failed": ("✗", ERROR),
    "died": ("✗", ERROR),
}


def plain(text: object, style: str = "") -> Content:
    """Returns text that is shown literally, with its control characters escaped."""
    return Content.styled(printable(text), style)


def line(text: object, style: str = "") -> Content:
    """Returns `plain` text on one line."""
    return plain(str(text).replace("\n", " "), style)


def lines(parts: Iterable[Content]) -> Content:
    return Content("\n").join(parts)


def spaced(*parts: Content) -> Content:
    """Joins the parts that are not empty, with two spaces between them."""
    return Content("  ").join(filter(None, parts))


def fitted(cell: Content, width: int, right: bool = False) -> Content:
    """Cuts or pads a cell to a width."""
    cell = cell.truncate(width, ellipsis=True)
    return (cell.pad_left if right else cell.pad_right)(width - cell.cell_length)


def shortened(name: str, width: int, style: str = "") -> Content:
    """Cuts a name in its middle, because names differ most at their ends."""
    if len(name) > width > 2:
        name = f"{name[: width // 2]}…{name[width // 2 + 1 - width :]}"
    return line(name, style)


def table(rows: Sequence[Sequence[str]]) -> Content:
    """Aligns rows of cells under the first row. All columns but the first are set to the right."""
    cells = [
        [
            shortened(cell, _WIDEST_CELLS[place > 0], "" if index else MUTED)
            for place, cell in enumerate(row)
        ]
        for index, row in enumerate(rows)
    ]
    widths = [max(cell.cell_length for cell in column) for column in zip(*cells, strict=True)]
    return lines(
        spaced(*(fitted(cell, widths[index], index > 0) for index, cell in enumerate(row)))
        for row in cells
    )


def state(run: Run) -> Content:
    """Returns a run's state with its symbol and colour."""
    symbol, style = _STATES[run.state]
    return plain(f"{symbol} {run.state}", style)


def bar(share: float | None, width: int) -> Content:
    """Returns a progress bar of `width` cells and a percentage, or empty text for None."""
    if share is None:
        return Content()
    share = min(1.0, max(0.0, share))
    filled = int(share * width)
    return Content.assemble(
        ("━" * filled, ACCENT), ("─" * (width - filled), MUTED), f" {int(100 * share):3}%"
    )


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size, least in (("d", 86_400, 2), ("h", 3600, 1.5)):
        if seconds >= least * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"


def score(value: float | None, sign: str = "") -> str:
    """Formats a score multiplied by 100, or returns an empty string for None."""
    return "" if value is None else f"{100 * value:{sign}.1f}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def activity(run: Run) -> Content:
    """Returns the run's current task and time left, or the cause of its failure."""
    if run.cause:
        return plain(run.cause, ERROR)
    time_left = f", about {duration(run.seconds_left)} left" * (run.seconds_left is not None)
    return plain(run.task + time_left)
