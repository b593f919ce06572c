"""The list of runs."""

import asyncio
from pathlib import Path
from typing import get_args

from textual import work
from textual.content import Content
from textual.reactive import reactive

from tfscst.support.files import natural_order
from tfscst_tui.model.run import Run, State
from tfscst_tui.widgets import text
from tfscst_tui.widgets.table import Column, Table

_BAR_WIDTH = 8
_MIN_WIDTH_FOR_BARS = 110


class RunTable(Table[Run]):
    """A table with a row for each run."""

    marks: reactive[tuple[Path, ...]] = reactive(())
    """The paths of the marked runs, in the order of marking."""

    def __init__(self) -> None:
        super().__init__(lambda run: run.path, _searched)

    @property
    def marked(self) -> list[Run]:
        return [run for path in self.marks for run in self.rows if run.path == path]

    def toggle_mark(self) -> None:
        run = self.selected
        if run:
            others = tuple(path for path in self.marks if path != run.path)
            self.marks = others if run.path in self.marks else (*others, run.path)
            self.cursor += 1

    def on_mount(self) -> None:
        for name in ("shown", "scroll_y"):
            self.watch(self, name, self._read_configs_soon, init=False)

    def on_resize(self) -> None:
        progress: list[Column[Run]] = [
            Column(
                "Done",
                lambda run, _: text.bar(run.share_done, _BAR_WIDTH),
                _share_order,
                _BAR_WIDTH + 5,
            ),
            Column("Left", _left_cell, lambda run: run.seconds_left, 6, right=True),
        ]
        if self.size.width < _MIN_WIDTH_FOR_BARS:
            progress = [Column("Progress", _left_or_share_cell, _share_order, 9, right=True)]
        self.columns = [
            Column("  Run", self._name_cell, lambda run: natural_order(run.name), share=1),
            Column("State", lambda run, _: text.state(run), _state_order, 9),
            Column("Stage", _stage_cell, lambda run: run.position or None, 25),
            *progress,
            Column("CIDEr", _cider_cell, _cider_order, 7, right=True),
        ]
        self._read_configs_soon()

    def _read_configs_soon(self) -> None:
        self.call_after_refresh(self._read_configs)

    @work(exclusive=True)
    async def _read_configs(self) -> None:
        """Reads the baselines' names, which take too long to read for every run, or at first."""
        configs = [run.config for run in self.rows_in_view]
        await asyncio.to_thread(lambda: [config.read() for config in configs])
        self.refresh()

    def _name_cell(self, run: Run, width: int) -> Content:
        mark = text.plain("◆ " if run.path in self.marks else "  ", text.ACCENT)
        return mark + text.shortened(run.name, width - 2)


def _searched(run: Run) -> str:
    return " ".join([run.name, run.state, run.position, run.status.host if run.status else ""])


def _stage_cell(run: Run, width: int) -> Content:
    before_stages = "" if run.share_done is None else "features"
    return text.shortened(run.position or before_stages, width)


def _left_cell(run: Run, _: int) -> str:
    return text.duration(run.seconds_left)


def _left_or_share_cell(run: Run, _: int) -> str:
    return text.duration(run.seconds_left) or text.percent(run.share_done)


def _cider_cell(run: Run, _: int) -> Content:
    letter = f" {run.validation_set}" if run.validation_set and run.cider is not None else ""
    return Content.assemble(text.score(run.cider), (letter, text.WARNING))


def _state_order(run: Run) -> int:
    return get_args(State).index(run.state)


def _share_order(run: Run) -> float | None:
    return None if run.share_done is None else -run.share_done


def _cider_order(run: Run) -> tuple[str, float] | None:
    """Ranks only scores on the same validation photos against each other."""
    return None if run.cider is None else (run.validation_set, -run.cider)
