"""A validation photo, its references, and what each stage wrote for it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.color import Color
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widgets import Button, Static

from tfscst.text.characters import join_characters
from tfscst_tui.model.previews import Caption, Moment, Preview, beside, moments, read_previews
from tfscst_tui.model.runs import Run
from tfscst_tui.widgets import text
from tfscst_tui.widgets.photo import Photo

_DEEPEST_SHADE = 0.65


class _Arrow(Button, can_focus=False):
    def __init__(self, label: str, photos: int, epochs: int) -> None:
        super().__init__(label, compact=True)
        self.steps = photos, epochs


class Captions(Vertical, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "step(1, 0)", "Photo", key_display="←→"),
        Binding("left", "step(-1, 0)", show=False),
        Binding("down", "step(0, 1)", "Epoch", key_display="↑↓"),
        Binding("up", "step(0, -1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
    ]

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run, self._image, self._drawn = run, 0, object()
        self._chosen: Moment | None = None  # none follows the latest epoch

    def compose(self) -> ComposeResult:
        with Horizontal(classes="steps"):
            for name, (photos, epochs) in (("photo", (1, 0)), ("epoch", (0, 1))):
                yield _Arrow("◀", -photos, -epochs)
                yield Static(id=f"which-{name}")
                yield _Arrow("▶", photos, epochs).add_class(f"next-{name}")
        with Horizontal():
            yield Photo()
            with VerticalScroll(can_focus=False):
                yield Static(id="captions")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if isinstance(event.button, _Arrow):
            self.action_step(*event.button.steps)

    def action_step(self, photos: int, epochs: int) -> None:
        self._image += photos
        if epochs and (known := moments(self._run)):
            place = epochs + (
                known.index(self._chosen) if self._chosen in known else len(known) - 1
            )
            self._chosen = known[max(0, place)] if place < len(known) - 1 else None
        self.show(self._run)

    def action_page(self, pages: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=pages * (self.size.height - 4))

    def show(self, run: Run) -> None:
        self._run = run
        if (key := (run.stages, self._image, self._chosen, self.app.theme)) == self._drawn:
            return
        self._drawn, known = key, moments(run)
        chosen = self._chosen if self._chosen in known else next(reversed(known), None)
        images = read_previews(run, chosen) if chosen else []
        self.set_class(not images, "empty")
        if not (chosen and images):
            self.query_one("#captions", Static).update("Captions appear after the first epoch.")
            return
        place = self._image % len(images)
        preview = images[place]
        by_moment = {
            moment: it
            for moment in beside(run, chosen, known)
            for it in read_previews(run, moment)
            if it.photo == preview.photo
        }
        which = f"{place + 1}/{len(images)} {Path(preview.photo).name}"
        self.query_one("#which-photo", Static).update(text.plain(which))
        self.query_one("#which-epoch", Static).update(
            text.plain(f"{chosen.stage} epoch {chosen.epoch}")
        )
        self.query_one(Photo).show(preview.photo)
        self.query_one("#captions", Static).update(Group(*self._parts(preview, chosen, by_moment)))

    def _parts(
        self, preview: Preview, chosen: Moment, by_moment: dict[Moment, Preview]
    ) -> Iterator[RenderableType]:
        captions = [caption for it in by_moment.values() for caption in (it.greedy, it.sample)]
        largest = max((loss or 0 for it in captions for loss in it.state_losses), default=0)
        best = {(it.name, it.best_epoch) for it in self._run.stages}
        for moment, it in by_moment.items():
            style = f"bold {text.colour(self.app, 'text-primary')}" if moment == chosen else "bold"
            heading = f"{moment.stage}, epoch {moment.epoch}" + " (its best)" * (moment in best)
            yield text.plain(heading, style)
            yield self._table([("greedy", it.greedy), ("sample", it.sample)], largest)
            yield ""
        if largest:
            scale = (self._shaded(" ", step / 7, 1) for step in range(8))
            yield Text.assemble(("State loss 0 ", "dim"), *scale, (f" {largest:.3g}\n", "dim"))
        yield Text("References" + " (generated)" * self._run.is_demo, "bold")
        yield from (text.plain(" ".join(it.split())) for it in preview.references)

    def _table(self, rows: Sequence[tuple[str, Caption]], largest: float) -> Table:
        table = Table.grid(padding=(0, 1))
        table.add_column(style="dim", no_wrap=True, min_width=6)
        table.add_column(justify="right", no_wrap=True, min_width=4)
        table.add_column(overflow="fold")
        for label, (words, reward, losses) in rows:
            caption, rest = Text(), join_characters(" ".join(words))
            for word, loss in zip(words, [*losses, *[None] * len(words)], strict=False):
                gap, _, rest = rest.partition(word)
                caption += Text(gap) + self._shaded(word, loss, largest)
            shown = "-" if reward is None else f"{reward:.2f}"
            table.add_row(label, shown, caption or Text("(empty)", "dim"))
        return table

    def _shaded(self, word: str, loss: float | None, largest: float) -> Text:
        if not (loss and largest):
            return text.plain(word)
        ground, shade = (Color.parse(text.colour(self.app, it)) for it in ("background", "error"))
        return text.plain(word, f"on {ground.blend(shade, _DEEPEST_SHADE * loss / largest).hex6}")
