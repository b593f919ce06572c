"""Formats values for display. Text from users or runs is never read as markup or as escapes."""

from collections.abc import Iterable, Sequence

from textual.content import Content

from tfscst.support.terminal import printable
from tfscst_tui.model.run import Run, State

MUTED = "$foreground 60%"
ACCENT = "$text-primary"
SUCCESS = "$text-success"
WARNING = "$text-warning"
ERROR = "$text-error"
_WIDEST_FIRST_CELL = 60
_WIDEST_OTHER_CELL = 26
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
    padding = width - cell.cell_length
    return cell.pad_left(padding) if right else cell.pad_right(padding)


def shortened(name: str, width: int, style: str = "") -> Content:
    """Cuts a name in its middle, because names differ most at their ends."""
    if len(name) > width > 2:
        name = f"{name[: width // 2]}…{name[width // 2 + 1 - width :]}"
    return line(name, style)


def table(rows: Sequence[Sequence[str]]) -> Content:
    """Aligns rows of cells under the first row. All columns but the first are set to the right."""
    cells = []
    for index, (first, *others) in enumerate(rows):
        style = MUTED if index == 0 else ""
        rest = [shortened(cell, _WIDEST_OTHER_CELL, style) for cell in others]
        cells.append([shortened(first, _WIDEST_FIRST_CELL, style), *rest])
    widths = [max(cell.cell_length for cell in column) for column in zip(*cells, strict=True)]
    return lines(
        spaced(*(fitted(cell, widths[index], right=index > 0) for index, cell in enumerate(row)))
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
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def activity(run: Run) -> Content:
    """Returns the run's current task and time left, or the cause of its failure."""
    if run.cause:
        return plain(run.cause, ERROR)
    if run.seconds_left is None:
        return plain(run.task)
    return plain(f"{run.task}, about {duration(run.seconds_left)} left")
