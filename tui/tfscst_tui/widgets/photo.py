"""A photo: in terminal graphics where there are any, else in coloured blocks."""

import asyncio
from collections.abc import Sequence

from PIL import Image
from textual import work
from textual.app import ComposeResult
from textual.containers import Container
from textual.reactive import var
from textual.widgets import Static
from textual_image import renderable, widget  # queries the terminal: import before app.run

from tfscst_tui.model.photos import open_photo, shaded

# Without a terminal to ask, the library would fall back to shades of grey.
_Image = widget.HalfcellImage if renderable.Image is renderable.UnicodeImage else widget.Image


class Photo(Container):
    """Shows a photo, which it loads in the background, or a notice if it cannot be read."""

    path: var[str | None] = var(None, init=False)
    weights: var[Sequence[float]] = var((), init=False)
    """The attention on each cell of the grid, by which the photo is lit. It may be empty."""
    _photo: Image.Image | None = None

    def compose(self) -> ComposeResult:
        yield _Image()
        yield Static("The photo cannot be read from here.", classes="absent")

    @work(exclusive=True)
    async def watch_path(self, path: str | None) -> None:
        self._photo = await asyncio.to_thread(open_photo, path) if path else None
        if self.is_running:  # Textual removes the children before it cancels a worker
            self.query_one(".absent").display = bool(path and not self._photo)
            self.watch_weights()

    def watch_weights(self) -> None:
        image = self.query_one(_Image)
        photo = self._photo
        image.image = shaded(photo, self.weights) if photo and self.weights else photo
        image.display = bool(photo)
