"""Live charts of one run or of several: as many as fit, or one at full size."""

import asyncio
import math
from collections.abc import Sequence
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, Vertical
from textual.content import Content
from textual.reactive import var
from textual.widgets import Static

from tfscst_tui.model.charts import Chart, View, charts_of
from tfscst_tui.model.run import Run
from tfscst_tui.model.tail import MetricsTail
from tfscst_tui.widgets import text
from tfscst_tui.widgets.legend import Legend
from tfscst_tui.widgets.plot import Plot

_MAX_COLUMNS = 3
_MAX_ROWS = 2
_MIN_WIDTH = 52
_MIN_HEIGHT = 8
_SMOOTHINGS = (1, 5, 25, 125)
_SECONDS_FOR_KEYS = 0.005  # a pause between chunks of metrics, in which key presses are handled


class Charts(Vertical, can_focus=True):
    """The page of charts that holds the chosen one, whose exact values are in the legend."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "move(1)", "Cursor", key_display="←→"),
        Binding("left", "move(-1)", show=False),
        Binding("shift+right", "move(1, 8)", show=False),
        Binding("shift+left", "move(-1, 8)", show=False),
        Binding("down", "choose(1)", "Chart", key_display="↑↓"),
        Binding("up", "choose(-1)", show=False),
        Binding("pagedown", "turn(1)", show=False),
        Binding("pageup", "turn(-1)", show=False),
        Binding("enter", "enlarge", "Full", tooltip="Show one chart at full size, or all"),
        Binding("z", "zoom", "Zoom", tooltip="Zoom to the next stage"),
        Binding("m", "smooth", "Smooth", tooltip="Smooth the training records more"),
        Binding(
            "u", "units", "Axis", show=False, tooltip="Count the x axis in steps, or in epochs"
        ),
        Binding("escape", "undo", show=False),
    ]

    runs: var[Sequence[Run]] = var(())
    view = var(View(), init=False)
    charts: var[Sequence[Chart] | None] = var(None)
    """It is None until the records have been read."""
    chosen = var("")
    """The chosen chart's title."""
    cursor: var[float | None] = var(None)
    is_full_size = var(False)

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__()
        self._tails = [MetricsTail(run.folder.metrics_file) for run in runs]
        self._plots = [Plot() for _ in range(_MAX_COLUMNS * _MAX_ROWS)]

    def compose(self) -> ComposeResult:
        yield Static(classes="status")
        yield Grid(*self._plots)
        yield Legend()

    def on_mount(self) -> None:
        for name in ("charts", "chosen", "cursor", "is_full_size"):
            self.watch(self, name, self._lay_out, init=False)

    def on_resize(self) -> None:
        self._lay_out()

    @work(exclusive=True)
    async def watch_runs(self) -> None:
        """Reads the runs' new records in the background."""
        for tail in self._tails:
            while tail.advance():
                await asyncio.sleep(_SECONDS_FOR_KEYS)
        for run in self.runs:
            run.config.read()
        if self.runs and self.is_running:
            self.watch_view()

    def watch_view(self) -> None:
        self.charts = charts_of(self.runs, self._tails, self.view)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "undo":
            return self.cursor is not None or self.is_full_size
        return action == "zoom" or self.charts != []

    def action_move(self, direction: int, cells: float = 0.5) -> None:
        for plot in self._plots:
            if plot.is_chosen and plot.chart:
                min_distance = cells * plot.x_axis(plot.chart).per_cell
                self.cursor = plot.chart.moved(self.cursor, direction, min_distance)

    def action_choose(self, charts: int) -> None:
        if self.charts:
            self.chosen = self.charts[(self._place + charts) % len(self.charts)].title

    def action_turn(self, pages: int) -> None:
        if self.charts:
            columns, rows = self._shape
            firsts = self.charts[:: columns * rows]
            self.chosen = firsts[(self._place // (columns * rows) + pages) % len(firsts)].title

    def action_enlarge(self) -> None:
        self.is_full_size = not self.is_full_size

    def action_zoom(self) -> None:
        stages = [None, *self._stages]
        current = stages.index(self.view.stage) if self.view.stage in stages else 0
        # It steps backwards, since the last stage's changes are the hardest to see unzoomed.
        self.cursor = None
        self.view = self.view._replace(stage=stages[current - 1])

    def action_smooth(self) -> None:
        following = _SMOOTHINGS[(_SMOOTHINGS.index(self.view.smoothing) + 1) % len(_SMOOTHINGS)]
        self.view = self.view._replace(smoothing=following)

    def action_units(self) -> None:
        self.cursor = None
        self.view = self.view._replace(by_epoch=not self.view.by_epoch)

    def action_undo(self) -> None:
        """Removes the cursor, or else leaves the full size."""
        if self.cursor is None:
            self.is_full_size = False
        else:
            self.cursor = None

    def on_plot_pointed(self, event: Plot.Pointed) -> None:
        self.chosen = event.chart.title
        self.cursor = event.x

    @property
    def _stages(self) -> list[str]:
        return list(dict.fromkeys(stage for tail in self._tails for stage in tail.stage_starts))

    @property
    def _place(self) -> int:
        """The index of the chosen chart, or 0 if this view lacks it."""
        titles = [chart.title for chart in self.charts or ()]
        return titles.index(self.chosen) if self.chosen in titles else 0

    @property
    def _legend_height(self) -> int:
        return max(2, min(len(self._tails), self.size.height // 4))

    @property
    def _shape(self) -> tuple[int, int]:
        """The number of columns and rows of charts on a page."""
        if self.is_full_size:
            return 1, 1
        count = len(self.charts or ())
        height = self.size.height - self._legend_height - 1
        rows = max(1, min(_MAX_ROWS, (height + 2) // _MIN_HEIGHT, count))
        columns = min(_MAX_COLUMNS, max(2, self.size.width // _MIN_WIDTH), math.ceil(count / rows))
        return max(1, columns), rows

    def _lay_out(self) -> None:
        charts = self.charts or ()
        columns, rows = self._shape
        first = self._place - self._place % (columns * rows)
        page = charts[first : first + columns * rows]
        chosen = charts[self._place] if charts else None
        grid = self.query_one(Grid)
        legend = self.query_one(Legend)
        grid.styles.grid_size_columns = columns
        grid.styles.grid_size_rows = rows
        for index, plot in enumerate(self._plots):
            plot.chart = page[index] if index < len(page) else None
            plot.display = bool(plot.chart)
            plot.is_chosen = plot.chart is chosen
            plot.cursor = self.cursor
        legend.chart = chosen
        legend.cursor = self.cursor
        legend.styles.height = self._legend_height
        self.query_one(".status", Static).update(self._status(), layout=False)

    def _status(self) -> Content:
        if not self.charts:
            return Content(
                "Reading…" if self.charts is None else "Charts appear with the first steps."
            )
        view = self.view
        left_out = sum(tail.left_out for tail in self._tails)
        stages = (
            " or ".join(dict.fromkeys(run.stage_label(stage) for run in self.runs))
            for stage in ([view.stage] if view.stage else self._stages)
        )
        parts = [
            f"Chart {self._place + 1}/{len(self.charts)}",
            f"{'epochs' if view.by_epoch else 'steps'} of {' ┊ '.join(stages)}",
        ]
        if view.smoothing > 1:
            parts.append(f"smoothed over {view.smoothing} records")
        if left_out:
            parts.append(f"{left_out:,} NaN left out")
        return text.line(" · ".join(parts), text.MUTED)
