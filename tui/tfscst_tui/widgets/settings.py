"""A run's settings."""

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.reactive import var
from textual.widgets import Static

from tfscst_tui.model.configs import settings_of
from tfscst_tui.model.run import Run
from tfscst_tui.widgets.table import Column, Search, Table


class Settings(Vertical):
    """Lists every setting that applies to a run, under the key that `--set` takes."""

    run: var[Run | None] = var(None)

    def __init__(self) -> None:
        super().__init__()
        self._table = Table[tuple[str, str]](lambda row: row[0], " ".join)

    def compose(self) -> ComposeResult:
        yield Static("The run has no readable config.yaml.", classes="status")
        yield Search()
        yield self._table

    def on_mount(self) -> None:
        self._table.columns = [
            Column("Setting", lambda row, _: row[0], lambda row: row[0], 38),
            Column("Value", lambda row, _: row[1], lambda row: row[1], share=1),
        ]

    def watch_run(self, run: Run | None) -> None:
        config = run.config.read() if run else None
        self._table.rows = list(settings_of(config).items()) if config else []
        self.query_one(".status").display = not config
