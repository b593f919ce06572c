"""The actions on a run that the list of runs and a run's own screen share."""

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
    """A screen that receives the runs after each poll, and has keys that act on one of them."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "stop", "Stop", tooltip="Stop the run, with a checkpoint"),
        Binding("r", "resume", "Resume", tooltip="Resume the run from its last checkpoint"),
        Binding("c", "caption", "Caption", tooltip="Caption a photo of your choice with the run"),
        Binding("e", "evaluate", "Evaluate", tooltip="Score the run on its validation split"),
        Binding("x", "export", "Export", tooltip="Export the run for TF Serving"),
    ]
    _enabled_keys: object = None
    _photo_folder = Path()

    @property
    def run(self) -> Run | None:
        """The run that the keys act on."""
        raise NotImplementedError

    def show(self, runs: list[Run]) -> None:
        """Updates the screen with the latest state of every run in the folder."""
        raise NotImplementedError

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in _ALLOWED or bool(self.run and _ALLOWED[action](self.run))

    def update_keys(self) -> None:
        """Refreshes the footer if the actions that are available have changed."""
        enabled_keys = self.run is None, [self.check_action(action, ()) for action in _ALLOWED]
        if enabled_keys != self._enabled_keys:
            self._enabled_keys = enabled_keys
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
                WatchingScreen._photo_folder = photo.parent
                self.app.push_screen(CaptionJob(run, photo))

        if run := self.run:
            self.app.push_screen(
                PathPicker("Choose a photo", self._photo_folder, folders=False), caption
            )

    def attempt(self, change: Callable[[], str]) -> None:
        """Calls `change`, shows the message that it returns or its error, and polls the runs."""
        try:
            self.notify(printable(change()), markup=False, timeout=3)
        except OSError as error:
            self.notify(
                printable(f"{error.filename}: {error.strerror}"), severity="error", markup=False
            )
        self.call_later(self.app.run_action, "poll")
