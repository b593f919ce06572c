"""A table that can be sorted and filtered. It formats only the rows that are in view.

Textual's `DataTable` measures every cell, and can filter only by being filled again. With 5,000
rows, Textual 8.2 takes 1.3 s of CPU to fill it, and 0.6 s for each letter of a filter, in which the
app is frozen. This table takes 0.03 s for either.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.reactive import reactive, var
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.visual import Visual
from textual.widgets import Input

from tfscst_tui.widgets import text

Row = TypeVar("Row")
_GAP = 2
_MIN_WIDTH = 8


class Column(NamedTuple, Generic[Row]):
    title: str
    cell: Callable[[Row, int], Content | str]
    """Formats a row's cell, given the column's width. A string is shown literally."""
    order: Callable[[Row], Any]
    """Returns what a row is sorted by. Rows for which that is None come last."""
    width: int = 0
    share: int = 0
    """Its share of the width that is left over."""
    right: bool = False


class Order(NamedTuple):
    """The title of the column that sorts the rows. None keeps them as they were given."""

    column: str | None = None
    is_reversed: bool = False


class Table(ScrollView, Generic[Row], can_focus=True):
    """Rows under a header, with a cursor that stays on its row as the rows change.

    A `Search` must be its sibling.

    Args:
        key: identifies a row, whatever else in it changes.
        searched: returns the text of a row that the filter looks in.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "page(-1e9)", show=False),
        Binding("end", "page(1e9)", show=False),
        Binding("enter", "open", show=False),
        Binding("escape", "clear_filter", show=False),
        Binding("slash", "search", "Filter", tooltip="Show only the rows that have some words"),
        Binding("o", "sort", "Order", tooltip="Sort by the next column"),
        Binding("O", "reverse", "Reverse", show=False, tooltip="Reverse the order of the rows"),
    ]

    columns: reactive[Sequence[Column[Row]]] = reactive((), init=False)
    rows: var[Sequence[Row]] = var((), init=False)
    order = reactive(Order(), init=False)
    words = var("", init=False)
    shown: reactive[Sequence[Row]] = reactive((), init=False)
    """The rows that have the filter's `words`, in order."""
    cursor = reactive(0, init=False)
    selected: var[Row | None] = var(None, init=False)

    class Opened(Message):
        """The selected row was opened, by Enter or by a click on it."""

    def __init__(self, key: Callable[[Row], object], searched: Callable[[Row], str]) -> None:
        super().__init__()
        self._key = key
        self._searched = searched

    @property
    def rows_in_view(self) -> Sequence[Row]:
        return self.shown[self.scroll_offset.y :][: self.size.height]

    def select(self, key: object) -> bool:
        """Moves the cursor to the row with this key. Returns whether there is one."""
        index = next((at for at, row in enumerate(self.shown) if self._key(row) == key), None)
        self.cursor = self.cursor if index is None else index
        return index is not None

    def watch_rows(self) -> None:
        selected = self.selected
        self._arrange()
        if selected is not None:
            self.select(self._key(selected))

    def watch_order(self) -> None:
        self._arrange()
        self.cursor = 0

    def watch_words(self) -> None:
        self._arrange()
        self.cursor = 0

    def validate_cursor(self, cursor: int) -> int:
        return max(0, min(cursor, len(self.shown) - 1))

    def watch_cursor(self) -> None:
        self.selected = self.shown[self.cursor] if self.shown else None
        # The region is two rows high because the header covers one.
        self.scroll_to_region(Region(0, self.cursor, 1, 2), animate=False, immediate=True)

    def _arrange(self) -> None:
        rows = list(self.rows)
        for word in self.words.casefold().split():
            rows = [row for row in rows if word in self._searched(row).casefold()]
        column = next((each for each in self.columns if each.title == self.order.column), None)
        if column:
            known = [row for row in rows if column.order(row) is not None]
            unknown = [row for row in rows if column.order(row) is None]
            rows = sorted(known, key=column.order, reverse=self.order.is_reversed) + unknown
        elif self.order.column is None and self.order.is_reversed:
            rows.reverse()
        self.shown = rows
        self.virtual_size = Size(0, len(rows) + 1)
        self.cursor = self.cursor  # so that `validate_cursor` keeps it within the rows
        self.selected = self.shown[self.cursor] if rows else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self.words if action == "clear_filter" else self.rows)

    def action_move(self, rows: int) -> None:
        self.cursor += rows

    def action_page(self, pages: float) -> None:
        self.cursor += int(pages * max(1, self.size.height - 1))

    def action_open(self) -> None:
        self.post_message(self.Opened())

    def action_search(self) -> None:
        self.query_ancestor("*").query_one(Search).open(self)

    def action_clear_filter(self) -> None:
        self.query_ancestor("*").query_one(Search).action_clear()

    def action_sort(self) -> None:
        titles = [None, *(column.title for column in self.columns)]
        current = titles.index(self.order.column) if self.order.column in titles else 0
        self.order = Order(titles[(current + 1) % len(titles)])

    def action_reverse(self) -> None:
        self.order = self.order._replace(is_reversed=not self.order.is_reversed)

    def on_click(self, event: events.Click) -> None:
        place = event.get_content_offset(self)
        if not place:
            return
        if place.y:
            index = place.y - 1 + self.scroll_offset.y
            if index == self.cursor:
                self.action_open()
            self.cursor = index
            return
        left = 0
        for column, width in zip(self.columns, self._widths(), strict=True):
            if left <= place.x < left + width + _GAP:
                is_second_click = self.order == Order(column.title)
                self.order = Order(column.title, is_reversed=is_second_click)
            left += width + _GAP

    def render_line(self, y: int) -> Strip:
        index = y - 1 + self.scroll_offset.y
        widths = self._widths()
        cells: list[Content | str] = []
        if y == 0:
            cells = list(map(self._title, self.columns))
            style = "bold on $panel"
        elif index < len(self.shown):
            row = self.shown[index]
            style = "on $primary 35%" if index == self.cursor else ""
            cells = [
                each.cell(row, width) for each, width in zip(self.columns, widths, strict=True)
            ]
        else:
            return Strip.blank(self.size.width, self.rich_style)
        content = Content(" " * _GAP).join(
            text.fitted(cell if isinstance(cell, Content) else text.line(cell), width, column.right)
            for cell, width, column in zip(cells, widths, self.columns, strict=True)
        )
        content = text.fitted(content.pad_left(1), self.size.width).stylize_before(style)
        return Visual.to_strips(self, content, self.size.width, 1, self.visual_style)[0]

    def _title(self, column: Column[Row]) -> str:
        if column.title != self.order.column:
            return column.title
        return column.title + ("▴" if self.order.is_reversed else "▾")

    def _widths(self) -> list[int]:
        spare = self.size.width - sum(column.width + _GAP for column in self.columns)
        shares = sum(column.share for column in self.columns) or 1
        return [
            max(_MIN_WIDTH if each.share else 0, each.width + spare * each.share // shares)
            for each in self.columns
        ]


class Search(Input):
    """The filter of the table that opens it. It is hidden while it is empty and not in use."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "clear", "Clear the filter"),
        Binding("enter,down", "leave", "Keep it"),
    ]
    _table: Table[Any]

    def __init__(self) -> None:
        super().__init__(placeholder="Words to look for", compact=True, select_on_focus=False)

    def open(self, table: Table[Any]) -> None:
        self._table = table
        self.add_class("open").focus()

    def on_input_changed(self) -> None:
        self._table.words = self.value

    def action_clear(self) -> None:
        self.value = ""
        self.action_leave()

    def action_leave(self) -> None:
        self._table.focus()
        self.set_class(bool(self.value), "open")
