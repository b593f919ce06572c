"""The list of runs."""

from pathlib import Path

from rich.text import Text
from textual.coordinate import Coordinate
from textual.widgets import DataTable

from tfscst_tui.model.runs import Run
from tfscst_tui.widgets import text

_WIDTHS = {"State": 9, "Stage": 11, "Progress": 13, "Left": 6, "CIDEr": 5}
_PADDING, _SCROLLBAR, _BAR = 2, 1, 8


class RunTable(DataTable[Text]):
    """A table with a row for each run. `marked` holds the paths of the runs to overlay."""

    def __init__(self) -> None:
        super().__init__(cursor_type="row")
        self.marked: set[Path] = set()
        self._runs: list[Run] = []
        self._drawn_layout: object = None

    @property
    def selected(self) -> Run | None:
        return self._runs[self.cursor_row] if self._runs else None

    def on_resize(self) -> None:
        self.show(self._runs)

    def show(self, runs: list[Run]) -> None:
        """Redraws only the rows that changed, and keeps the cursor on its run."""
        paths = [run.path for run in runs]
        self.marked &= set(paths)
        layout = paths, self.size.width, self.app.theme, set(self.marked)
        if layout == self._drawn_layout:
            for row, (old, new) in enumerate(zip(self._runs, runs, strict=True)):
                for column, cell in enumerate(self._cells(new) if new != old else ()):
                    self.update_cell_at(Coordinate(row, column), cell)
        else:
            selected = self.selected
            self._rebuild(runs)
            if selected and selected.path in paths:
                self.move_cursor(row=paths.index(selected.path))
        self._runs, self._drawn_layout = runs, layout

    def select(self, path: Path) -> None:
        if path in (paths := [run.path for run in self._runs]):
            self.move_cursor(row=paths.index(path))

    def toggle_mark(self) -> None:
        if run := self.selected:
            self.marked ^= {run.path}
            self.show(self._runs)
            self.move_cursor(row=self.cursor_row + 1)

    def _rebuild(self, runs: list[Run]) -> None:
        self.clear(columns=True)
        spare = self.size.width - sum(_WIDTHS.values()) - _PADDING * (len(_WIDTHS) + 1) - _SCROLLBAR
        extra_for_stage = min(10, max(0, spare - 40))
        self._name_width = max(10, spare - extra_for_stage)
        self.add_column("  Run", width=self._name_width)
        for label, width in _WIDTHS.items():
            self.add_column(label, width=width + extra_for_stage * (label == "Stage"))
        self.add_rows(map(self._cells, runs))

    def _cells(self, run: Run) -> list[Text]:
        name, room = text.plain(run.name), self._name_width - 2
        if len(name) > room:  # names differ most at their ends
            name = Text.assemble(name[: room // 2], "…", name[room // 2 + 1 - room :])
        return [
            Text.assemble("◆ " if run.path in self.marked else "  ", name),
            text.state(self.app, run),
            text.plain(run.stage),
            text.bar(self.app, run.share_done, _BAR),
            Text(text.duration(run.seconds_left), justify="right"),
            Text(text.score(run.best_cider), justify="right"),
        ]
