"""Text, tables and JSON on standard output. Users' text is never read as markup or escapes."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from tfscst.support.terminal import printable

METRIC_NAMES = {
    **{f"Bleu_{order}": f"BLEU-{order}" for order in range(1, 5)},
    "METEOR": "METEOR",
    "ROUGE_L": "ROUGE-L",
    "CIDEr": "CIDEr",
}


def show(text: object = "") -> None:
    """Prints text with its control characters escaped."""
    print(printable(text))


def show_json(value: Any) -> None:
    """Prints JSON in printable ASCII, which is safe in any terminal and any encoding."""
    print(json.dumps(value))


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a file or a pipe has no width to fold to
    console.print(table)
