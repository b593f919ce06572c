"""What can be done to a run, from the list and from the run's own screen alike."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.screen import Screen

from tfscst.support.terminal import printable
from tfscst_tui.model.processes import resume_trainer, stop_trainer
from tfscst_tui.model.runs import Run
from tfscst_tui.screens.dialogs import Confirm, PathPicker
from tfscst_tui.screens.jobs import CaptionJob, Job

_ALLOWED: dict[str, Callable[[Run], bool]] = {
    "stop": lambda run: run.state == "running",
    "resume": lambda run: run.state not in ("running", "done"),
    **dict.fromkeys(("evaluate", "export", "caption"), lambda run: run.best_cider is not None),
}


class WatchingScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "stop", "Stop", tooltip="Stop the run, with a checkpoint"),
        Binding("r", "resume", "Resume", tooltip="Resume the run from its last checkpoint"),
        Binding("c", "caption", "Caption", tooltip="Caption a photo of your choice with the run"),
        Binding("e", "evaluate", "Evaluate", tooltip="Score the run on its validation split"),
        Binding("x", "export", "Export", tooltip="Export the run for TF Serving"),
    ]
    _offered: object = None
    _photos = Path()

    @property
    def run(self) -> Run | None:
        """The run that the keys act on."""
        raise NotImplementedError

    def show(self, runs: list[Run]) -> None:
        """Takes the folder's latest state."""
        raise NotImplementedError

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in _ALLOWED or bool(self.run and _ALLOWED[action](self.run))

    def update_keys(self) -> None:
        offered = self.run is None, [self.check_action(action, ()) for action in _ALLOWED]
        if offered != self._offered:
            self._offered = offered
            self.refresh_bindings()

    def action_stop(self) -> None:
        def stop(run: Run) -> str:
            is_signalled = stop_trainer(run.folder)
            return (
                f"{run.name} is stopping."
                if is_signalled
                else f"Asked {run.host} to stop {run.name}."
            )

        if run := self.run:
            question = f"Stop {run.name}? It writes a checkpoint first, and can be resumed."
            self.app.push_screen(
                Confirm(question, "Stop"),
                lambda yes: self.attempt(lambda: stop(run)) if yes else None,
            )

    def action_resume(self) -> None:
        def resume(run: Run) -> str:
            resume_trainer(run.folder)
            return f"{run.name} is resuming."

        if run := self.run:
            self.attempt(lambda: resume(run))

    def action_evaluate(self) -> None:
        if run := self.run:
            self.app.push_screen(Job(f"Evaluate {run.name}", ["evaluate", run.argument]))

    def action_export(self) -> None:
        if run := self.run:
            self.app.push_screen(Job(f"Export {run.name}", ["export", run.argument]))

    def action_caption(self) -> None:
        def caption(photo: Path | None) -> None:
            if run and photo:
                WatchingScreen._photos = photo.parent
                self.app.push_screen(CaptionJob(run, photo))

        if run := self.run:
            self.app.push_screen(PathPicker("Choose a photo", self._photos, folders=False), caption)

    def attempt(self, change: Callable[[], str]) -> None:
        """Makes a change to a run's folder, and says how it went."""
        try:
            self.notify(printable(change()), markup=False, timeout=3)
        except OSError as error:
            self.notify(
                printable(f"{error.filename}: {error.strerror}"), severity="error", markup=False
            )
        self.call_later(self.app.run_action, "poll")
