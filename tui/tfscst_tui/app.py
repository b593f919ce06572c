"""The app: it reads the folder of runs every second or two, and the screens follow that."""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.reactive import var
from textual.screen import Screen

import tfscst_tui.widgets.photo  # noqa: F401  (it must query the terminal before the app starts)
from tfscst_tui.driver import TerminalDriver
from tfscst_tui.model.run import Run
from tfscst_tui.model.watching import RunsFolder
from tfscst_tui.screens.runs import RunsScreen

_POLL_SECONDS = 1.5


class TfscstApp(App[None]):
    """The Textual app that lists, launches and watches the runs in a folder."""

    TITLE = "tfscst"
    CSS_PATH = "app.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "command_palette", "Actions"),
        Binding("question_mark", "help", "Help", tooltip="Show the keys, and what the states mean"),
        Binding("t", "toggle_dark", "Light or dark", show=False, tooltip="Switch the theme"),
        Binding("q", "quit", "Quit"),
    ]

    runs: var[list[Run]] = var(list)

    def __init__(self, folder: Path) -> None:
        super().__init__(TerminalDriver)
        self._folder = RunsFolder(folder)
        self._reading = asyncio.Lock()
        self.set_reactive(TfscstApp.runs, self._folder.read())

    def get_default_screen(self) -> Screen[Any]:
        return RunsScreen(self._folder.root)

    def on_mount(self) -> None:
        for name, theme in self.available_themes.items():
            if theme.ansi:  # shading and charts need real colours
                self.unregister_theme(name)
        self.set_interval(_POLL_SECONDS, self.action_poll)

    def action_poll(self) -> None:
        """Starts reading the runs again, unless the previous reading is still under way."""
        if not self._reading.locked():
            self.run_worker(self._poll())

    def action_help(self) -> None:
        from tfscst_tui.screens.dialogs import Help  # its widgets would delay the first paint

        self.push_screen(Help())

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """Adds the active keys that have a tooltip to the command palette."""
        by_action = {
            each.binding.action: each for each in reversed(screen.active_bindings.values())
        }
        for node, binding, is_enabled, tooltip in by_action.values():
            if is_enabled and tooltip and binding.action != "command_palette":
                action = partial(self.run_action, binding.action, node)
                yield SystemCommand(
                    f"{binding.description} ({self.get_key_display(binding)})", tooltip, action
                )
        yield from super().get_system_commands(screen)

    async def _poll(self) -> None:
        async with self._reading:
            self.runs = await asyncio.to_thread(self._folder.read)  # a shared disk can be slow
