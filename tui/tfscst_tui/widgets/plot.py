"""One chart: its title with values, its axes, its lines and the cursor."""

from dataclasses import dataclass

import numpy as np
from textual import events
from textual.content import Content
from textual.message import Message
from textual.reactive import reactive
from textual.widget import Widget

from tfscst_tui.model.axis import Axis
from tfscst_tui.model.charts import Chart, Line, Stretch
from tfscst_tui.widgets import text
from tfscst_tui.widgets.canvas import Canvas

KEPT = "◆"
_ON_DARK = ("#5fafff", "#ffaf5f", "#87d787", "#ff87af", "#d7afff", "#5fd7d7", "#d7d75f", "#bcbcbc")
_ON_LIGHT = ("#005fd7", "#af5f00", "#008700", "#d7005f", "#8700d7", "#008787", "#878700", "#585858")
_FAINT = "$foreground 30%"
_LEFT = 8  # the cells beside the lines, for the ticks' labels
_RIGHT = 2
_MIN_X_GAP = 7
_ROWS_A_WIDER_GAP = 16  # with so many more rows, the y axis's ticks are one row further apart


def colour_of(line: Line, widget: Widget) -> str:
    palette = _ON_DARK if widget.app.current_theme.dark else _ON_LIGHT
    return palette[line.colour % len(palette)]


class Plot(Widget):
    """Draws a chart at whatever size it has."""

    ALLOW_SELECT = False
    chart: reactive[Chart | None] = reactive(None)
    cursor: reactive[float | None] = reactive(None)
    is_chosen = reactive(False)

    @dataclass
    class Pointed(Message):
        """The chart was clicked, near the point at `x`."""

        chart: Chart
        x: float

    def x_axis(self, chart: Chart) -> Axis:
        xs = chart.xs()
        cells = max(2, self.size.width - _LEFT - _RIGHT)
        return Axis.fit(xs[0], xs[-1], cells, _MIN_X_GAP, whole=True)

    def on_click(self, event: events.Click) -> None:
        chart = self.chart
        place = event.get_content_offset(self)
        if chart and place:
            xs = chart.xs()
            x = self.x_axis(chart).value_at(place.x - _LEFT)
            self.post_message(self.Pointed(chart, float(xs[np.abs(xs - x).argmin()])))

    def render(self) -> Content:
        width, height = self.size
        chart = self.chart
        if not chart or height < 4:
            return Content()
        x_axis = self.x_axis(chart)
        canvas = Canvas(width, height - 1)
        drawn = [
            (line, *_thinned(stretch, x_axis))
            for line in reversed(chart.lines)
            for stretch in line.stretches
        ]
        values = np.concatenate([y for _, _, y in drawn])
        rows = height - 2
        min_y_gap = 2 + rows // _ROWS_A_WIDER_GAP
        y_axis = Axis.fit(values.min(), values.max(), rows, min_y_gap, whole=False)
        self._draw_frame(canvas, chart, x_axis, y_axis)
        for line, x, y in drawn:
            canvas.line(_LEFT + x_axis.place(x), 1 + y_axis.place(y), colour_of(line, self))
        for line in reversed(chart.lines):
            marks = [(each.point(0), "•") for each in line.stretches if len(each.x) == 1]
            for point, mark in marks + [(point, KEPT) for point in line.kept_points()]:
                column = int(x_axis.place(point.x))
                row = int(y_axis.place(point.value))
                canvas.write(_LEFT + column, 1 + row, mark, colour_of(line, self))
        return text.lines([text.fitted(self._title(chart), width), *canvas.rows()])

    def _draw_frame(self, canvas: Canvas, chart: Chart, x_axis: Axis, y_axis: Axis) -> None:
        """Draws the ticks, the boundaries between stages and the cursor."""
        rows = range(1, 1 + y_axis.cells)
        canvas.vertical(_LEFT - 1, rows, "│", _FAINT)
        for row, label in y_axis.ticks().items():
            canvas.write(max(0, _LEFT - 1 - len(label)), 1 + row, label, text.MUTED)
            canvas.write(_LEFT - 1, 1 + row, "┤", _FAINT)
        for column, label in x_axis.ticks().items():
            canvas.write(_LEFT + column - len(label) // 2, 0, label, text.MUTED)
        verticals = [(x, "┊", _FAINT) for x in chart.boundaries]
        if self.cursor is not None:
            verticals.append((self.cursor, "│", text.MUTED))
        for x, character, style in verticals:
            place = x_axis.place(x)
            if 0 <= place < x_axis.cells:
                canvas.vertical(_LEFT + int(place), rows, character, style)

    def _title(self, chart: Chart) -> Content:
        style = "bold reverse" if self.is_chosen else "bold"
        parts = [text.plain(f" {chart.title} ", style)]
        if chart.is_overlay:
            return parts[0] + text.plain(f" {chart.lines[0].measure.label}", text.MUTED)
        for line in chart.lines:
            point = line.point_at(self.cursor)
            mark = KEPT if point in line.kept_points() else ""
            value = f"{mark}{point.value:.4g}" if point else "-"
            parts.append(text.plain(f"{line.measure.label} {value}", colour_of(line, self)))
        title = Content(" ").join(parts)
        if title.cell_length <= self.size.width:
            return title
        without_labels = (part[part.plain.rindex(" ") + 1 :] for part in parts[1:])
        return text.spaced(parts[0], *without_labels)


def _thinned(stretch: Stretch, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Returns the points to draw, of which those in one column of dots are averaged."""
    _, starts, sizes = np.unique(
        np.floor(2 * axis.place(stretch.x)), return_index=True, return_counts=True
    )
    x = np.add.reduceat(stretch.x, starts) / sizes
    y = np.add.reduceat(stretch.smoothed, starts) / sizes
    return x, y
