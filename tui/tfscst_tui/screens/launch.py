"""The form for new runs. It shows what `fit` would refuse, before anything starts."""

import asyncio
import shlex
from contextlib import suppress
from pathlib import Path

from textual import on, work
from textual.app import ComposeResult
from textual.content import Content
from textual.css.query import NoMatches
from textual.widgets import Input, Select, Static

from tfscst.config.loading import AUTO
from tfscst.config.settings import Config
from tfscst.support.errors import InputError
from tfscst.support.terminal import printable
from tfscst_tui.model.configs import DEMO_CONFIG, Template, shipped_purposes
from tfscst_tui.model.datasets import DatasetReports
from tfscst_tui.model.fields import NO, YES, Field
from tfscst_tui.model.form import Form, NewRun
from tfscst_tui.screens.dialogs import PathPicker
from tfscst_tui.screens.forms import Choice, FormDialog, labelled
from tfscst_tui.widgets import text
from tfscst_tui.widgets.stage_fields import StageFields

_TYPING_SECONDS = 0.3
_OWN_FILE = "Your own YAML file…"
_NAME_WIDTH = 16


class LaunchForm(FormDialog[list[NewRun]]):
    """The dialog for new runs, which it returns once they have passed the checks.

    Args:
        runs: the folder in which they will be made.
        template: a run to clone or to fine-tune, in place of a choice of config.
    """

    def __init__(self, runs: Path, template: Template | None = None) -> None:
        self._runs = runs
        self._template = template
        self._purposes = shipped_purposes()
        self._reports = DatasetReports()
        self._stages = StageFields()
        self._proposed: str | None = DEMO_CONFIG  # None once the user has chosen a config
        title = "New run"
        if template and template.review:
            title = f"Retrain {template.run.name} with a review"
        elif template:
            title = f"{'Fine-tune' if template.fine_tunes else 'Clone'} {template.run.name}"
        super().__init__(title, "Start", self._fields(template))

    def _fields(self, template: Template | None) -> list[Field]:
        hint = (
            f"Empty: {template.config.data.path}"
            if template
            else "Annotation file or folder. Empty: the demo"
        )
        fields = [
            Field("data", "Dataset", hint, is_path=True),
            Field("images", "Photos", "Their folder, if it is not found", is_path=True),
        ]
        if template and template.review:
            fields[0] = Field("data", "Review", "Its .csv file", template.review, is_path=True)
        elif not template:
            fields.append(Field("config", "Config", value=DEMO_CONFIG, choices=self._configs()))
        elif template.fine_tunes and not template.config.is_demo:
            choices = [("Train on it too, so that it is not forgotten", YES), ("Leave it out", NO)]
            fields.append(Field("old_data", "Old dataset", value=YES, choices=choices))
        return [
            *fields,
            Field("name", "Name"),
            Field("seed", "Seed"),
            Field("others", "Other", "Any setting. A list queues runs: decoder.units=128,256"),
        ]

    def _configs(self, *user_files: str) -> list[tuple[str, str]]:
        shipped = [
            (f"{name:{_NAME_WIDTH}} {purpose}", name) for name, purpose in self._purposes.items()
        ]
        return [*((path, path) for path in user_files), *shipped, (_OWN_FILE, _OWN_FILE)]

    def compose_fields(self) -> ComposeResult:
        for name, row in self.rows.items():
            if name == "others":
                yield self._stages
            yield row
            if name in ("images", "config"):
                yield Static(id=f"about-{name}", classes="about")

    def compose_outcome(self) -> ComposeResult:
        yield Static(id="verdict")

    def on_mount(self) -> None:
        self._check()

    def command(self) -> str | None:
        with suppress(InputError, OSError, ValueError):
            return "\n".join(map(_command, self._form().new_runs()))
        return None

    def action_submit(self) -> None:
        self._check(then_start=True)

    @on(Select.Changed, "#config")
    def _choose_config(self, event: Select.Changed) -> None:
        def add(path: Path | None) -> None:
            choice = self.query_one("#config", Choice)
            choice.set_options(labelled(self._configs(*([str(path)] if path else []))))
            choice.value = str(path) if path else DEMO_CONFIG

        if event.value != self._proposed:
            self._proposed = None
        if event.value == _OWN_FILE:
            self.app.push_screen(PathPicker("Config", Path(), folders=False), add)

    @on(Input.Changed)
    @on(Select.Changed)
    def _check_soon(self) -> None:
        self._check()

    @work(exclusive=True)
    async def _check(self, then_start: bool = False) -> None:
        """Checks the form once typing pauses, or at once if the runs are then to start."""
        await asyncio.sleep(0 if then_start else _TYPING_SECONDS)
        with suppress(NoMatches):  # the form may close at an await, before this is cancelled
            verdict = self.query_one("#verdict", Static)
            try:
                new_runs = await self._checked_runs()
            except (InputError, OSError, ValueError) as error:  # the last two: an impossible path
                verdict.update(text.plain(str(error).removeprefix("--set: "), text.ERROR))
                return
            verdict.update(_verdict(new_runs or []))
            if new_runs and then_start:
                self.dismiss(new_runs)

    async def _checked_runs(self) -> list[NewRun] | None:
        """Fills in what follows from the fields. Returns None if that changed the config."""
        if self._propose(AUTO if self.values["data"] else DEMO_CONFIG):
            return None
        defaults = self._form().defaults()
        await self._stages.show(defaults)
        form = self._form()
        self.query_one("#seed", Input).placeholder = str(defaults.seed)
        self.query_one("#name", Input).placeholder = printable(form.free_name())
        await self._describe_dataset(defaults)
        for about in self.query("#about-config").results(Static):
            about.update(text.plain(self._purposes.get(form.config, "")))
        return await asyncio.to_thread(form.new_runs)

    async def _describe_dataset(self, config: Config) -> None:
        about = self.query_one("#about-images", Static)
        about.update("Reading…")
        try:
            report = await self._reports.of(config)
        except InputError:
            about.update()
            raise
        demo = "The demo: generated scenes and captions, and a small model."
        about.update(text.plain(report.summary() if report else demo))

    def _propose(self, config: str) -> bool:
        """Chooses a config, unless the user has. Returns whether that changed the choice."""
        if self._template or self._proposed in (None, config):
            return False
        self._proposed = config
        self.query_one("#config", Choice).value = config
        return True

    def _form(self) -> Form:
        values = self.values
        template = self._template
        return Form(
            runs=self._runs,
            config=str(Path(template.run.argument, "config.yaml"))
            if template
            else values["config"],
            data=values["data"],
            images=values["images"],
            name=values["name"],
            usual={"seed": values["seed"], **self._stages.values},
            others=values["others"],
            template=template,
            keeps_old_data=values.get("old_data") == YES or bool(template and template.review),
        )


def _command(new_run: NewRun) -> str:
    return shlex.join(["tfscst", "fit", *new_run.arguments])


def _verdict(new_runs: list[NewRun]) -> Content:
    if len(new_runs) < 2:
        return text.lines(text.plain(f"$ {_command(each)}") for each in new_runs)
    heading = text.plain(f"Queues {len(new_runs)} runs, one after another: ", f"bold {text.ACCENT}")
    return heading + text.line(", ".join(each.path.name for each in new_runs))
