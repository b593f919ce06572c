"""One run in tabs, or several runs' overlaid charts and differences."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.reactive import var
from textual.widget import Widget
from textual.widgets import ContentSwitcher, Footer, Static

from tfscst_tui.model.captioner import Captioner
from tfscst_tui.model.fields import DECODING_FIELDS, Values, stage_field
from tfscst_tui.model.run import Run
from tfscst_tui.screens.base import WatchingScreen
from tfscst_tui.screens.dialogs import PathPicker
from tfscst_tui.screens.forms import Options
from tfscst_tui.widgets import text
from tfscst_tui.widgets.captions import Captions
from tfscst_tui.widgets.charts import Charts
from tfscst_tui.widgets.differences import Differences
from tfscst_tui.widgets.run_log import RunLog
from tfscst_tui.widgets.settings import Settings
from tfscst_tui.widgets.trial import Trial

_TABS_OF_ONE = ("Charts", "Captions", "Log", "Settings", "Try photos")
_TABS_OF_SEVERAL = ("Charts", "Differences")
_LOG = _TABS_OF_ONE.index("Log")
_TRIAL = _TABS_OF_ONE.index("Try photos")


class RunScreen(WatchingScreen):
    """Shows runs in tabs, each of which is made when it is first opened.

    Args:
        tries_photos: whether to begin by asking for photos to caption.
    """

    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "Back", tooltip="Go back to the list of runs"),
        *(Binding(str(tab + 1), f"tab({tab})", show=False) for tab in range(len(_TABS_OF_ONE))),
    ]

    runs: var[Sequence[Run]] = var((), init=False)
    _photo_folder: ClassVar[Path] = Path()

    def __init__(self, folder: Path, runs: Sequence[Run], tries_photos: bool = False) -> None:
        super().__init__(folder)
        self.set_reactive(RunScreen.runs, runs)
        self._titles = _TABS_OF_ONE if self.run else _TABS_OF_SEVERAL
        self._tries_photos = tries_photos
        self._captioner = Captioner(self.tell)
        self._tabs: dict[int, Widget] = {}
        self._gone: list[str] = []

    @property
    def run(self) -> Run | None:
        return self.runs[0] if len(self.runs) == 1 else None

    @property
    def targets(self) -> Sequence[Run]:
        return self.runs

    def compose(self) -> ComposeResult:
        yield Static(classes="heading")
        yield Static(id="activity")
        yield Static(id="tabs")
        yield ContentSwitcher()
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        if self._tries_photos:
            self.call_later(self.action_try_photos)
        else:
            self.call_later(self.action_tab, _LOG if self.run and self.run.cause else 0)

    async def on_unmount(self) -> None:
        await self._captioner.close()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "tab":
            return parameters[0] in range(len(self._titles))
        return super().check_action("try_photos" if action == "decoding" else action, parameters)

    def show(self, runs: list[Run]) -> None:
        by_path = {run.path: run for run in runs}
        self._gone = [run.name for run in self.runs if run.path not in by_path]
        self.runs = [by_path.get(run.path, run) for run in self.runs]
        self.call_after_refresh(self.on_screen_resume)

    def on_screen_resume(self) -> None:
        if self._gone and self.is_active:
            self.tell(f"{self._gone[0]} was deleted or moved.")
            self.dismiss()

    def watch_runs(self) -> None:
        for tab in self._tabs.values():
            if isinstance(tab, Charts | Differences):
                tab.runs = self.runs
            elif isinstance(tab, Captions | RunLog | Settings | Trial):
                tab.run = self.runs[0]
        heading, activity = self._heading()
        self.query_one(".heading", Static).update(heading, layout=False)
        self.query_one("#activity", Static).set_class(not activity, "empty").update(activity)
        self.update_keys()

    def _heading(self) -> tuple[Content, Content]:
        """Returns the screen's first line, and what is happening or amiss."""
        run = self.run
        if not run:
            are_alike = len({run.validation_set for run in self.runs if run.kept}) < 2
            warning = "Scores with different letters are on different photos, and do not compare."
            note = Content() if are_alike else text.plain(warning, text.WARNING)
            return Content(f"{len(self.runs)} runs"), note
        run.config.read()
        kept = f"kept CIDEr {text.score(run.cider)}" if run.cider is not None else ""
        progress = text.plain("" if run.state == "done" else text.percent(run.share_done))
        parts = text.line(run.name), text.state(run), text.line(run.position), progress
        return text.spaced(*parts, text.plain(kept, text.ACCENT)), text.activity(run)

    async def action_tab(self, index: int) -> None:
        switcher = self.query_one(ContentSwitcher)
        if index not in self._tabs:
            self._tabs[index] = self._new_tab(self._titles[index])
            await switcher.add_content(self._tabs[index], id=f"tab-{index}")
        switcher.current = f"tab-{index}"
        self.watch_runs()
        labels = (
            text.plain(
                f" {place + 1} {title} ", "bold on $primary 35%" if place == index else text.MUTED
            ).stylize(f"@click=screen.tab({place})")
            for place, title in enumerate(self._titles)
        )
        self.query_one("#tabs", Static).update(Content(" ").join(labels))
        tab = self._tabs[index]
        self.set_focus(tab if tab.can_focus else tab.query_one("Table"))

    def _new_tab(self, title: str) -> Widget:
        match title:
            case "Charts":
                return Charts(self.runs)
            case "Captions":
                return Captions(self.runs[0], self._captioner)
            case "Try photos":
                return Trial(self.runs[0], self._captioner)
        return {"Log": RunLog, "Settings": Settings, "Differences": Differences}[title]()

    async def action_try_photos(self) -> None:
        def add(path: Path | None) -> None:
            if path:
                RunScreen._photo_folder = path if path.is_dir() else path.parent
                trial.add(path)

        await self.action_tab(_TRIAL)
        trial = self.query_one(Trial)
        trial.warm_up()
        self.app.push_screen(PathPicker("A photo, or a folder of photos", self._photo_folder), add)

    def action_decoding(self) -> None:
        def apply(values: Values | None) -> None:
            trial.options = values or trial.options

        trial = self.query_one(Trial)
        fields = [
            field._replace(value=trial.options.get(field.name, field.value))
            for field in (stage_field(trial.run), *DECODING_FIELDS)
        ]
        self.app.push_screen(Options("Decoding", "Apply", fields), apply)
