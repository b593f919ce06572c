"""Formats a run's fields as Rich text. Text from users or runs is never read as markup."""

from collections.abc import Iterable

from rich.text import Text
from textual.app import App

from tfscst.support.terminal import printable
from tfscst_tui.model.runs import Run

_STATES = {
    "running": ("●", "text-primary"),
    "done": ("✓", "text-success"),
    "stopped": ("■", "text-warning"),
    "failed": ("✗", "text-error"),
    "died": ("✗", "text-error"),
}


def plain(text: object, style: str = "") -> Text:
    """Returns text that is shown literally, with its control characters escaped."""
    return Text(printable(text), style)


def lines(parts: Iterable[Text]) -> Text:
    return Text("\n").join(parts)


def colour(app: App[None], name: str) -> str:
    """Returns the theme's colour `name` as `#rrggbb`."""
    return app.theme_variables[name][:7]


def state(app: App[None], run: Run) -> Text:
    """Returns a run's state with its symbol and colour."""
    symbol, name = _STATES[run.state]
    return Text(f"{symbol} {run.state}", colour(app, name))


def bar(app: App[None], share: float | None, width: int) -> Text:
    """Returns a progress bar of `width` cells and a percentage, or empty text for None."""
    if share is None:
        return Text()
    share = min(1.0, max(0.0, share))
    filled = int(share * width)
    return Text.assemble(
        ("━" * filled, colour(app, "text-primary")),
        ("─" * (width - filled), "dim"),
        f" {int(100 * share):3}%",
    )


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size, least in (("d", 86_400, 2), ("h", 3600, 1.5)):
        if seconds >= least * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"


def score(value: float | None) -> str:
    """Formats a score multiplied by 100, or returns an empty string for None."""
    return "" if value is None else f"{100 * value:.1f}"


def activity(app: App[None], run: Run) -> Text:
    """Returns the run's current task and time left, or the cause of its failure."""
    if run.cause:
        return plain(run.cause, colour(app, "text-error"))
    time_left = f", about {duration(run.seconds_left)} left" * (run.seconds_left is not None)
    return plain(run.task + time_left)
