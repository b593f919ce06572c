"""The actions on runs that the list of runs and a run's own screen share."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual.binding import Binding, BindingType
from textual.notifications import SeverityLevel
from textual.reactive import var
from textual.screen import Screen

from tfscst.runs.folder import RunFolder
from tfscst.support.errors import InputError, short_list
from tfscst.support.terminal import printable
from tfscst_tui.model.deleting import delete_run
from tfscst_tui.model.processes import Launch, read_launch, resumption, start_trainer, stop_trainer
from tfscst_tui.model.run import Run
from tfscst_tui.model.run_queue import enqueue

if TYPE_CHECKING:
    from tfscst_tui.model.form import NewRun

_ONE_CHANGE_AT_A_TIME = threading.Lock()  # or a key that is pressed twice starts two trainers
# Each action has a test of whether a run allows it.
_ACTIONS_ON_TARGETS: dict[str, Callable[[Run], bool]] = {
    "stop": lambda run: run.is_live,
    "resume": lambda run: not run.is_live and run.state != "done",
    "delete": lambda run: not run.is_live,
}
_ACTIONS_ON_ONE_RUN: dict[str, Callable[[Run], object]] = {
    "clone": lambda run: run.metadata,
    "retrain": lambda run: run.metadata and not run.metadata.demo,
    **dict.fromkeys(("fine_tune", "try_photos", "job"), lambda run: run.kept),
}


class WatchingScreen(Screen[None]):
    """A screen that follows the app's `runs`, and has keys that act on some of them.

    The dialogs are imported when they are first opened, so that they do not delay the first paint.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "stop", "Stop", tooltip="Stop the run with a checkpoint, or unqueue it"),
        Binding("r", "resume", "Resume", tooltip="Resume the run from its last checkpoint"),
        *(
            Binding(key, action, name, show=False, tooltip=tooltip)
            for key, action, name, tooltip in (
                ("c", "try_photos", "Try photos", "Caption a photo or a folder of your choice"),
                ("e", "job('evaluate')", "Evaluate", "Score the run on a split or other data"),
                ("h", "job('report')", "Report", "Write an HTML page with every photo's caption"),
                ("v", "job('review')", "Review", "Accept or correct captions in a browser"),
                ("R", "retrain", "Retrain", "Train again, on the run's data and on a review"),
                ("p", "job('pack')", "Pack", "Write a small folder to hand over"),
                ("x", "job('export')", "Export", "Export the run for TF Serving"),
                ("N", "clone", "Clone", "Start a new run from this one's settings"),
                ("f", "fine_tune", "Fine-tune", "Start a new run from this one's weights"),
                ("D,delete", "delete", "Delete", "Delete the run's folder, after a confirmation"),
            )
        ),
    ]

    available: var[set[str]] = var(set, bindings=True)

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    @property
    def run(self) -> Run | None:
        """The run that the keys for one run act on."""
        raise NotImplementedError

    @property
    def targets(self) -> Sequence[Run]:
        """The runs that stopping, resuming and deleting act on."""
        raise NotImplementedError

    def show(self, runs: list[Run]) -> None:
        """Updates the screen with the latest state of every run in the folder."""
        raise NotImplementedError

    def on_mount(self) -> None:
        self.watch(self.app, "runs", self.show)

    def update_keys(self) -> None:
        """Has the footer redrawn if the actions that are available have changed."""
        self.available = {
            name
            for name in (*_ACTIONS_ON_TARGETS, *_ACTIONS_ON_ONE_RUN)
            if self.check_action(name, ())
        }

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in _ACTIONS_ON_TARGETS:
            return bool(self._targets_of(action))
        if action in _ACTIONS_ON_ONE_RUN:
            return bool(self.run and _ACTIONS_ON_ONE_RUN[action](self.run))
        return True

    def action_stop(self) -> None:
        def stop() -> str:
            elsewhere = [run for run in runs if not stop_trainer(run.folder)]
            return (
                f"Asked {_names(elsewhere)} to stop." if elsewhere else f"Stopping {_names(runs)}."
            )

        runs = self._targets_of("stop")
        question = f"Stop {_names(runs)}? A run writes a checkpoint first, and can be resumed."
        self._confirm(question, "Stop", stop)

    def action_resume(self) -> None:
        runs = self._targets_of("resume")
        earlier = [read_launch(run.folder) for run in runs]
        was_queued = any(launch and launch.queue_log for launch in earlier)
        launches = {run.path: resumption(run.folder) for run in runs}
        self.attempt(lambda: self._start(launches, was_queued))

    def action_delete(self) -> None:
        def delete() -> str:
            for run in runs:
                delete_run(run)
            return f"Deleted {_names(runs)}."

        runs = self._targets_of("delete")
        names = ", ".join(
            f"{run.name} (only the link to it)" if run.path.is_symlink() else run.name
            for run in runs
        )
        question = f"Delete {names}? Weights, checkpoints and all else in a run's folder are lost."
        self._confirm(question, "Delete", delete)

    def action_job(self, name: str) -> None:
        from tfscst_tui.model.jobs import JOBS
        from tfscst_tui.screens.jobs import JobDialog

        if self.run:
            self.app.push_screen(JobDialog(JOBS[name](self.run)))

    def action_clone(self) -> None:
        self.open_form(self.run)

    def action_fine_tune(self) -> None:
        self.open_form(self.run, fine_tunes=True)

    def action_retrain(self) -> None:
        from tfscst_tui.model.jobs import review_file

        if self.run:
            self.open_form(self.run, review=review_file(self.run))

    def open_form(
        self, origin: Run | None = None, fine_tunes: bool = False, review: str = ""
    ) -> None:
        """Opens the form for new runs, which may start from the run `origin` and add a review."""
        from tfscst_tui.model.configs import Template
        from tfscst_tui.screens.launch import LaunchForm

        try:
            template = Template.of(origin, fine_tunes)._replace(review=review) if origin else None
        except InputError as error:
            self.tell(error, is_error=True)
        else:
            self.app.push_screen(LaunchForm(self.folder, template), self.launch)

    def launch(self, new_runs: "list[NewRun] | None") -> None:
        if new_runs:
            launches = {each.path: Launch(arguments=each.arguments) for each in new_runs}
            self.attempt(lambda: self._start(launches))

    def tell(self, message: object, is_error: bool = False) -> None:
        severity: SeverityLevel = "error" if is_error else "information"
        self.app.notify(
            printable(message), markup=False, severity=severity, timeout=8 if is_error else 3
        )

    def attempt(self, change: Callable[[], str]) -> None:
        """Calls `change` in a thread, shows its message or its error, and polls the runs."""

        def change_under_lock() -> str:
            with _ONE_CHANGE_AT_A_TIME:
                return change()

        async def call() -> None:
            try:
                self.tell(await asyncio.to_thread(change_under_lock))
            except InputError as error:
                self.tell(error, is_error=True)
            except OSError as error:
                self.tell(f"{error.filename}: {error.strerror}", is_error=True)
            await app.run_action("poll")

        app = self.app
        app.run_worker(call())  # the worker is the app's, as the change may close this screen

    def _targets_of(self, action: str) -> list[Run]:
        return list(filter(_ACTIONS_ON_TARGETS[action], self.targets))

    def _confirm(self, question: str, verb: str, change: Callable[[], str]) -> None:
        from tfscst_tui.screens.dialogs import Confirm

        self.app.push_screen(
            Confirm(question, verb), lambda yes: self.attempt(change) if yes else None
        )

    def _start(self, launches: dict[Path, Launch], in_turn: bool = False) -> str:
        """Starts one run at once, and queues several. Returns a message that says so."""
        names = short_list([path.name for path in launches])
        if in_turn or len(launches) > 1:
            enqueue(launches, self.folder)
            return f"Queued {names}. The queue goes on if you quit."
        for path, launch in launches.items():
            start_trainer(RunFolder(path), launch)
        return f"Starting {names}. It goes on if you quit."


def _names(runs: Sequence[Run]) -> str:
    return short_list([run.name for run in runs])
