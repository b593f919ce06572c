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
from tfscst_tui.model.previews import (
    Caption,
    Preview,
    StageEpoch,
    epochs_to_compare,
    previewed_epochs,
    read_previews,
)
from tfscst_tui.model.runs import Run
from tfscst_tui.widgets import text
from tfscst_tui.widgets.photo import Photo

_DEEPEST_SHADE = 0.65


class _Arrow(Button, can_focus=False):
    def __init__(self, label: str, photos: int, epochs: int) -> None:
        super().__init__(label, compact=True)
        self.steps = photos, epochs


class Captions(Vertical, can_focus=True):
    """Shows one preview photo's captions at a chosen epoch, beside the other stages' best."""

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
        self._run, self._photo_index, self._drawn_key = run, 0, object()
        self._chosen: StageEpoch | None = None  # None follows the latest epoch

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
        """Moves by a number of photos and a number of epochs, either of which may be negative."""
        self._photo_index += photos
        if epochs and (available := previewed_epochs(self._run)):
            latest = len(available) - 1
            current = available.index(self._chosen) if self._chosen in available else latest
            target = current + epochs
            self._chosen = available[max(0, target)] if target < latest else None
        self.show(self._run)

    def action_page(self, pages: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=pages * (self.size.height - 4))

    def show(self, run: Run) -> None:
        """Redraws the captions if the run's results, the selection or the theme has changed."""
        self._run = run
        key = (run.stages, self._photo_index, self._chosen, self.app.theme)
        if key == self._drawn_key:
            return
        self._drawn_key, available = key, previewed_epochs(run)
        chosen = self._chosen if self._chosen in available else next(reversed(available), None)
        images = read_previews(run, chosen) if chosen else []
        self.set_class(not images, "empty")
        if not (chosen and images):
            self.query_one("#captions", Static).update("Captions appear after the first epoch.")
            return
        index = self._photo_index % len(images)
        preview = images[index]
        by_epoch = {
            epoch: other
            for epoch in epochs_to_compare(run, chosen, available)
            for other in read_previews(run, epoch)
            if other.photo == preview.photo
        }
        photo_label = f"{index + 1}/{len(images)} {Path(preview.photo).name}"
        self.query_one("#which-photo", Static).update(text.plain(photo_label))
        self.query_one("#which-epoch", Static).update(
            text.plain(f"{chosen.stage} epoch {chosen.epoch}")
        )
        self.query_one(Photo).show(preview.photo)
        self.query_one("#captions", Static).update(Group(*self._parts(preview, chosen, by_epoch)))

    def _parts(
        self, preview: Preview, chosen: StageEpoch, by_epoch: dict[StageEpoch, Preview]
    ) -> Iterator[RenderableType]:
        """Yields each epoch's heading and captions, the key to the shading, and the references."""
        captions = [
            caption for shown in by_epoch.values() for caption in (shown.greedy, shown.sample)
        ]
        losses = (loss or 0 for caption in captions for loss in caption.state_losses)
        largest_loss = max(losses, default=0)
        best = {(stage.name, stage.best_epoch) for stage in self._run.stages}
        for epoch, shown in by_epoch.items():
            style = f"bold {text.colour(self.app, 'text-primary')}" if epoch == chosen else "bold"
            heading = f"{epoch.stage}, epoch {epoch.epoch}" + " (its best)" * (epoch in best)
            yield text.plain(heading, style)
            yield self._table([("greedy", shown.greedy), ("sample", shown.sample)], largest_loss)
            yield ""
        if largest_loss:
            scale = (self._shaded(" ", step / 7, 1) for step in range(8))
            yield Text.assemble(("State loss 0 ", "dim"), *scale, (f" {largest_loss:.3g}\n", "dim"))
        yield Text("References" + " (generated)" * self._run.is_demo, "bold")
        yield from (text.plain(" ".join(reference.split())) for reference in preview.references)

    def _table(self, rows: Sequence[tuple[str, Caption]], largest_loss: float) -> Table:
        table = Table.grid(padding=(0, 1))
        table.add_column(style="dim", no_wrap=True, min_width=6)
        table.add_column(justify="right", no_wrap=True, min_width=4)
        table.add_column(overflow="fold")
        for label, (words, reward, losses) in rows:
            caption, rest = Text(), join_characters(" ".join(words))
            for word, loss in zip(words, [*losses, *[None] * len(words)], strict=False):
                gap, _, rest = rest.partition(word)
                caption += Text(gap) + self._shaded(word, loss, largest_loss)
            reward_text = "-" if reward is None else f"{reward:.2f}"
            table.add_row(label, reward_text, caption or Text("(empty)", "dim"))
        return table

    def _shaded(self, word: str, loss: float | None, largest_loss: float) -> Text:
        """Returns a word on a background whose depth of colour shows its state loss."""
        if not (loss and largest_loss):
            return text.plain(word)
        background = Color.parse(text.colour(self.app, "background"))
        error = Color.parse(text.colour(self.app, "error"))
        shade = background.blend(error, _DEEPEST_SHADE * loss / largest_loss)
        return text.plain(word, f"on {shade.hex6}")
