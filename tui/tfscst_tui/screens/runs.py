"""The first screen: every run in the folder."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.widgets import Footer, Static

from tfscst.support.errors import InputError
from tfscst_tui.model.run import Run
from tfscst_tui.screens.base import WatchingScreen
from tfscst_tui.widgets import text
from tfscst_tui.widgets.run_table import RunTable
from tfscst_tui.widgets.summary import Summary
from tfscst_tui.widgets.table import Search

if TYPE_CHECKING:
    from tfscst_tui.model.form import NewRun

_WELCOME = """[b]There are no runs here yet.[/b]

Press [@click=screen.demo]d[/] to train the demo, on generated scenes, in about three minutes.
Press [@click=screen.new]n[/] to train on your own photos."""


class RunsScreen(WatchingScreen):
    """Lists the runs, summarizes the selected one, and launches new ones."""

    AUTO_FOCUS = "RunTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "new", "New", tooltip="Launch a new run"),
        Binding("escape", "unmark", show=False),
        Binding("d", "demo", "Demo", show=False, tooltip="Train the demo"),
        Binding("space", "mark", "Mark", tooltip="Mark the run, to compare it with others"),
    ]

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._table = RunTable()
        self._launched: Path | None = None

    @property
    def run(self) -> Run | None:
        return self._table.selected

    @property
    def targets(self) -> Sequence[Run]:
        return self._table.marked or ([self.run] if self.run else [])

    def compose(self) -> ComposeResult:
        yield Static(classes="heading")
        yield Static(_WELCOME, id="welcome")
        with Container(id="runs"):
            yield Vertical(Search(), self._table, classes="list")
            yield Summary()
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        for name in ("selected", "shown", "marks"):
            self.watch(self._table, name, self._describe)

    def show(self, runs: list[Run]) -> None:
        self.set_class(not runs, "empty")
        self._table.rows = runs
        if self._launched and self._table.select(self._launched):
            self._launched = None
        if runs and self.focused is None:
            self._table.focus()

    def _describe(self) -> None:
        """Updates the heading, the summary and the keys, which all follow from the table."""
        table = self._table
        states = Counter(run.state for run in self._table.rows)
        count = text.counted(len(table.rows), "run")
        parts = [f"{len(table.shown):,} of {count}" if table.words else count]
        parts += [f"{states[state]} {state}" for state in ("running", "queued") if states[state]]
        marked = len(table.marked)
        if marked:
            parts.append(f"{marked} marked. Enter compares, esc unmarks")
        heading = text.line(f"tfscst  {self.folder}: {', '.join(parts)}")
        self.query_one(".heading", Static).update(heading, layout=False)
        self.query_one(Summary).run = self.run
        self.update_keys()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "demo":
            return not self._table.rows
        if action == "mark":
            return bool(self._table.rows)
        return super().check_action(action, parameters)

    @on(RunTable.Opened)
    def _open(self) -> None:
        marked = self._table.marked
        self._push_run_screen(marked if len(marked) > 1 else None)

    def action_try_photos(self) -> None:
        self._push_run_screen(tries_photos=True)

    def _push_run_screen(self, runs: list[Run] | None = None, tries_photos: bool = False) -> None:
        from tfscst_tui.screens.run import RunScreen

        runs = runs or ([self.run] if self.run else None)
        if runs:
            self.app.push_screen(RunScreen(self.folder, runs, tries_photos))

    def action_mark(self) -> None:
        self._table.toggle_mark()

    def action_unmark(self) -> None:
        self._table.marks = ()

    def action_new(self) -> None:
        self.open_form()

    def action_demo(self) -> None:
        from tfscst_tui.model.configs import DEMO_CONFIG
        from tfscst_tui.model.form import Form

        try:
            self.launch(Form(self.folder, DEMO_CONFIG).new_runs())
        except InputError as error:
            self.tell(error, is_error=True)

    def launch(self, new_runs: "list[NewRun] | None") -> None:
        self._launched = new_runs[0].path if new_runs else None
        super().launch(new_runs)
