"""Dialogs that run a `tfscst` command in the background and show its output."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Static

from tfscst_tui.model.commands import run_command
from tfscst_tui.model.runs import Run
from tfscst_tui.widgets import text
from tfscst_tui.widgets.photo import Photo


class Job(ModalScreen[None]):
    """Runs a command and shows its messages and result. Closing the dialog ends the command."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def __init__(self, title: str, arguments: Sequence[str]) -> None:
        super().__init__()
        self._title, self._arguments = title, list(arguments)
        self._command = text.plain("$ " + shlex.join(["tfscst", *arguments]))

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = text.plain(self._title)
            yield from self._compose_header()
            with VerticalScroll():
                yield Static("Working…", id="result")
                yield Static(self._command, id="messages")
            with Horizontal(classes="buttons"):
                yield Button("Cancel (esc)", action="screen.dismiss", compact=True)

    def _compose_header(self) -> ComposeResult:
        """Yields the widgets that a subclass shows above the result."""
        yield from ()

    def _format_output(self, output: str) -> Text:
        return text.lines(text.plain(line.rstrip()) for line in output.splitlines() if line.strip())

    @work
    async def on_mount(self) -> None:
        messages, result = self.query_one("#messages", Static), self.query_one("#result", Static)
        lines = [self._command]

        def note(message: str) -> None:
            if not message.startswith("Error: "):
                lines.append(text.plain(message))
                messages.update(text.lines(lines))

        output, error = await run_command(self._arguments, note)
        result.set_class(bool(error), "error")
        result.update(text.plain(error) if error else self._format_output(output))
        self.query_one(Button).label = "Close (esc)"


class CaptionJob(Job):
    """Captions one photo with a run, and shows the photo above the caption."""

    def __init__(self, run: Run, photo: Path) -> None:
        argument = str(photo.absolute() if str(photo).startswith("-") else photo)
        super().__init__(
            f"{photo.name}, by {run.name}", ["caption", run.argument, argument, "--json"]
        )
        self._photo = photo

    def _compose_header(self) -> ComposeResult:
        yield (photo := Photo())
        self.call_after_refresh(photo.show, self._photo)

    def _format_output(self, output: str) -> Text:
        return text.lines(
            text.plain(result["text"] or "(empty)", "bold") for result in json.loads(output)
        )
