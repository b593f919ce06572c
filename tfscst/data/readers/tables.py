"""Tables, as every format with columns or keys gives them: their usual names, and their header."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

from tfscst.config.settings import DataSettings
from tfscst.data.examples import Skipped
from tfscst.data.readers.base import Fit, as_text
from tfscst.data.readers.cells import is_filled, is_sentence, names_a_photo
from tfscst.runs.older_formats.reading import ReadingRules
from tfscst.support.tables import unguarded

ROWS_SAMPLED = 16  # this many rows show what kind of value a column holds
ROWS_JUDGED = 200  # this many show what only some rows have
HEADER_ROWS = 50
HEADER_LIMIT = f"A table's header must be within its first {HEADER_ROWS} rows."

# These match names in lower case, without spaces or punctuation. Earlier patterns win.
_IMAGE = "(image|img|photo|picture|pic)"
FILE_NAMES = (rf"{_IMAGE}?filename", rf"{_IMAGE}(name|file|path|filepath)?s?|file(path)?|path")
PHOTO_NAMES = (*FILE_NAMES, rf"({_IMAGE}|coco|flickr)?(url|uri|link)")
IMAGE_ID_NAME = rf"({_IMAGE}|coco)id"
ID_NAMES = (IMAGE_ID_NAME, "id|name")
CAPTION_NAMES = (
    rf"{_IMAGE}?captions?\d*",
    r"(text|sentence|reference)s?\d*|raw",
    r"(?!.*(id|ids|number|no|index|count|length|lang|language)$).*caption.*",
    r"(description|comment|alttext|alt|annotation)s?\d*",
    r"conversations?|messages|txt|tokens|sentencesraw",
)
# EXIF's and shops' names rank with `description`, but do not make a row a header.
_DESCRIPTIONS = rf"{CAPTION_NAMES[3]}|(image|user|xp)(description|comment)|desc|bodyhtml"
_ALL_CAPTION_NAMES = (*CAPTION_NAMES[:3], _DESCRIPTIONS, *CAPTION_NAMES[4:])

Rows = Iterable[tuple[str, Sequence[Any]] | Skipped]
"""Each row's place in the file and its cells, or the reason why it cannot be read."""


class Columns(NamedTuple):
    """The indices of the columns that have each role. None means that no column has it."""

    photo: int
    captions: list[int]
    split: int | None = None
    image_id: int | None = None
    group: int | None = None
    file_name: int | None = None
    """A column of names, for photos that come as bytes without one."""
    folder: int | None = None
    """A column of the photos' folders, if their names alone do not tell them apart."""
    text: int | None = None
    """In a table that tfscst wrote, the caption's second form, which a user may have corrected."""
    checksum: int | None = None
    review: int | None = None

    @property
    def used(self) -> list[int]:
        photo, captions, *others = self
        return sorted({index for index in (photo, *captions, *others) if index is not None})


@dataclass
class Table:
    """Rows with named columns."""

    names: Sequence[str]
    rows: Callable[[Columns | None], Rows]
    """Yields the rows. Given the columns that matter, it may repair those, or leave out others."""
    place: str = ""
    """The table's place in its file, such as `, sheet 'Birds'`, for messages."""
    caveat: str = ""
    """A sentence on a limit that may be why the columns were not recognized."""

    def filled_rows(self, columns: Columns | None = None) -> Iterator[list[Any]]:
        """Yields the rows that can be read and are not empty, with one cell for each column."""
        width = len(self.names)
        for row in self.rows(columns):
            if not isinstance(row, Skipped):
                _, cells = row
                if any(map(is_filled, cells)):
                    yield [*cells[:width], *[None] * (width - len(cells))]

    @cached_property
    def first_rows(self) -> list[list[Any]]:
        return list(islice(self.filled_rows(), ROWS_SAMPLED))


def cell_at(cells: Sequence[Any], index: int | None) -> Any:
    """Returns `cells[index]`, or None if `index` is None or the row is too short."""
    return cells[index] if index is not None and index < len(cells) else None


@lru_cache(2**16)
def normalized(name: str) -> str:
    """Returns a column's name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:100]).casefold())


def columns_matching(names: Sequence[str], *patterns: str) -> list[int]:
    """Tries `patterns` in order, and returns the columns that match the first one to match any."""
    for pattern in map(re.compile, patterns):
        indices = [index for index, name in enumerate(names) if pattern.fullmatch(normalized(name))]
        if indices:
            return indices
    return []


def columns_named(names: Sequence[str], wanted: str | None) -> list[int]:
    """Returns the columns called `wanted`: exactly, or else ignoring case and punctuation."""
    if not wanted:
        return []
    exact = [index for index, name in enumerate(names) if name == wanted]
    key = normalized(wanted)
    return exact or [index for index, name in enumerate(names) if name and normalized(name) == key]


def wanted_captions(settings: DataSettings) -> list[str]:
    """Returns the names that `data.caption_column` gives."""
    names = settings.caption_column
    return [names] if isinstance(names, str) else names or []


def likeliest_captions(names: Sequence[str], among: Sequence[int]) -> list[int]:
    """Returns those of the columns `among` whose names are the likeliest for captions."""
    stems = [""] * len(names)
    for index in among:
        stems[index] = names[index].rstrip("0123456789._- ")
    by_name = columns_matching(stems, *_ALL_CAPTION_NAMES)
    # A nested value's own key tells `caption.raw` from `caption.author`, and finds `meta.text`
    # or exiftool's `XMP:Description`.
    last_keys = [""] * len(names)
    for index in by_name or among:
        last_keys[index] = re.split("[.:]", stems[index])[-1]
    return columns_matching(last_keys, *_ALL_CAPTION_NAMES) or by_name


def is_caption_name(name: str) -> bool:
    return bool(likeliest_captions([name], [0]))


def fit_of_names(names: Sequence[str], settings: DataSettings) -> Fit:
    """Returns how sure it is that records with these keys hold references.

    Results have ids and captions too, so only a column of files or URLs makes it sure.
    """
    if not all(_roles_named(names, settings)):
        return Fit.NO
    names_files = settings.image_column or columns_matching(names, *PHOTO_NAMES)
    return Fit.SURE if names_files else Fit.PERHAPS


def _roles_named(names: Sequence[str], settings: DataSettings) -> tuple[bool, bool]:
    """Returns whether `names` has a column for the photos, and whether it has one for captions."""
    photos = columns_named(names, settings.image_column)
    photos = photos or columns_matching(names, *PHOTO_NAMES, *ID_NAMES)
    wanted = wanted_captions(settings)
    if wanted:
        captions = columns_named(names, wanted[0])
    else:
        captions = columns_matching(names, *CAPTION_NAMES)
    return bool(photos), bool(set(captions) - set(photos[:1]))


class Header(NamedTuple):
    """The column names of delimited text or a sheet, and how sure it is that it holds captions."""

    fit: Fit
    names: list[str]
    start: int
    """The index of the first row of data."""
    is_written: bool = True
    """Whether the file has a header row. If it has none, the columns are named 1, 2 and so on."""

    @property
    def caveat(self) -> str:
        return "" if self.fit == Fit.SURE else HEADER_LIMIT

    def rows_below(self, rows: Rows, rules: ReadingRules) -> Rows:
        """Yields the rows of data. One above them that nevertheless names a photo is skipped."""
        rows = iter(rows)
        for where, cells in islice(rows, self.start):
            if any(map(names_a_photo, cells)):
                yield Skipped(where, "it is above the table's header, or has no caption")
        for row in rows:
            if rules.cleans_cells and not isinstance(row, Skipped):
                where, cells = row
                row = (where, list(map(_cleaned, cells)))
            yield row


def _cleaned(cell: Any) -> Any:
    """Drops the apostrophe before a formula, and unwraps Label Studio's `{"text": [...]}`."""
    if not (isinstance(cell, str) and cell.startswith(("'", '{"text":'))):
        return cell
    with suppress(ValueError):
        return json.loads(cell)["text"]
    return unguarded(cell)


def find_header(rows: Sequence[Sequence[Any]], settings: DataSettings) -> Header:
    """Finds the header among a table's first rows, or returns the first row with `Fit.NO`."""
    texts = [list(map(as_text, row)) for row in rows]
    wide = [index for index, row in enumerate(texts) if sum(map(bool, row)) > 1]
    data = [index for index in wide if any(map(names_a_photo, texts[index]))]
    others = [index for index in wide if index not in data]

    # A row that names both a photo column and a caption column is best, even below a title.
    sure = [index for index in others if all(_roles_named(texts[index], settings))]
    if sure:
        above_data = [index for index in sure if data and index < data[0]]
        index = max(above_data, default=sure[0])
        return Header(Fit.SURE, texts[index], start=index + 1)

    # Failing that, the header is the row above the data, or there is none.
    fit = Fit.PERHAPS if data else Fit.WEAK
    data = data or _rows_of_ids_and_sentences(texts, wide, settings)
    if data:
        above_data = [index for index in others if index < data[0]]
        if above_data:
            return Header(fit, texts[above_data[-1]], start=above_data[-1] + 1)
        width = min(_filled_width(texts[index]) for index in data)
        names = [str(number) for number in range(1, width + 1)]
        return Header(fit, names, start=data[0], is_written=False)

    # The last resort is a row that names one of the two columns.
    for index in others:
        # Prose may have the word "captions" too, but between its commas it has longer phrases.
        short_cells = [cell for cell in texts[index] if len(cell.split()) <= 3]
        if any(_roles_named(short_cells, settings)):
            return Header(Fit.PERHAPS, texts[index], start=index + 1)
    return Header(Fit.NO, texts[0] if texts else [], start=1)


def _rows_of_ids_and_sentences(
    texts: list[list[str]], wide: list[int], settings: DataSettings
) -> list[int]:
    """Returns the rows of an id and a sentence, if most rows are such and none may be a header."""
    found = [
        index
        for index in wide
        if len(texts[index][0].split()) == 1 and any(map(is_sentence, texts[index][1:]))
    ]
    has_header = any(any(_roles_named(texts[index][:1], settings)) for index in found)
    return found if 2 * len(found) > len(texts) and found[0] == wide[0] and not has_header else []


def _filled_width(cells: Sequence[str]) -> int:
    """Returns the number of cells up to the last one that is not blank."""
    return max(number for number, cell in enumerate(cells, start=1) if cell)
