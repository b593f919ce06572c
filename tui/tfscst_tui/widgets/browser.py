"""The layout that the tabs of photos share: a list, the chosen photo, and its captions."""

from collections.abc import Sequence
from typing import ClassVar, Generic

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical, VerticalScroll
from textual.content import Content
from textual.reactive import var
from textual.widgets import Static

from tfscst.text.characters import join_characters, split_words
from tfscst_tui.model.captioner import Answer, Captioner
from tfscst_tui.model.run import Run
from tfscst_tui.widgets import text
from tfscst_tui.widgets.photo import Photo
from tfscst_tui.widgets.table import Row, Search, Table


class Browser(Vertical, Generic[Row]):
    """A cursor on the words of `answer` lights the photo where the model looked for that word."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "word(1)", "Word", key_display="←→", priority=True),
        Binding("left", "word(-1)", show=False, priority=True),
        Binding("shift+down", "scroll_details(1)", show=False),
        Binding("shift+up", "scroll_details(-1)", show=False),
        Binding("escape", "word(0)", show=False),
    ]

    run: var[Run] = var(None, init=False, always_update=True)  # type: ignore[arg-type]
    answer: var[Answer | None] = var(None, init=False)
    """The loaded model's caption of the chosen photo."""
    word: var[int | None] = var(None, init=False)
    notice = var(Content(), init=False)
    """What the model is doing, or why it failed."""

    def __init__(self, run: Run, captioner: Captioner, table: Table[Row]) -> None:
        super().__init__()
        self.set_reactive(Browser.run, run)
        self.captioner = captioner
        self.table = table

    def compose(self) -> ComposeResult:
        yield Static(classes="status")
        with Container(classes="panes"):
            yield Vertical(Search(), self.table, classes="list")
            with Container(classes="chosen"):
                yield Photo()
                yield VerticalScroll(Static(classes="details"), can_focus=False)

    def on_mount(self) -> None:
        self.watch(self.table, "selected", self._choose, init=False)
        self.watch(self.table, "shown", self.redraw, init=False)
        for name in ("answer", "word", "notice"):
            self.watch(self, name, self.redraw)

    def photo_of(self, row: Row) -> str:
        """Returns the path of a row's photo."""
        raise NotImplementedError

    def status(self) -> Content:
        """Returns the line above the list."""
        raise NotImplementedError

    def details(self, row: Row) -> list[Content]:
        """Returns the lines beside the photo."""
        raise NotImplementedError

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action != "word":
            return True
        is_in_use = self.table.has_focus and self.table.selected is not None
        return is_in_use and (self.word is not None or parameters != (0,))

    def action_word(self, step: int) -> None:
        """Moves the cursor along the caption. A step of 0 removes it."""
        count = len(self.answer.attention_weights) if self.answer else 0
        if not step:
            self.word = None
        else:
            self.word = (self.word + step) % count if self.word is not None and count else 0

    def action_scroll_details(self, pages: int) -> None:
        scroll = self.query_one(VerticalScroll)
        scroll.scroll_relative(y=pages * (scroll.size.height - 1), animate=False)

    def redraw(self) -> None:
        row = self.table.selected
        photo = self.query_one(Photo)
        weights = self.answer.attention_weights if self.answer else []
        photo.path = None if row is None else self.photo_of(row)
        word = self.word
        photo.weights = weights[word] if word is not None and word < len(weights) else ()
        parts = [self.notice] if self.notice else []
        if row is not None:
            parts += self.details(row)
        self.set_class(not self.table.rows, "empty")
        self.query_one(".status", Static).update(self.status(), layout=False)
        self.query_one(".details", Static).update(text.lines(parts))

    def pointed_caption(self, answer: Answer) -> Content:
        """Returns the answer's caption, with the cursor on its word."""
        if self.word is None:
            return styled_words(answer.caption, ())
        if not answer.attention_weights:
            note = text.plain("This decoder attends to no part of a photo.", text.MUTED)
            return text.lines([styled_words(answer.caption, ()), note])
        return styled_words(answer.caption, [""] * self.word + ["bold reverse"])

    def _choose(self, before: Row | None, row: Row | None) -> None:
        if before is None or row is None or self.photo_of(before) != self.photo_of(row):
            self.word = None if self.word is None else 0
            self.query_one(VerticalScroll).scroll_home(animate=False)
        self.redraw()


def styled_words(caption: str, styles: Sequence[str]) -> Content:
    """Returns a caption whose first words have these styles."""
    words = split_words(caption)
    content = Content()
    rest = join_characters(" ".join(words))
    for index, word in enumerate(words):
        style = styles[index] if index < len(styles) else ""
        gap, _, rest = rest.partition(word)
        content += Content(gap) + text.plain(word, style)
    return content or text.plain("(empty)", text.MUTED)
