"""The form that launches a run. It shows what `fit` would refuse, before anything starts."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.css.query import NoMatches
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Label, Select, Static

from tfscst.config.loading import shipped_names
from tfscst.config.settings import Config
from tfscst.support.errors import InputError
from tfscst.support.files import user_path
from tfscst.support.terminal import printable
from tfscst_tui.model.commands import Outcome, run_command
from tfscst_tui.model.form import USUAL, Form, data_arguments
from tfscst_tui.screens.dialogs import PathPicker
from tfscst_tui.widgets import text

_TYPING_SECONDS = 0.3
_OWN_FILE = "Your own YAML file…"
_FIELDS = {
    "data": ("Dataset", "Annotation file or folder. Empty: the demo"),
    "images": ("Photos", "Their folder, if it is not found"),
    "name": ("Name", ""),
    "seed": ("Seed", ""),
    "others": ("Other", "Any setting: decoder.units=256 'order=[xe]'"),
}


class Launch(ModalScreen[Form | None]):
    """The dialog for a new run. It is dismissed with a checked `Form`, or None if cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss(None)"),
        Binding("ctrl+s", "start"),
        Binding("ctrl+o", "browse"),
        Binding("ctrl+y", "copy"),
        Binding("down", "app.focus_next"),
        Binding("up", "app.focus_previous"),
    ]

    def __init__(self, runs: Path) -> None:
        super().__init__()
        self._runs, self._order = runs, list[str]()
        self._typed_values: dict[str, str] = {}
        self._dataset_outcomes: dict[tuple[str, ...], Outcome] = {}

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = "New run"
            with VerticalScroll(can_focus=False):
                with Horizontal(classes="field"):
                    yield Label("Config")
                    yield Select(_choices(), value="att2all", allow_blank=False, compact=True)
                for name, (label, hint) in _FIELDS.items():
                    if name == "others":
                        yield Vertical(id="stages")
                    with Horizontal(classes="field"):
                        yield Label(label)
                        yield Input(id=name, placeholder=hint, compact=True)
                        if name in ("data", "images"):
                            yield _browse_button(name)
                    if name == "images":
                        yield Static(id="dataset")
            yield Static(id="verdict")
            with Horizontal(classes="buttons"):
                yield Button("Copy command (^y)", action="screen.copy", compact=True)
                yield Button("Cancel (esc)", action="screen.dismiss(None)", compact=True)
                yield Button("Start (^s)", "primary", action="screen.start", compact=True)

    def action_start(self) -> None:
        self._check(then_start=True)

    def action_copy(self) -> None:
        with suppress(InputError):
            self.app.copy_to_clipboard(self._form().command())
            self.notify("The command is on the clipboard.", timeout=2)

    def action_browse(self, name: str | None = None) -> None:
        """Opens a path picker that fills the field `name`, which is `data` or `images`."""
        name = name or ("images" if self.focused and self.focused.id == "images" else "data")
        field = self.query_one(f"#{name}", Input)

        def fill(path: Path | None) -> None:
            field.value = str(path) if path else field.value

        self.app.push_screen(
            PathPicker(_FIELDS[name][0], user_path(field.value), folders=True), fill
        )

    @on(Select.Changed)
    def _choose_config(self, event: Select.Changed) -> None:
        def add(path: Path | None) -> None:
            select = self.query_one(Select)
            select.set_options(_choices(*([str(path)] if path else [])))
            select.value = str(path) if path else "att2all"

        if event.value == _OWN_FILE:
            self.app.push_screen(PathPicker("Config", Path(), folders=False), add)
        else:
            self._check()

    @on(Input.Changed)
    def _check_soon(self) -> None:
        self._check()

    @on(Input.Submitted)
    def _next_field(self) -> None:
        self.focus_next()

    @work(exclusive=True)
    async def _check(self, then_start: bool = False) -> None:
        """Checks the form once typing pauses, or at once if the run is to start when it passes."""
        await asyncio.sleep(0 if then_start else _TYPING_SECONDS)
        with suppress(NoMatches):  # the form may close at an await, before this is cancelled
            await self._show_verdict(then_start)

    async def _show_verdict(self, then_start: bool) -> None:
        """Shows the form's error or its command. With `then_start`, a valid form is submitted."""
        verdict = self.query_one("#verdict", Static)
        try:
            await self._show_defaults(self._form(with_usual=False).resolve())
            form = self._form()
            await self._check_dataset(form.resolve())
        except (InputError, OSError, ValueError) as error:  # an impossible path raises the last two
            verdict.add_class("error").update(text.plain(str(error).removeprefix("--set: ")))
            return
        verdict.remove_class("error").update(text.plain(f"$ {form.command()}"))
        self.query_one("#name", Input).placeholder = printable(form.run_dir.name)
        if then_start:
            self.dismiss(form)

    def _form(self, with_usual: bool = True) -> Form:
        typed = {
            field.name or "seed": field.value.strip()
            for field in self.query("#stages Input, #seed").results(Input)
        }
        data, images, name, others = (
            self.query_one(selector, Input).value.strip()
            for selector in ("#data", "#images", "#name", "#others")
        )
        config = str(self.query_one(Select).value)
        return Form(self._runs, config, data, images, name, typed if with_usual else {}, others)

    async def _show_defaults(self, config: Config) -> None:
        """Gives each stage a row of fields, which show the config's values while empty."""
        stages = self.query_one("#stages")
        if config.order != self._order:
            self._order = config.order
            self._typed_values |= {str(field.name): field.value for field in stages.query(Input)}
            rows = [Horizontal(Label(), *map(Label, USUAL.values()), classes="field")]
            for name in config.order:
                keys = (f"stages.{name}.{setting}" for setting in USUAL)
                fields = (
                    Input(self._typed_values.get(key), name=key, compact=True) for key in keys
                )
                rows.append(Horizontal(Label(name), *fields, classes="field"))
            await stages.remove_children()
            await stages.mount_all(rows)
        self.query_one("#seed", Input).placeholder = str(config.seed)
        for field in stages.query(Input):
            _, name, key = str(field.name).split(".")
            field.placeholder = f"{getattr(config.stages[name], key):g}"

    async def _check_dataset(self, config: Config) -> None:
        """Shows a summary of the dataset, or raises `InputError` if it cannot be trained on."""
        summary = self.query_one("#dataset", Static)
        if not (arguments := data_arguments(config)):
            summary.update("The demo: generated scenes and captions, and a small model.")
            return
        summary.update("Reading…")
        outcome = self._dataset_outcomes.get(tuple(arguments)) or await run_command(arguments)
        output, error = outcome
        if error:
            summary.update()
            raise InputError(error)
        self._dataset_outcomes[tuple(arguments)], report = outcome, json.loads(output)
        splits = ", ".join(f"{name} {count:,}" for name, count in report["splits"].items())
        skipped = f" Skipped {len(report['skipped']):,}." * bool(report["skipped"])
        counts = (
            f"{report['images']:,} images ({splits}), {report['captions']:,} captions.{skipped}"
        )
        summary.update(text.plain(" ".join([f"{report['layout']}: {counts}", *report["notes"]])))
        if not {"train", "val"} <= report["splits"].keys():
            raise InputError("Training needs a train split with at least two captioned photos.")


def _browse_button(field: str) -> Button:
    button = Button("Browse (^o)", action=f"screen.browse('{field}')", compact=True)
    button.can_focus = False
    return button


def _choices(*user_files: str) -> list[tuple[Text, str]]:
    return [(text.plain(name), name) for name in (*user_files, *shipped_names(), _OWN_FILE)]
