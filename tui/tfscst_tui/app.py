"""The app: it reads the folder of runs every second or two, and hands that to the top screen."""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from tfscst_tui.model.runs import Run, RunsFolder
from tfscst_tui.screens.base import WatchingScreen
from tfscst_tui.screens.dialogs import Help
from tfscst_tui.screens.runs import RunsScreen

_POLL_SECONDS = 1.5


class TfscstApp(App[None]):
    """The Textual app that lists, launches and watches the runs in a folder."""

    TITLE = "tfscst"
    CSS_PATH = "app.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "Help", tooltip="Show the keys, and what the states mean"),
        Binding("t", "toggle_dark", "Light or dark", show=False, tooltip="Switch the theme"),
        Binding("q", "quit", "Quit"),
    ]

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._reading = RunsFolder(folder), asyncio.Lock()
        self.runs: list[Run] = self._folder.read()

    def get_default_screen(self) -> Screen[Any]:
        return RunsScreen(self._folder.root, self.runs)

    def on_mount(self) -> None:
        for name, theme in self.available_themes.items():
            if theme.ansi:  # shading and charts need real colours
                self.unregister_theme(name)
        self.set_interval(_POLL_SECONDS, self.action_poll)
        self.theme_changed_signal.subscribe(self, self._show_soon)
        self.screen_change_signal.subscribe(self, self._show_soon)

    def action_poll(self) -> None:
        """Starts reading the runs again, unless the previous reading is still under way."""
        if not self._reading.locked():
            self.run_worker(self._poll())

    def action_help(self) -> None:
        self.push_screen(Help())

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """Adds the active keys that have a tooltip to the command palette."""
        for node, binding, is_enabled, tooltip in screen.active_bindings.values():
            if is_enabled and tooltip and node in (screen, self):
                action = partial(self.run_action, binding.action, node)
                yield SystemCommand(binding.description, tooltip, action)
        yield from super().get_system_commands(screen)

    async def _poll(self) -> None:
        async with self._reading:
            self.runs = await asyncio.to_thread(self._folder.read)  # a shared disk can be slow
        self._show()

    def _show_soon(self, _: object) -> None:
        self.call_after_refresh(self._show)

    def _show(self) -> None:
        screen = self.screen_stack[-1] if self.screen_stack else None
        if isinstance(screen, WatchingScreen) and screen.is_mounted and screen.is_running:
            screen.show(self.runs)
