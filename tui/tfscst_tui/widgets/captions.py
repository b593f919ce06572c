"""Every validation photo, with its references and what each stage wrote for it."""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from textual import work
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.reactive import var

from tfscst.runs.contents import RewardedCaption
from tfscst.support.errors import InputError
from tfscst.text.characters import join_characters
from tfscst_tui.model.captioner import Captioner, Model
from tfscst_tui.model.gallery import (
    Entry,
    Gallery,
    Written,
    read_gallery,
    validated_epochs,
    validation_options,
)
from tfscst_tui.model.run import Run, StageEpoch
from tfscst_tui.widgets import text
from tfscst_tui.widgets.browser import Browser, styled_words
from tfscst_tui.widgets.table import Column, Order, Table

_DEEPEST_SHADE = 65  # percent
_WIDEST_NAME = 20


class Captions(Browser[Entry]):
    """Lists the photos at one epoch, the worst first, beside the other stages' kept epochs."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right_square_bracket", "step(1)", "Epoch", key_display="[ ]"),
        Binding("left_square_bracket", "step(-1)", show=False),
        Binding("z", "stage", "Stage", tooltip="Go to the kept epoch of the stage before"),
    ]

    chosen: var[StageEpoch | None] = var(None, init=False)
    """None follows the kept epoch."""
    gallery: var[Gallery | None] = var(None, init=False)

    def __init__(self, run: Run, captioner: Captioner) -> None:
        super().__init__(run, captioner, Table(self.photo_of, _searched))

    def on_mount(self) -> None:
        self.watch(self.table, "selected", self._attend_again, init=False)

    def watch_run(self, before: Run, run: Run) -> None:
        if before.results != run.results or not self.gallery:
            self.watch_chosen()

    @work(exclusive=True, group="gallery")
    async def watch_chosen(self) -> None:
        epoch = self.chosen or self.run.kept
        gallery = await asyncio.to_thread(read_gallery, self.run, epoch) if epoch else Gallery()
        if self.is_running:
            self.gallery = gallery

    def watch_gallery(self, before: Gallery | None, gallery: Gallery) -> None:
        self.table.columns = _columns(gallery)
        if not (before and before.entries and before.has_every_photo == gallery.has_every_photo):
            self.table.order = Order(self.table.columns[1].title)  # the score
        self.table.rows = gallery.entries
        self.redraw()

    def watch_word(self, before: int | None, word: int | None) -> None:
        if (before is None) != (word is None):
            self._attend()

    def _attend_again(self) -> None:
        self._attend()

    def action_step(self, step: int) -> None:
        epochs = validated_epochs(self.run)
        current = self.chosen or self.run.kept
        if current in epochs:
            index = epochs.index(current) + step
            if 0 <= index < len(epochs):
                self.chosen = epochs[index]

    def action_stage(self) -> None:
        current = self.chosen or self.run.kept
        if current:
            kept = self.run.kept_epochs
            stages = [epoch.stage for epoch in kept]
            self.chosen = kept[stages.index(current.stage) - 1] if current.stage in stages else None

    @work(exclusive=True, group="attention")
    async def _attend(self) -> None:
        """Asks the chosen stage's kept weights, the only ones that a run has, where they look."""
        self.answer = None
        self.notice = Content()
        entry = self.table.selected
        if self.word is None or not (entry and self.gallery and self.gallery.chosen):
            return
        stage = self.gallery.chosen.stage
        model = Model.of(self.run, stage, validation_options(self.run, stage))
        waiting = "Looking…" if self.captioner.has_loaded(model) else "Loading the model…"
        self.notice = text.plain(waiting, text.ACCENT)
        try:
            answer = await self.captioner.caption(model, Path(entry.photo))
            if answer.error:
                raise InputError(f"The photo cannot be read: {answer.error}")
        except InputError as error:
            self.notice = text.plain(error, text.ERROR)
        else:
            self.answer = answer
            self.notice = Content()

    def photo_of(self, row: Entry) -> str:
        return row.photo

    def status(self) -> Content:
        gallery = self.gallery
        if not (gallery and gallery.chosen and gallery.entries):
            return Content("Captions appear after the first epoch." if gallery else "Reading…")
        count = text.counted(
            len(gallery.entries), "photo" if gallery.has_every_photo else "preview"
        )
        parts = [f"{len(self.table.shown):,} of {count}" if self.table.words else count]
        other = gallery.compared_with
        if other:
            parts.append(f"change from {self.run.stage_label(other.stage)} {other.epoch}")
        facts = text.line(" · ".join(parts), text.MUTED)
        return text.spaced(text.line(self.run.epoch_label(gallery.chosen), "bold"), facts)

    def details(self, row: Entry) -> list[Content]:
        assert self.gallery and self.gallery.chosen
        chosen = self.gallery.chosen
        previews = [each.preview for each in row.by_epoch.values() if each.preview]
        captions = [caption for each in previews for caption in (each["greedy"], each["sample"])]
        largest = max((max(each.get("state_losses") or [0]) for each in captions), default=0)
        parts: list[Content] = []
        if self.answer and self.answer.caption != row.written.caption:
            heading = f"{self.run.stage_label(chosen.stage)}, with the kept weights"
            parts += [text.line(heading, f"bold {text.ACCENT}"), self.pointed_caption(self.answer)]
        for epoch in sorted(row.by_epoch, key=lambda epoch: epoch != chosen):
            parts += self._epoch_lines(epoch, row.by_epoch[epoch], epoch == chosen, largest)
        if largest:
            scale = ((" ", shade) for shade in _shades(range(8), 7))
            parts.append(Content.assemble("State loss 0 ", *scale, f" {largest:.3g}"))
        parts.append(
            text.plain("References (generated)" if self.run.is_demo else "References", "bold")
        )
        return parts + [text.plain(" ".join(reference.split())) for reference in row.references]

    def _epoch_lines(
        self, epoch: StageEpoch, written: Written, is_chosen: bool, largest_loss: float
    ) -> Iterator[Content]:
        facts = f"reward {text.score(written.score)}"
        if written.confidence is not None:
            facts = f"CIDEr {text.score(written.score)}, conf. {text.percent(written.confidence)}"
        title = text.line(
            self.run.epoch_label(epoch), f"bold {text.ACCENT}" if is_chosen else "bold"
        )
        yield text.spaced(title, text.plain(facts, text.MUTED))
        preview = written.preview
        if is_chosen and self.answer and self.answer.caption == written.caption:
            yield self.pointed_caption(self.answer)
        elif preview and preview["greedy"]["caption"] == written.caption:
            yield _shaded(preview["greedy"], largest_loss)
        else:
            yield styled_words(written.caption, ())
        if preview:
            label = text.plain(
                f"A sample, of reward {text.score(preview['sample']['reward'])}: ", text.MUTED
            )
            yield label + _shaded(preview["sample"], largest_loss)
        yield Content()


def _shades(losses: Sequence[float], largest: float) -> list[str]:
    """Returns backgrounds whose depth of colour shows HSG's state losses."""
    return [f"on $error {round(_DEEPEST_SHADE * loss / (largest or 1))}%" for loss in losses]


def _shaded(caption: RewardedCaption, largest_loss: float) -> Content:
    return styled_words(caption["caption"], _shades(caption.get("state_losses", []), largest_loss))


def _searched(entry: Entry) -> str:
    captions = (join_characters(written.caption) for written in entry.by_epoch.values())
    return " ".join([entry.name, *captions, *entry.references])


def _columns(gallery: Gallery) -> list[Column[Entry]]:
    """Returns the columns, which sort the worst, most changed and least confident first."""
    longest = max((len(entry.name) for entry in gallery.entries), default=0)
    columns: list[Column[Entry]] = [
        Column(
            "Photo",
            lambda row, width: text.shortened(row.name, width),
            lambda row: row.photo,
            min(max(6, longest), _WIDEST_NAME),
        ),
        Column(
            "CIDEr" if gallery.has_every_photo else "Reward",
            lambda row, _: text.score(row.written.score),
            lambda row: row.written.score,
            7,
            right=True,
        ),
        Column(
            "Change",
            lambda row, _: text.score(row.change, "+"),
            lambda row: row.change and -abs(row.change),
            7,
            right=True,
        ),
        Column(
            "Conf.",
            lambda row, _: text.percent(row.written.confidence),
            lambda row: row.written.confidence,
            6,
            right=True,
        ),
        Column(
            "Caption",
            lambda row, _: join_characters(row.written.caption),
            lambda row: row.written.caption,
            share=1,
        ),
    ]
    absent = {"Change": not gallery.compared_with, "Conf.": not gallery.has_every_photo}
    return [column for column in columns if not absent.get(column.title)]
