"""The exact values of the chosen chart's lines, at the cursor or at the kept epoch."""

import math

from textual.content import Content
from textual.reactive import reactive
from textual.widget import Widget

from tfscst_tui.model.charts import Chart, Line
from tfscst_tui.widgets import text
from tfscst_tui.widgets.plot import colour_of

_VALUE_WIDTH = 10
_PLACE_WIDTH = 42


class Legend(Widget):
    """Has a row for each line. Too many share rows, and then omit their epoch and step."""

    chart: reactive[Chart | None] = reactive(None)
    cursor: reactive[float | None] = reactive(None)

    def render(self) -> Content:
        width, height = self.size
        chart = self.chart
        if not (chart and height):
            return Content()
        columns = math.ceil(len(chart.lines) / height)
        width //= columns
        names = [_name(line) if chart.is_overlay else line.measure.label for line in chart.lines]
        room = width - _VALUE_WIDTH - 5 - (_PLACE_WIDTH if columns == 1 else 0)
        name_width = max(10, min(room, max(map(len, names))))
        entries = [
            text.fitted(self._entry(line, name, name_width, columns == 1), width)
            for line, name in zip(chart.lines, names, strict=True)
        ]
        return text.lines(Content().join(entries[row::height]) for row in range(height))

    def _entry(self, line: Line, name: str, name_width: int, with_place: bool) -> Content:
        point = line.point_at(self.cursor)
        colour = colour_of(line, self)
        value = text.plain(f"{point.value:.6g}" if point else "-", "bold")
        entry = Content.assemble(
            ("━ ", colour),
            text.fitted(text.shortened(name, name_width, colour), name_width),
            text.fitted(value, _VALUE_WIDTH, right=True),
        )
        if not (point and with_place):
            return entry
        place = line.run.epoch_label(point.epoch)
        if line.measure.kind == "train":
            place = f"{line.run.stage_label(point.epoch.stage)} epoch {point.epoch.epoch}"
        return text.spaced(entry, text.line(f"{place}, step {point.step:,}", text.MUTED))


def _name(line: Line) -> str:
    return f"{line.run.name} {line.run.validation_set}".rstrip()
