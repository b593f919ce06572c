"""Small dialogs: a question, a path, and the help."""

import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, DirectoryTree, Input, Markdown, Static

from tfscst.support.files import absolute, user_path
from tfscst.support.terminal import printable
from tfscst_tui.widgets import text


class Confirm(ModalScreen[bool]):
    """Asks a yes-or-no question. `verb` labels the button that confirms."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape,n", "dismiss(False)"), ("y", "dismiss(True)")]

    def __init__(self, question: str, verb: str) -> None:
        super().__init__()
        self._question = question
        self._verb = verb

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield VerticalScroll(Static(text.plain(self._question)), can_focus=False)
            with Horizontal(classes="buttons"):
                yield Button("Cancel (n)", action="screen.dismiss(False)", compact=True)
                yield Button(
                    f"{self._verb} (y)", "error", action="screen.dismiss(True)", compact=True
                )


class _Tree(DirectoryTree):
    def filter_paths(self, paths: Iterable[Path]) -> Iterable[Path]:
        return (path for path in paths if not path.name.startswith("."))

    def process_label(self, label: str | Text) -> Text:
        return Text(printable(label or "."))


class PathPicker(ModalScreen[Path | None]):
    """Asks for a path, typed or chosen in a tree. A folder is accepted only if `folders`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss(None)"),
        Binding("down", "app.focus_next"),
        Binding("backspace", "parent"),
        Binding("ctrl+s", "choose"),
    ]

    def __init__(self, title: str, start: Path, folders: bool = True) -> None:
        super().__init__()
        self._title = title
        self._folders = folders
        self._tree = _Tree(next(filter(_is_folder, (start, *start.parents, Path()))))

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = self._title
            dialog.border_subtitle = "enter opens a folder"
            if self._folders:
                dialog.border_subtitle = "enter opens a folder, ^s chooses it"
            yield Input(
                placeholder="Type a path, or press ↓ to browse", compact=True, select_on_focus=False
            )
            yield self._tree
            yield Static(classes="error")
            with Horizontal(classes="buttons"):
                yield Button("Up (⌫)", action="screen.parent", compact=True)
                yield Button("Cancel (esc)", action="screen.dismiss(None)", compact=True)
                yield Button("Choose (^s)", "primary", action="screen.choose", compact=True)

    def action_parent(self) -> None:
        self._tree.path = absolute(self._tree.path).parent

    @on(DirectoryTree.NodeHighlighted)
    def _show_path(self) -> None:
        node = self._tree.cursor_node
        if self._tree.has_focus and node and node.data:
            with self.prevent(Input.Changed):
                self.query_one(Input).value = str(node.data.path)

    @on(Input.Changed)
    def _follow_typing(self, event: Input.Changed) -> None:
        self.query_one(".error", Static).update()
        if event.value.endswith("/") and _is_folder(user_path(event.value)):
            self._tree.path = user_path(event.value)

    @on(DirectoryTree.FileSelected)
    def _choose_file(self, event: DirectoryTree.FileSelected) -> None:
        self.dismiss(event.path)

    @on(Input.Submitted)
    def action_choose(self) -> None:
        path = user_path(self.query_one(Input).value.strip() or self._tree.path)
        if _is_folder(path) and not self._folders:
            self._tree.path = path
            self._tree.focus()
        elif os.path.exists(path):  # noqa: PTH110
            self.dismiss(path)
        else:
            self.query_one(".error", Static).update(text.plain(f"{path} does not exist."))


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape,q,question_mark", "dismiss")]

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title = "Help"
            dialog.border_subtitle = "↑↓ scroll, esc closes"
            yield Markdown(files("tfscst_tui").joinpath("help.md").read_text("utf-8"))


_is_folder = os.path.isdir  # unlike Path.is_dir, it never raises on an impossible name
