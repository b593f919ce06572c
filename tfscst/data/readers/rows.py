"""Turns a table's rows into records, with their nested values, corrections and embedded photos."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tfscst.data.examples import ImageId, Skipped
from tfscst.data.names import photo_path, split_name, split_of_file
from tfscst.data.readers.base import (
    LONGEST_CAPTION,
    AnnotationFile,
    Caption,
    Entries,
    Record,
    Unusable,
    as_id,
    as_text,
)
from tfscst.data.readers.cells import (
    are_token_lists,
    captions_in,
    holds_a_photo,
    is_conversation,
    is_filled,
    items_of,
    keys_in,
    names_a_photo,
    parsed,
    photo_in,
    photos_listed,
    value_at,
)
from tfscst.data.readers.columns import ColumnChooser, in_folder
from tfscst.data.readers.tables import ROWS_JUDGED, Columns, Rows, Table, cell_at, is_caption_name
from tfscst.data.reviews import REVIEW_COLUMN, reviewed_photo
from tfscst.support.errors import InputError, short_list
from tfscst.support.files import atomic, bytes_digest
from tfscst.support.tables import cell_checksum
from tfscst.text.characters import join_characters
from tfscst.text.treebank import tokenize

_MOST_NESTED_COLUMNS = 1_000
_OWN_COLUMNS = {"log_probability", "mean_log_probability", "cider"}
_CHECKSUM = re.compile(r"c(?P<caption>[0-9a-f]{8})t(?P<text>[0-9a-f]{8})")
_UNSAFE_IN_A_NAME = re.compile(r"[^\w .,()+@=-]|^[. ]|[. ]$")
_LONGEST_NAME_BYTES = 150


def read_table(file: AnnotationFile, table: Table) -> Entries:
    """Chooses a table's columns, tells the user which, and yields its records."""
    if file.rules.weighs_contents:
        table = _flattened(file, table)
    caption, text, checksum = _own_columns(file, table)
    columns = ColumnChooser(file, table).choose(own_caption=caption)
    if columns.captions == [caption]:
        columns = columns._replace(text=text, checksum=checksum)
    if REVIEW_COLUMN in table.names:
        columns = columns._replace(review=table.names.index(REVIEW_COLUMN))

    names = table.names
    chosen = short_list((repr(names[index]) for index in columns.captions), shown=12)
    if columns.split is not None:
        chosen += f"; splits in {names[columns.split]!r}"
    if not (file.holds_results and chosen == "'caption'"):
        folder = "" if columns.folder is None else f", their folders in {names[columns.folder]!r}"
        photos = f"Photos are in the column {names[columns.photo]!r}{folder}"
        file.note(f"{photos}; captions in {chosen}.")
    yield from RowReader(file, table, columns).records()


class RowReader:
    """Reads a table whose columns have been chosen."""

    def __init__(self, file: AnnotationFile, table: Table, columns: Columns) -> None:
        self.file = file
        self.table = table
        self.columns = columns
        self._file_split = split_of_file(file.path, file.rules) or ""
        self._ids: dict[tuple[str | Path, str], ImageId] = {}
        self._embedded_names: set[str] = set()
        self._num_blanks = 0
        self._has_tokens = False

    def records(self) -> Entries:
        """Yields a record for each photo of each row."""
        first_rows = islice(self.table.filled_rows(self.columns), ROWS_JUDGED)
        first_cells = (parsed(cells[at]) for cells in first_rows for at in self.columns.captions)
        self._has_tokens = self.columns.text is None and are_token_lists(first_cells)
        if self._has_tokens:
            self.file.note("The lists hold single words, so each list is read as one caption.")
        for row in self.table.rows(self.columns):
            if isinstance(row, Skipped):
                yield row
            else:
                yield from self._records_of(*row)
        if self._num_blanks:
            blanks = f"blank captions beside others, passed over: {self._num_blanks:,}"
            self.file.note(f"{self.file.name}: {blanks}.")

    def _records_of(self, where: str, cells: Sequence[Any]) -> Entries:
        columns = self.columns
        photo_cell = cell_at(cells, columns.photo)
        if isinstance(photo_cell, str) and self._repeats_header(photo_cell, cells):
            return
        if columns.text is None:
            caption_cells = [parsed(cell_at(cells, index)) for index in columns.captions]
        else:
            caption_cells = [self._corrected(where, cells)]
        split = as_text(cell_at(cells, columns.split))
        group = as_text(cell_at(cells, columns.group))
        review = as_text(cell_at(cells, columns.review))
        listed = photos_listed(photo_cell) if self.file.weighs_references else [photo_cell]
        reviewed = reviewed_photo(self.file.path, str(photo_cell)) if review else None
        if reviewed and os.path.isfile(reviewed):  # noqa: PTH113  (whatever its name looks like)
            captions = self._captions(caption_cells)
            yield Record(where, reviewed, captions, id=str(photo_cell), review=review)
            return
        if len(listed) > 1:
            if any(isinstance(cell, list) and len(cell) == len(listed) for cell in caption_cells):
                why = f"it has {len(listed)} photos and as many texts; give each a row"
                yield Skipped(where, why)
                return
            self.file.note("Where a row lists several photos, each of them has its captions.")
            group = group or where  # photos that share their captions are held out together
        for cell in listed:
            photo = self._photo(cell, cells, split)
            if isinstance(photo, Unusable):
                yield Skipped(where, photo.why)
            elif photo:
                if (photo, split) not in self._ids:
                    row_id = cell_at(cells, columns.image_id) if len(listed) == 1 else None
                    self._ids[photo, split] = self._new_id(photo, cell, as_id(row_id))
                captions = self._captions(caption_cells)
                yield Record(where, photo, captions, split, self._ids[photo, split], group, review)
            elif any(map(is_filled, cells)):
                yield Skipped(where, "it names no photo")

    def _repeats_header(self, photo: str, cells: Sequence[Any]) -> bool:
        """Returns whether a row is the header again, as in files that were joined."""
        names = self.table.names
        if not names[self.columns.photo] or photo.strip() != names[self.columns.photo]:
            return False
        return all(as_text(cell_at(cells, at)) == names[at] for at in self.columns.captions)

    def _photo(self, cell: Any, cells: Sequence[Any], split: str) -> str | Path | Unusable:
        """Returns a photo's name, which may be blank, or the file to which its bytes are saved."""
        found = photo_in(cell)
        if isinstance(found, Unusable):
            return found
        name, content = found
        if content is None:
            folder = self.columns.folder
            return name if folder is None else in_folder(cell_at(cells, folder), name)
        name = name or as_text(cell_at(cells, self.columns.file_name))
        split = split_name(split, self.file.rules) or self._file_split
        return store_photo(content, name, split, self.file.cache_root)

    def _new_id(self, photo: str | Path, cell: Any, row_id: ImageId) -> ImageId:
        if row_id != "":
            return row_id
        if not holds_a_photo(cell):
            return as_id(cell) if isinstance(cell, int | float) else str(photo)
        # An embedded photo's folder is only a hash, which is needed if its name repeats.
        path = photo_path(str(photo))
        if path.name in self._embedded_names:
            return f"{path.parent.name}/{path.name}"
        self._embedded_names.add(path.name)
        return path.name

    def _captions(self, cells: list[Any]) -> list[Caption]:
        """Returns the captions that are not blank, or else one blank caption."""
        captions = [caption for cell in cells for caption in captions_in(cell, self._has_tokens)]
        filled: list[Caption] = list(filter(None, captions))
        if not filled:
            return captions[:1] or [""]
        self._num_blanks += len(captions) - len(filled)
        return filled

    def _corrected(self, where: str, cells: Sequence[Any]) -> Any:
        """Returns the cell `text` if the user has corrected that, and otherwise `caption`."""
        caption_cell = cell_at(cells, self.columns.captions[0])
        text_cell = cell_at(cells, self.columns.text)
        caption = as_text(caption_cell)
        text = as_text(text_cell)
        written = _CHECKSUM.fullmatch(as_text(cell_at(cells, self.columns.checksum)))
        if written and cell_checksum(text) == written["text"]:
            uses_text = False
        elif written and cell_checksum(caption) == written["caption"]:
            uses_text = True
        elif _have_same_words(caption, text):
            uses_text = bool(written)  # both were changed alike, or nothing shows a change
        elif not (caption and text):
            uses_text = bool(text)
        else:
            remedy = "choose one for all rows with --set data.caption_column=NAME"
            if self.file.holds_results:
                remedy = "delete one column (data.caption_column applies only to the references)"
            raise InputError(
                f"{where}: it is not clear which was corrected, 'caption' ({caption!r:.100}) or "
                f"'text' ({text!r:.100}). Make the two agree, or {remedy}."
            )
        if uses_text:
            self.file.note("Where the column 'text' was corrected, it is used, not 'caption'.")
        cell = text_cell if uses_text else caption_cell
        return "" if cell is None else cell


def _own_columns(file: AnnotationFile, table: Table) -> list[int | None]:
    """Returns the columns `caption`, `text` and `checksum` if tfscst wrote the table, or Nones."""
    names = [name.lower() for name in table.names]
    wanted = ("caption", "text", "checksum")
    columns = [names.index(name) if name in names else None for name in wanted]
    if file.rules.cleans_cells and not file.settings.caption_column and None not in columns[:2]:
        if _OWN_COLUMNS.intersection(names):
            return columns
        # Others' tables may have a `checksum` of the photo, and a `text` that can be read in it.
        for cells in islice(table.filled_rows(), ROWS_JUDGED):
            caption, text, checksum = (as_text(cell_at(cells, index)) for index in columns)
            if _CHECKSUM.fullmatch(checksum) or _have_same_words(caption, text):
                return columns
    return [None, None, None]


def _have_same_words(caption: str, text: str) -> bool:
    def words(form: str) -> str:
        # In `text`, `# a` is written `#a`, and the full stop after a last `b` makes it `b.`.
        tokens = tokenize(form[:LONGEST_CAPTION].replace("#", "# "))
        return join_characters(" ".join(tokens)).rstrip(".")

    return bool(words(caption)) and words(caption) == words(text)


def _flattened(file: AnnotationFile, table: Table) -> Table:
    """Returns the table with a column for each value in nested records, such as `meta.caption`."""
    given = (file.settings.image_column, file.settings.caption_column)
    sources: dict[tuple[int, tuple[str, ...]], None] = {}  # a column, and the keys within it
    nested = []
    for index, name in enumerate(table.names):
        if name not in given and any(_is_nested(name, cells[index]) for cells in table.first_rows):
            nested.append(index)
        else:
            sources[index, ()] = None
    if not nested:
        return table
    most_columns = len(sources) + _MOST_NESTED_COLUMNS
    # In Parquet, which may hold the photos, all rows have the same keys.
    most_rows = ROWS_JUDGED if file.path.suffix.lower() == ".parquet" else None
    for cells in islice(table.filled_rows(), most_rows):
        for index in nested:
            for keys in keys_in(cells[index]):
                sources[index, keys] = None
    kept = list(islice(sources, most_columns))

    def rows(columns: Columns | None) -> Rows:
        if columns:
            used = [kept[index][0] for index in columns.used]
            columns = Columns(photo=used[0], captions=used)
        for row in table.rows(columns):
            if not isinstance(row, Skipped):
                where, cells = row
                row = (where, [value_at(cell_at(cells, at), keys) for at, keys in kept])
            yield row

    names = [".".join([table.names[index], *keys]) for index, keys in kept]
    return replace(table, names=names, rows=rows)


def _is_nested(name: str, cell: Any) -> bool:
    """Returns whether a cell is a record, or a list of them, that cannot be read as it is."""
    record = items_of(cell)[0]
    if not isinstance(record, dict) or holds_a_photo(record) or is_conversation(cell):
        return False
    is_numbered = any(str(key)[-1:].isdigit() for key in record)
    has_photo = any(map(names_a_photo, record.values()))
    first = next(iter(captions_in(record)), None)
    return is_numbered or has_photo or not is_caption_name(name) or isinstance(first, Unusable)


def store_photo(content: bytes, name: str, split: str, cache_root: Path | None) -> Path:
    """Returns the path of a file that holds `content`, and writes it unless it is there and whole.

    The folder is named by the content's hash, so that two photos of one name stay apart. A photo
    without a `name` is named by its hash and `split`, so that two splits never share a file.
    Without `cache_root`, nothing is written, and the path is relative.
    """
    digest = bytes_digest(content)
    suffix = ".png" if content.startswith(b"\x89PNG") else ".jpg"
    name = photo_path(name).name or "-".join(filter(None, (digest, split))) + suffix
    name = name.encode(errors="replace")[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
    path = Path("photos", digest, _UNSAFE_IN_A_NAME.sub("_", name))
    if cache_root is None:
        return path
    path = cache_root / path
    if not (path.is_file() and path.read_bytes() == content):
        with atomic(path) as scratch:
            scratch.write_bytes(content)
    return path
