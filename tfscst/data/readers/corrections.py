"""Finds what a user corrected in a table of tfscst's, whose rows have a `caption` and a `text`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from tfscst.data.readers.base import LONGEST_CAPTION, AnnotationFile, Unusable, as_text
from tfscst.data.readers.column_names import is_caption_name
from tfscst.data.readers.rows import ROWS_JUDGED, Columns, Row, Table, cell_at
from tfscst.support.errors import InputError
from tfscst.support.tables import cell_checksum
from tfscst.text.characters import join_characters
from tfscst.text.treebank import tokenize

_OWN_NAMES = {"log_probability", "mean_log_probability", "cider"}
_CHECKSUM = re.compile(r"c(?P<caption>[0-9a-f]{8})t(?P<text>[0-9a-f]{8})")


def with_corrections(file: AnnotationFile, table: Table) -> Table:
    """Returns a table of tfscst's with the form to use in `caption`, and any other as it is."""
    names = [name.lower() for name in table.names]
    if file.settings.caption_column or not {"caption", "text"} <= set(names):
        return table
    caption_at, text_at = names.index("caption"), names.index("text")
    places = [caption_at, text_at, names.index("checksum") if "checksum" in names else None]

    def forms(cells: Sequence[Any]) -> list[str]:
        return [as_text(cell_at(cells, index)) for index in places]

    # Others' tables have a `checksum` of the photo, and a `text` that can be read in it.
    first = map(forms, table.filled_rows(ROWS_JUDGED))
    signs = (_CHECKSUM.fullmatch(mark) or _agree(caption, text) for caption, text, mark in first)
    if not (_OWN_NAMES.intersection(names) or any(signs)):
        return table

    def rows(columns: Columns | None) -> Iterator[Row]:
        needed = [index for index in places if index is not None]
        for where, cells in table.rows(columns and columns._replace(captions=needed)):
            if not isinstance(cells, Unusable):
                caption, text, checksum = forms(cells)
                if (caption.lower(), text.lower()) == ("caption", "text"):
                    continue  # concatenated files repeat the header
                cells = table.padded(cells)
                if _uses_text(caption, text, checksum, where, file):
                    file.note("Where the column 'text' was corrected, it is used, not 'caption'.")
                    cells[caption_at] = cells[text_at]
                if isinstance(cells[caption_at], str | None):  # a record is never taken for a list
                    cells[caption_at] = {"raw": cells[caption_at] or ""}
            yield where, cells

    # `text` and the references must not be chosen if the model says the same of every photo.
    shown = [
        name if index == caption_at or not is_caption_name(name) else ""
        for index, name in enumerate(table.names)
    ]
    return table._replace(names=shown, rows=rows)


def _uses_text(caption: str, text: str, checksum: str, where: str, file: AnnotationFile) -> bool:
    """Returns whether `text` was corrected, or raises `InputError` if that cannot be told."""
    written = _CHECKSUM.fullmatch(checksum)
    if written and cell_checksum(text) == written["text"]:
        return False
    if written and cell_checksum(caption) == written["caption"]:
        return True
    if _agree(caption, text):
        return bool(written)  # both were changed alike, or nothing shows a change
    if not (caption and text):
        return bool(text)
    remedy = "choose one for all rows with --set data.caption_column=NAME"
    if file.holds_results:
        remedy = "delete one column (data.caption_column chooses only among the references')"
    raise InputError(
        f"{where}: it is not clear which was corrected, 'caption' ({caption!r:.100}) or "
        f"'text' ({text!r:.100}). Make the two agree, or {remedy}."
    )


def _agree(caption: str, text: str) -> bool:
    return bool(_words(caption)) and _words(caption) == _words(text)


def _words(text: str) -> str:
    # For people, `# a` is written `#a`, and the full stop after a last `b` makes it `b.`.
    tokens = tokenize(text[:LONGEST_CAPTION].replace("#", "# "))
    return join_characters(" ".join(tokens)).rstrip(".")
