"""Finds what a user corrected in a table of tfscst's, whose rows have a `caption` and a `text`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from tfscst.data.readers.base import LONGEST_CAPTION, AnnotationFile, Unusable, as_text
from tfscst.data.readers.columns import Columns, is_caption_name
from tfscst.support.errors import InputError
from tfscst.support.tables import cell_checksum
from tfscst.text.characters import join_characters
from tfscst.text.treebank import tokenize

_FORMS = ("caption", "text")
_OWN_COLUMNS = ("checksum", "log_probability", "mean_log_probability", "CIDEr")
_CHECKSUM = re.compile(r"c([0-9a-f]{8})t([0-9a-f]{8})")
_TEXT_NOTE = "Where the column 'text' was corrected, it is used instead of 'caption'."
_ROWS_JUDGED = 200

_Row = tuple[str, Sequence[Any] | Unusable]
_Texts = dict[str, str]
"""A row's two forms and its cells of `_OWN_COLUMNS`, by name. An absent one is blank."""


class Corrections:
    """A table that may be one of `caption --output` or `evaluate --per-image`."""

    def __init__(
        self,
        file: AnnotationFile,
        names: Sequence[str],
        rows: Callable[[Columns | None], Iterable[_Row]],
    ) -> None:
        self._file, self._rows = file, rows
        lower = [name.lower() for name in names]
        known = (name for name in (*_FORMS, *_OWN_COLUMNS) if name.lower() in lower)
        self._index = {name: lower.index(name.lower()) for name in known}
        # References must not be chosen as the captions, nor figures of attention as the photos.
        hidden = {name for name in lower if is_caption_name(name)} - {"caption"} | {"attention"}
        self.names = ["" if name.lower() in hidden else name for name in names]

    @property
    def apply(self) -> bool:
        """Whether the two columns are forms of one caption, and the user has not chosen one."""
        if self._file.settings.caption_column or not self._index.keys() >= {*_FORMS}:
            return False
        # Others' tables have a `checksum` of the photo, and a `text` that can be read in it.
        return bool(self._index.keys() & _OWN_COLUMNS[1:]) or any(
            _CHECKSUM.fullmatch(row["checksum"]) or _agree(row)
            for row in islice(self._every_row(), _ROWS_JUDGED)
        )

    def rows(self, columns: Columns | None) -> Iterator[_Row]:
        """Yields the rows, with the form that is to be used in the `caption` column."""
        wanted = columns and columns._replace(captions=list(self._index.values()))
        for where, cells in self._rows(wanted):
            if not isinstance(cells, Unusable):
                row = self._texts(cells)
                if (row["caption"].lower(), row["text"].lower()) == _FORMS:
                    continue  # concatenated files repeat the header
                cells = [*cells, *[None] * (max(self._index.values()) + 1 - len(cells))]
                form = self._form_to_use(row, where)
                if form == "text" and _TEXT_NOTE not in self._file.notes:
                    self._file.notes.append(_TEXT_NOTE)
                cell = cells[self._index[form]]
                if isinstance(cell, str | None):  # as a record, it is never taken for a list
                    cell = {"raw": cell or ""}
                cells[self._index["caption"]] = cell
            yield where, cells

    def _form_to_use(self, row: _Texts, where: str) -> str:
        if written := _CHECKSUM.fullmatch(row["checksum"]):
            if cell_checksum(row["text"]) == written[2]:
                return "caption"
            if cell_checksum(row["caption"]) == written[1] or _agree(row):
                return "text"
            # Both were changed, but perhaps one only in its capitals or punctuation.
            unchanged = [name for name in _FORMS if cell_checksum(_scored(row[name])) == written[1]]
        elif _agree(row) or not (row["caption"] or row["text"]):
            return "caption"
        else:
            unchanged = self._perhaps_unchanged(row)
        passed_over = [name for name in _FORMS if not row[name]] or unchanged
        if len(passed_over) == 1:
            return "text" if passed_over == ["caption"] else "caption"
        remedy = "choose one for all rows with --set data.caption_column=NAME"
        if self._file.holds_results:
            remedy = "delete one column (data.caption_column chooses only among the references')"
        raise InputError(
            f"{where}: it is not clear which was corrected, 'caption' ({row['caption']!r:.100}) or "
            f"'text' ({row['text']!r:.100}). Make the two agree, or {remedy}."
        )

    def _perhaps_unchanged(self, row: _Texts) -> list[str]:
        """Returns the forms that the model may have written, in a row without a checksum."""
        unchanged = ["caption"] if self._is_as_generated(row) else []
        if self._has_generated_length(row, "text"):
            unchanged.append("text")
        return unchanged if "caption" in unchanged or self._is_from_a_word_model else []

    def _is_as_generated(self, row: _Texts) -> bool:
        is_scored = row["caption"] == _scored(row["caption"])
        return is_scored and self._has_generated_length(row, "caption")

    def _has_generated_length(self, row: _Texts, form: str) -> bool:
        words, tokens = len(tokenize(row[form][:LONGEST_CAPTION])), _tokens_generated(row)
        # The last token is EOS, unless the caption was cut off at the longest length.
        return tokens in (None, words + 1) or words == tokens == self._most_tokens

    @cached_property
    def _most_tokens(self) -> int:
        return max(_tokens_generated(row) or 0 for row in self._every_row())

    @cached_property
    def _is_from_a_word_model(self) -> bool:
        """A pretrained captioner writes capitals and counts subwords, so those prove nothing."""
        return any(_agree(row) and self._is_as_generated(row) for row in self._every_row())

    def _every_row(self) -> Iterator[_Texts]:
        rows = (cells for _, cells in self._rows(None) if not isinstance(cells, Unusable))
        return map(self._texts, rows)

    def _texts(self, cells: Sequence[Any]) -> _Texts:
        texts = {name: as_text(cells[at]) for name, at in self._index.items() if at < len(cells)}
        return dict.fromkeys((*_FORMS, *_OWN_COLUMNS), "") | texts


def _agree(row: _Texts) -> bool:
    """Returns whether both forms have the same words."""
    # For people, `# a` is written `#a`, and the full stop after a last `b` makes it `b.`.
    caption, text = (_scored(row[name].replace("#", "# ")).rstrip(".") for name in _FORMS)
    return bool(caption) and caption == text


def _tokens_generated(row: _Texts) -> int | None:
    """Returns the number of tokens that the log probability is summed over, if the row shows it."""
    try:
        return round(float(row["log_probability"]) / float(row["mean_log_probability"]))
    except (ValueError, ArithmeticError):
        return None


def _scored(text: str) -> str:
    return join_characters(" ".join(tokenize(text[:LONGEST_CAPTION])))
