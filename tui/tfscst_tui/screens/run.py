"""One run's charts, captions and log, or several runs' charts."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Log, Static, TabbedContent, TabPane

from tfscst.support.terminal import printable
from tfscst_tui.model.reading import stamp
from tfscst_tui.model.runs import Run
from tfscst_tui.screens.base import WatchingScreen
from tfscst_tui.widgets import text
from tfscst_tui.widgets.captions import Captions
from tfscst_tui.widgets.charts import Charts


class RunScreen(WatchingScreen):
    """Shows one run in tabs of charts, captions and log, or several runs' overlaid charts."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "Back", tooltip="Go back to the list of runs"),
        Binding("1", "tab('charts')", "Charts", show=False, tooltip="Show the charts"),
        Binding("2", "tab('previews')", "Captions", show=False, tooltip="Show the captions"),
        Binding("3", "tab('log')", "Log", show=False, tooltip="Show the log"),
    ]

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__()
        self._runs = list(runs)
        self._log_key = self._heading_key = object()

    @property
    def run(self) -> Run | None:
        return self._runs[0] if len(self._runs) == 1 else None

    def compose(self) -> ComposeResult:
        yield Static(classes="heading")
        if not (run := self.run):
            yield Charts(self._runs)
        else:
            yield Static(id="activity")
            with TabbedContent(initial="log" if run.cause else "charts"):
                yield TabPane("1 Charts", Charts(self._runs), id="charts")
                yield TabPane("2 Captions", Captions(run), id="previews")
                yield TabPane("3 Log", Log(), id="log")
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self.call_after_refresh(self.show, self._runs)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self.run) if action == "tab" else super().check_action(action, parameters)

    def action_tab(self, name: str) -> None:
        self.set_focus(None)  # a focused widget would keep its own tab open
        self.query_one(TabbedContent).active = name

    @on(TabbedContent.TabActivated)
    def _focus_the_tab(self, event: TabbedContent.TabActivated) -> None:
        event.pane.children[0].focus()

    def show(self, runs: list[Run]) -> None:
        by_path = {run.path: run for run in runs}
        if gone := [run.name for run in self._runs if run.path not in by_path]:
            self.notify(
                printable(f"{gone[0]} was deleted or moved."), severity="warning", markup=False
            )
            self.dismiss()
            return
        self._runs = [by_path[run.path] for run in self._runs]
        self.query_one(Charts).follow()
        if (heading_key := (self._runs, self.app.theme)) != self._heading_key:
            self._heading_key = heading_key
            self._show_heading()
        if run := self.run:
            self.query_one(Captions).show(run)
            self._show_log(run)
        self.update_keys()

    def _show_heading(self) -> None:
        heading = self.query_one(".heading", Static)
        if not (run := self.run):
            heading.update(f"{len(self._runs)} runs, overlaid")
            return
        parts = [text.plain(run.name), text.state(self.app, run), text.plain(run.stage)]
        heading.update(
            Text("  ").join(filter(None, [*parts, text.bar(self.app, run.share_done, 16)]))
        )
        self.query_one("#activity", Static).update(text.activity(self.app, run))

    def _show_log(self, run: Run) -> None:
        """Reloads the log if it has changed. It scrolls on only if it was already at the end."""
        log_key = stamp(run.folder.log_file), run.state, run.task == "Starting"
        if log_key != self._log_key:
            self._log_key, log = log_key, self.query_one(Log)
            scroll_y, is_at_end = log.scroll_y, log.is_vertical_scroll_end
            log.clear().write_lines(map(printable, run.log()), scroll_end=is_at_end)
            if not is_at_end:
                log.scroll_to(y=scroll_y, animate=False)
