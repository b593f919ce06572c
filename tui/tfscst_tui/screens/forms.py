"""The dialog that every form is built on: labelled fields, and the keys to move among them."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Label, Select

from tfscst.support.files import user_path
from tfscst.support.terminal import printable
from tfscst_tui.model.fields import Field, Values
from tfscst_tui.screens.dialogs import PathPicker
from tfscst_tui.widgets import text

_Result = TypeVar("_Result")


def labelled(choices: Sequence[tuple[str, str]]) -> list[tuple[Text, str]]:
    """Returns a `Choice`'s options, whose labels are shown literally."""
    return [(Text(printable(label)), value) for label, value in choices]


class Choice(Select[str]):
    """A choice that Enter opens, so that the arrow keys can pass over it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "app.focus_next", show=False),
        Binding("up", "app.focus_previous", show=False),
    ]


class FieldRow(Horizontal):
    """A field's label, and the widget that holds its value."""

    def __init__(self, field: Field) -> None:
        super().__init__(classes="field")
        self.field = field
        self.editor: Input | Choice
        if field.choices:
            choices = labelled(field.choices)
            self.editor = Choice(
                choices, value=field.value, allow_blank=False, compact=True, id=field.name
            )
        else:
            self.editor = Input(
                printable(field.value), printable(field.hint), compact=True, id=field.name
            )

    def compose(self) -> ComposeResult:
        yield Label(self.field.label)
        yield self.editor
        if self.field.is_path:
            button = Button("Browse (^o)", compact=True)
            button.can_focus = False
            yield button

    @on(Button.Pressed)
    def browse(self) -> None:
        """Opens a path picker that fills the field."""

        def fill(path: Path | None) -> None:
            self.editor.value = str(path) if path else str(self.editor.value)

        self.app.push_screen(PathPicker(self.field.label, user_path(str(self.editor.value))), fill)


class FormDialog(ModalScreen[_Result | None]):
    """A form. It is dismissed with None if it is cancelled.

    Args:
        verb: labels the button that calls `action_submit`.
    """

    AUTO_FOCUS = "Input, Choice"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss(None)"),
        Binding("ctrl+s", "submit"),
        Binding("ctrl+o", "browse"),
        Binding("ctrl+y", "copy"),
        Binding("down", "app.focus_next"),
        Binding("up", "app.focus_previous"),
    ]
    has_command: ClassVar[bool] = True

    def __init__(self, title: str, verb: str, fields: Sequence[Field]) -> None:
        super().__init__()
        self._title = title
        self._verb = verb
        self.rows = {field.name: FieldRow(field) for field in fields}

    @property
    def values(self) -> dict[str, str]:
        """The fields' values, with `~` expanded in paths."""
        values = {name: str(row.editor.value).strip() for name, row in self.rows.items()}
        paths = (name for name, row in self.rows.items() if row.field.is_path and values[name])
        return values | {name: str(user_path(values[name])) for name in paths}

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = text.line(self._title)
            with _Fields():
                yield from self.compose_fields()
            yield from self.compose_outcome()
            with Horizontal(classes="buttons"):
                if self.has_command:
                    yield Button("Copy command (^y)", action="screen.copy", compact=True)
                yield Button("Close (esc)", action="screen.dismiss(None)", compact=True)
                yield Button(f"{self._verb} (^s)", "primary", action="screen.submit", compact=True)

    def compose_fields(self) -> ComposeResult:
        yield from self.rows.values()

    def compose_outcome(self) -> ComposeResult:
        """Yields the widgets below the fields."""
        yield from ()

    def command(self) -> str | None:
        """Returns the shell command that does what the form would, if it is valid."""
        return None

    def action_submit(self) -> None:
        raise NotImplementedError

    def action_copy(self) -> None:
        command = self.command()
        if command:
            self.app.copy_to_clipboard(command)
            self.notify("The command is on the clipboard.", timeout=2)

    def action_browse(self) -> None:
        """Browses for the focused field, or for the first one that takes a path."""
        rows = [row for row in self.rows.values() if row.field.is_path]
        if rows:
            next((row for row in rows if row.editor.has_focus), rows[0]).browse()

    @on(Input.Submitted)
    def _next_field(self) -> None:
        self.focus_next()


class _Fields(VerticalScroll, can_focus=False, inherit_bindings=False):
    """It scrolls with the focus, and leaves the arrow keys to the form."""


class Options(FormDialog[Values]):
    """A form that only returns its values."""

    has_command = False

    def action_submit(self) -> None:
        self.dismiss(self.values)
