"""Photos of the user's choice, which one warm process captions as they are added."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from textual import work
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.reactive import var

from tfscst.data.photo_listing import list_photos
from tfscst.support.errors import InputError
from tfscst_tui.model.captioner import Answer, Candidate, Captioner, Model
from tfscst_tui.model.fields import Values, as_options
from tfscst_tui.model.run import Run
from tfscst_tui.widgets import text
from tfscst_tui.widgets.browser import Browser
from tfscst_tui.widgets.table import Column, Table


class Tried(NamedTuple):
    """A photo, and its caption once there is one."""

    photo: Path
    answer: Answer | None = None


class Trial(Browser[Tried]):
    """Lists the tried photos, the latest first. Other options caption them all again."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "screen.try_photos", "Add photos"),
        Binding("d", "screen.decoding", "Decoding", tooltip="Choose the stage, beam or sampling"),
    ]

    options: var[Values] = var(dict, init=False)
    """The stage and the decoding options."""
    answers: var[Mapping[Path, Answer | None]] = var(dict, init=False)

    def __init__(self, run: Run, captioner: Captioner) -> None:
        super().__init__(run, captioner, Table(self.photo_of, _searched))

    def on_mount(self) -> None:
        self.table.columns = _COLUMNS
        self.watch(self.table, "selected", self._show_answer, init=False)

    @work(group="warming")
    async def warm_up(self) -> None:
        """Loads the model while the user is still choosing."""
        await self.captioner.warm_up(self._model())

    @work(group="listing")
    async def add(self, path: Path) -> None:
        """Captions a photo, or every photo in a folder."""
        config = self.run.config.read()
        try:
            photos = await asyncio.to_thread(
                list_photos, [path], bool(config and config.data.features)
            )
        except (InputError, OSError) as error:
            self.notice = text.plain(error, text.ERROR)
            return
        earlier = {photo: answer for photo, answer in self.answers.items() if photo not in photos}
        self.answers = dict.fromkeys(photos) | earlier
        self.table.select(str(next(iter(photos), "")))
        self._caption_the_rest()

    def watch_options(self) -> None:
        self.answers = dict.fromkeys(self.answers)
        self._caption_the_rest()
        self.redraw()

    def watch_run(self) -> None:
        self.redraw()

    def watch_answers(self) -> None:
        self.table.rows = [Tried(*pair) for pair in self.answers.items()]

    @work(exclusive=True, group="captioning")
    async def _caption_the_rest(self) -> None:
        model = self._model()
        must_load = self.answers and not self.captioner.has_loaded(model)
        self.notice = text.plain("Loading the model…" if must_load else "", text.ACCENT)
        try:
            while waiting := [photo for photo, answer in self.answers.items() if not answer]:
                chosen = self.table.selected  # the selected photo is captioned first
                photo = chosen.photo if chosen and not chosen.answer else waiting[0]
                answer = await self.captioner.caption(model, photo)
                self.answers = {**self.answers, photo: answer}
                self.notice = Content()
        except InputError as error:
            self.notice = text.plain(error, text.ERROR)

    def _model(self) -> Model:
        assert self.run.kept
        return Model.of(self.run, self.options.get("stage", self.run.kept.stage), self.options)

    def _show_answer(self, row: Tried | None) -> None:
        self.answer = row.answer if row else None

    def photo_of(self, row: Tried) -> str:
        return str(row.photo)

    def status(self) -> Content:
        kept = self.run.kept
        if not kept:
            return Content("Photos can be tried after the first epoch.")
        options = dict(self.options)
        stage = self.run.stage_label(options.pop("stage", kept.stage))
        done = sum(map(bool, self.answers.values()))
        count = text.counted(len(self.answers), "photo")
        if done < len(self.answers):
            count = f"{done:,} of {count}"
        return text.spaced(
            text.line(" ".join([stage, *as_options(options)]), "bold"),
            text.plain(
                count if self.answers else "Press c to add a photo or a folder.", text.MUTED
            ),
        )

    def details(self, row: Tried) -> list[Content]:
        parts = [text.line(_name(row), "bold")]
        answer = row.answer
        if not answer:
            return parts
        if answer.error:
            return [*parts, text.plain(f"It cannot be read: {answer.error}", text.ERROR)]
        parts += [self.pointed_caption(answer), text.plain(_facts(answer), text.MUTED)]
        if answer.unfamiliar:
            warning = "The photo is unlike the training photos, so distrust its caption."
            parts.append(text.plain(warning, text.WARNING))
        for other in answer.top[1:]:
            parts += [Content(), text.plain(other.text), text.plain(_facts(other), text.MUTED)]
        return parts


def _facts(candidate: Candidate) -> str:
    confidence = text.percent(candidate.confidence)
    likelihood = f"log probability {candidate.log_probability:.2f}"
    return f"{confidence} confident, {likelihood}" if confidence else likelihood


def _name(row: Tried) -> str:
    """Returns the photo's name with its folder's, since a camera's names repeat."""
    return f"{row.photo.parent.name}/{row.photo.name}".removeprefix("/")


def _caption(row: Tried) -> str:
    return (row.answer.error or row.answer.text) if row.answer else "…"


def _confidence(row: Tried) -> float | None:
    return row.answer.confidence if row.answer else None


def _searched(row: Tried) -> str:
    return f"{_name(row)} {_caption(row)}"


_COLUMNS: list[Column[Tried]] = [
    Column(
        "Photo",
        lambda row, width: text.shortened(_name(row), width),
        lambda row: row.photo,
        share=1,
    ),
    Column("Conf.", lambda row, _: text.percent(_confidence(row)), _confidence, 6, right=True),
    Column("Caption", lambda row, _: _caption(row), _caption, share=3),
]
