"""A photo: in terminal graphics where there are any, else in coloured blocks."""

import asyncio
from pathlib import Path

from textual import work
from textual.app import ComposeResult
from textual.containers import Container
from textual.widgets import Static
from textual_image import renderable, widget  # queries the terminal: import before app.run

from tfscst_tui.model.previews import open_photo

# Without a terminal to ask, the library would fall back to shades of grey.
_Image = widget.HalfcellImage if renderable.Image is renderable.UnicodeImage else widget.Image


class Photo(Container):
    """Shows a photo, which it loads in the background, or a notice if it cannot be read."""

    _path: str | Path | None = None

    def compose(self) -> ComposeResult:
        yield _Image()
        yield Static(classes="absent")

    def show(self, path: str | Path) -> None:
        if path != self._path:
            self._path = path
            self._load(path)

    @work(exclusive=True)
    async def _load(self, path: str | Path) -> None:
        photo = await asyncio.to_thread(open_photo, path)
        if not self.is_running:  # Textual removes the children before it cancels a worker
            return
        image, absent = self.query_one(_Image), self.query_one(".absent", Static)
        image.image, image.display, absent.display = photo, bool(photo), not photo
        absent.update("The photo cannot be read from here.")
