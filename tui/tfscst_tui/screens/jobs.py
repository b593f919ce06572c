"""The dialog that takes a command's options, runs it in the background and shows its output."""

import shlex

from textual import on, work
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Input, Select, Static

from tfscst.support.errors import InputError
from tfscst_tui.model.commands import run_command
from tfscst_tui.model.jobs import Job
from tfscst_tui.screens.forms import FormDialog
from tfscst_tui.widgets import text


class JobDialog(FormDialog[None]):
    """Runs a job, as often as it is submitted. Closing the dialog ends the command."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.title, "Run", job.fields)
        self._job = job

    def compose_outcome(self) -> ComposeResult:
        yield Static(id="command")
        yield VerticalScroll(Static(id="result"), Static(id="messages"), id="outcome")

    def command(self) -> str:
        return shlex.join(["tfscst", *self._job.arguments(self.values)])

    @on(Input.Changed)
    @on(Select.Changed)
    def _show_command(self) -> None:
        self.query_one("#command", Static).update(text.plain(f"$ {self.command()}"))

    def action_submit(self) -> None:
        self._run()

    @work(exclusive=True)
    async def _run(self) -> None:
        messages = self.query_one("#messages", Static)
        result = self.query_one("#result", Static)
        lines: list[Content] = []

        def note(message: str) -> None:
            lines.append(text.plain(message))
            messages.update(text.lines(lines))

        def show_output(output: str) -> None:
            result.update(text.lines([working, *map(text.plain, output.splitlines())]))

        working = text.plain("Working… Closing this ends it.", text.ACCENT)
        messages.update()
        result.update(working)
        try:
            output = await run_command(self._job.arguments(self.values), note, show_output)
        except (InputError, ValueError) as error:  # an impossible argument raises the latter
            result.update(text.plain(error, text.ERROR))
        else:
            printed = (text.plain(line.rstrip()) for line in output.splitlines() if line.strip())
            result.update(text.plain("✓ ", text.SUCCESS) + text.lines(printed))
