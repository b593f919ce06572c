"""How the marked runs differ, in their scores and their settings."""

from collections.abc import Sequence

from textual import work
from textual.app import ComposeResult
from textual.containers import ScrollableContainer
from textual.content import Content
from textual.reactive import var
from textual.widgets import Static

from tfscst.support.errors import InputError
from tfscst_tui.model.comparing import compare
from tfscst_tui.model.run import Run
from tfscst_tui.widgets import text

_NOTE = (
    "The intervals are a paired bootstrap over the validation photos. They show the luck of the "
    "photos, not of the seeds."
)


class Differences(ScrollableContainer):
    """Shows the result of `tfscst compare`, which it runs again after each new epoch."""

    runs: var[Sequence[Run]] = var((), init=False)

    def compose(self) -> ComposeResult:
        yield Static("Comparing…", classes="tables")
        yield Static(classes="notes")

    def watch_runs(self, before: Sequence[Run], runs: Sequence[Run]) -> None:
        if [run.results for run in before] != [run.results for run in runs]:
            self._compare()

    @work(exclusive=True)
    async def _compare(self) -> None:
        tables, notes = self.query(Static)
        remarks: list[Content] = []
        try:
            sections = await compare(
                self.runs, lambda line: remarks.append(text.plain(line, text.WARNING))
            )
        except InputError as error:
            sections = []
            last = text.plain(error, text.ERROR)
        else:
            last = text.plain(_NOTE, text.MUTED)
        blocks = (
            text.lines([text.line(title, "bold"), text.table(rows)]) for title, rows in sections
        )
        tables.update(Content("\n\n").join(blocks))
        notes.update(text.lines([*remarks, last]))
