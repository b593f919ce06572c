"""Live charts of one run or of several: as many as fit, a page at a time."""

import asyncio
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, Vertical
from textual.widgets import Static
from textual_plot import HiResMode, PlotWidget

from tfscst_tui.model.charts import Chart, charts_of, points
from tfscst_tui.model.runs import Run
from tfscst_tui.model.tail import MetricsTail
from tfscst_tui.widgets import text

_MOST_COLUMNS, _MOST_ROWS, _LEAST_WIDTH, _LEAST_HEIGHT = 3, 2, 58, 15
_ON_DARK = ("#5fafff", "#ffaf5f", "#87d787", "#ff87af", "#d7afff", "#5fd7d7", "#d7d75f", "#bcbcbc")
_ON_LIGHT = ("#005fd7", "#af5f00", "#008700", "#d7005f", "#8700d7", "#008787", "#878700", "#585858")
_BOUNDARY = "#808080"
_SECONDS_FOR_KEYS = 0.005  # a pause between chunks of metrics, in which key presses are handled


class Plot(PlotWidget, can_focus=False):
    """One chart, with the training step on its x axis and a vertical line between stages."""

    def on_mount(self) -> None:
        self.margin_top, self.margin_bottom, self.margin_left = 0, 1, 7

    def draw(self, chart: Chart, tails: Sequence[MetricsTail], colours: Sequence[str]) -> None:
        self.clear()
        title, left_out, drawn = Text(chart.title, "bold"), 0, []
        lines = [(tail, measure) for tail in tails for measure in chart.measures]
        for index, (tail, measure) in enumerate(lines):
            colour, latest_value = colours[index % len(colours)], ""
            for series in tail.series.get(measure.key, {}).values():
                left_out += series.left_out
                if series.values:
                    steps, values = points(series, max(20, self.size.width))
                    drawn.append(self._line(steps, values * measure.scale, colour))
                    latest_value = f" {series.values[-1] * measure.scale:.4g}"
            if len(tails) == 1:
                title.append(f"  {measure.label}{latest_value}", f"not bold {colour}")
        if len(tails) > 1:
            title.append(f": {chart.measures[0].label}")
        self._set_limits(np.concatenate(drawn or [np.zeros((2, 1))], axis=1))
        self.border_title, self.border_subtitle = title, self._mark_stages(tails, left_out)

    def _line(self, steps: np.ndarray, values: np.ndarray, colour: str) -> np.ndarray:
        """Draws one line, and returns its points as an array of shape [2, points]."""
        if len(steps) == 1:
            self.scatter(steps, values, marker="•", marker_style=colour)
        else:
            self.plot(steps, values, line_style=colour, hires_mode=HiResMode.BRAILLE)
        return np.stack([steps, values])

    def _set_limits(self, drawn: np.ndarray) -> None:
        low, high = drawn[1].min(), drawn[1].max()
        margin = max(0.05 * (high - low), 0.01 * abs(high), 0.001)
        room = 1 + 3 / max(20, self.size.width)  # for the last tick's label
        self.set_xlimits(0, room * max(drawn[0].max(), 1))
        self.set_ylimits(low - margin, high + margin)
        self._last_step = drawn[0].max()

    def _mark_stages(self, tails: Sequence[MetricsTail], left_out: int) -> Text:
        """Draws the boundaries between the stages, and returns a subtitle that names them."""
        starts = {(step, name) for tail in tails for name, step in tail.stage_starts.items()}
        shown = sorted(start for start in starts if start[0] < self._last_step)
        for step in {step for step, _ in shown if step}:
            self.add_v_line(step, _BOUNDARY)
        names = " │ ".join(dict.fromkeys(name for _, name in shown))
        return text.plain(f"{left_out:,} NaN left out · " * bool(left_out) + f"steps of {names}")


class Charts(Vertical, can_focus=True):
    """A grid of the charts of one or more runs, in as many pages as they need."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "turn(1)", "More charts", key_display="←→"),
        Binding("left", "turn(-1)", show=False),
    ]

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__()
        self._names = [run.name for run in runs]
        self.tails = [MetricsTail(run.folder.metrics_file) for run in runs]
        self._page, self._drawn_key = 0, object()
        self.is_reading = True

    def compose(self) -> ComposeResult:
        yield Static(classes="legend")
        with Grid():
            yield from (Plot(allow_pan_and_zoom=False) for _ in range(_MOST_COLUMNS * _MOST_ROWS))

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def on_click(self) -> None:
        self.action_turn(1)

    def action_turn(self, pages: int) -> None:
        self._page += pages
        self._draw()

    @work(exclusive=True, group="metrics")
    async def follow(self) -> None:
        """Reads the runs' new records in the background, and then redraws the charts."""
        for tail in self.tails:
            while tail.advance():
                await asyncio.sleep(_SECONDS_FOR_KEYS)
        self.is_reading = False
        if self.is_running:
            self._draw()

    def _draw(self) -> None:
        key = (
            [tail.version for tail in self.tails],
            self._page,
            self.size,
            self.app.theme,
            self.is_reading,
        )
        if key == self._drawn_key or not self.size:
            return
        self._drawn_key, charts = key, [] if self.is_reading else charts_of(self.tails)
        columns = max(1, min(_MOST_COLUMNS, self.size.width // _LEAST_WIDTH))
        rows = max(1, min(_MOST_ROWS, self.size.height // _LEAST_HEIGHT))
        if len(charts) <= rows * (columns - 1):
            columns = max(1, -(-len(charts) // rows))
        pages = max(1, -(-len(charts) // (columns * rows)))
        self._page %= pages
        shown = charts[self._page * columns * rows :][: columns * rows]
        grid, colours = self.query_one(Grid), _ON_DARK if self.app.current_theme.dark else _ON_LIGHT
        grid.styles.grid_size_columns, grid.styles.grid_size_rows = columns, rows
        for index, plot in enumerate(self.query(Plot)):
            plot.display = index < len(shown)
            if plot.display:
                plot.call_after_refresh(plot.draw, shown[index], self.tails, colours)
        self.query_one(".legend", Static).update(self._legend(bool(charts), pages, colours))

    def _legend(self, has_charts: bool, pages: int, colours: Sequence[str]) -> Text:
        if not has_charts:
            return Text("Reading…" if self.is_reading else "Charts appear with the first steps.")
        parts = [Text(f"Page {self._page + 1} of {pages}", "dim")] * (pages > 1)
        for index, name in enumerate(self._names if len(self._names) > 1 else ()):
            parts.append(text.plain(f"━ {name}", colours[index % len(colours)]))
        return Text("   ").join(parts)
