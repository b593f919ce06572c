"""The first screen: every run in the folder."""

from pathlib import Path
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.widgets import DataTable, Footer, Static

from tfscst.runs.folder import RunFolder
from tfscst_tui.model.form import Form
from tfscst_tui.model.processes import start_trainer
from tfscst_tui.model.runs import Run
from tfscst_tui.screens.base import WatchingScreen
from tfscst_tui.screens.launch import Launch
from tfscst_tui.widgets import text
from tfscst_tui.widgets.run_table import RunTable
from tfscst_tui.widgets.summary import Summary

_WELCOME = """[b]There are no runs here yet.[/b]

Press [@click=screen.demo]d[/] to train the demo, on generated scenes, in about three minutes.
Press [@click=screen.new]n[/] to train on your own photos."""


class RunsScreen(WatchingScreen):
    """Lists the runs, summarizes the selected one, and launches new ones."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "new", "New", tooltip="Launch a new run"),
        Binding("escape", "unmark", show=False),
        Binding("d", "demo", "Demo", show=False, tooltip="Train the demo"),
        Binding("space", "mark", "Mark", tooltip="Mark the run, to overlay its charts with others"),
    ]

    def __init__(self, folder: Path, runs: list[Run]) -> None:
        super().__init__()
        self._folder, self._table, self._runs = folder, RunTable(), runs
        self._launched: Path | None = None
        self._heading = ""

    @property
    def run(self) -> Run | None:
        return self._table.selected

    def compose(self) -> ComposeResult:
        yield Static(classes="heading")
        yield Static(_WELCOME, id="welcome")
        with Container(id="runs"):
            yield self._table
            yield Summary()
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self.show(self._runs)

    def show(self, runs: list[Run]) -> None:
        self._runs = runs
        self.set_class(not runs, "empty")
        self._table.show(runs)
        if self._launched and any(run.path == self._launched for run in runs):
            self._table.select(self._launched)
            self._launched = None
        if runs and self.focused is None:
            self._table.focus()
        running, marked = sum(run.state == "running" for run in runs), len(self._table.marked)
        heading = f"tfscst  {self._folder}: {len(runs):,} run{'s' * (len(runs) != 1)}"
        heading += f", {running} running" * bool(running)
        heading += f", {marked} marked. Enter overlays, esc unmarks" * bool(marked)
        if heading != self._heading:
            self._heading = heading
            self.query_one(".heading", Static).update(text.plain(heading))
        self._summarize()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("demo", "mark"):
            return bool(self._runs) == (action == "mark")
        return super().check_action(action, parameters)

    def on_resize(self) -> None:
        self.call_after_refresh(self._summarize)

    @on(DataTable.RowHighlighted)
    def _summarize(self) -> None:
        if self.run:
            self.query_one(Summary).show(self.run)
        self.update_keys()

    @on(DataTable.RowSelected)
    def _open(self) -> None:
        from tfscst_tui.screens.run import RunScreen  # its plots would delay the first paint

        marked = [run for run in self._runs if run.path in self._table.marked]
        if self.run:
            self.app.push_screen(RunScreen(marked if len(marked) > 1 else [self.run]))

    def action_mark(self) -> None:
        self._table.toggle_mark()
        self.show(self._runs)

    def action_unmark(self) -> None:
        self._table.marked.clear()
        self.show(self._runs)

    def action_new(self) -> None:
        self.app.push_screen(Launch(self._folder), self._launch)

    def action_demo(self) -> None:
        self._launch(Form(self._folder, "att2all"))

    def _launch(self, form: Form | None) -> None:
        def start(form: Form) -> str:
            self._launched = path = form.run_dir
            start_trainer(RunFolder(path), form.arguments())
            return f"{path.name} is starting. It goes on if you quit."

        if form:
            self.attempt(lambda: start(form))
