"""A run's log."""

from textual.reactive import var
from textual.widgets import Log

from tfscst.support.terminal import printable
from tfscst_tui.model.run import Run


class RunLog(Log):
    """Follows the end of a run's log, unless the user has scrolled away from it."""

    run: var[Run | None] = var(None)
    messages: var[list[str]] = var(list, init=False)

    def watch_run(self, run: Run | None) -> None:
        self.messages = run.log() if run else []

    def watch_messages(self, messages: list[str]) -> None:
        scroll_y = self.scroll_y
        is_at_end = self.is_vertical_scroll_end
        self.clear().write_lines(map(printable, messages), scroll_end=is_at_end)
        if not is_at_end:
            self.scroll_to(y=scroll_y, animate=False)
