"""Decides which columns of a table, or keys of records, hold photos, captions and splits."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from tfscst.config.data import DataSettings
from tfscst.data.names import standard_split
from tfscst.data.readers.base import AnnotationFile, Fit, as_text
from tfscst.data.readers.cells import (
    captions_in,
    holds_a_photo,
    is_sentence,
    names_a_photo,
    parsed,
    photos_listed,
)
from tfscst.data.readers.photo_columns import PhotoColumn, PhotoSearch, Rows
from tfscst.support.errors import InputError, some, suggest
from tfscst.text.treebank import tokenize

ROWS_SAMPLED = 16
_MOST_SERIES_TRIED = 20
_LONGEST_CODE = 255

# These match names in lower case, without spaces or punctuation. Earlier patterns win.
_IMAGE = "(image|img|photo|picture|pic)"
_PHOTO = (
    rf"{_IMAGE}?filename",
    rf"{_IMAGE}(name|file|path|filepath)?s?|file(path)?|path",
    rf"({_IMAGE}|coco|flickr)?(url|uri|link)",
)
_ID = (rf"({_IMAGE}|coco)id", "id|name")
_CAPTION = (
    rf"{_IMAGE}?captions?\d*",
    r"(text|sentence|reference)s?\d*|raw",
    r"(?!.*(id|ids|number|no|index|count|length|lang|language)$).*caption.*",
    r"(description|comment|alttext|alt|annotation)s?\d*",
    r"conversations?|messages|txt|tokens|sentencesraw",
)
_PHOTO_METADATA = r"(image|user|xp)(description|comment)|desc|bodyhtml"  # as good as `description`
_GENERATED = (
    "(pred(icted|iction)?|gen(erated|eration)?|hyp(othes[ie]s)?|candidate|output|response)s?"
)
_PREDICTION = (
    rf"(model|caption|text)?{_GENERATED}(caption|text|sentence)?s?|model(caption|answer)",
)
_REFERENCE = (r"(ref|gt|gold|ground|true|target|label).*",)
_SPLIT = ("split",)
_PERHAPS_SPLIT = (r".*split.*|(data|sub)?set|partition|phase|fold|\d+",)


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

    @property
    def used(self) -> list[int]:
        indices = {self.photo, *self.captions, *self[2:]}
        return sorted(index for index in indices if index is not None)


def known_roles(names: Sequence[str], settings: DataSettings) -> int:
    """Returns how many of the two required columns, photo and caption, a header names: 0 to 2."""
    photo = _columns_named(names, settings.image_column) or _columns_matching(names, _PHOTO + _ID)
    wanted = _as_list(settings.caption_column)
    captions = _columns_named(names, wanted[0]) if wanted else _columns_matching(names, _CAPTION)
    return bool(photo) + bool(set(captions) - set(photo[:1]))


def is_caption_name(name: str) -> bool:
    return _caption_rank(name, rules=2) is not None


def fit_of_names(names: Sequence[str], settings: DataSettings) -> Fit:
    """Returns how sure it is that records with these keys hold references.

    Results have ids and captions too, so only a column of files or URLs makes it sure.
    """
    if known_roles(names, settings) < 2:
        return Fit.NO
    return Fit.SURE if settings.image_column or _columns_matching(names, _PHOTO) else Fit.PERHAPS


def choose_columns(
    names: Sequence[str], rows: Rows, file: AnnotationFile, place: str, caveat: str
) -> Columns:
    """Returns the columns' roles, or raises `InputError` if they are not clear.

    The settings decide first. Otherwise the columns' `names` suggest a choice, which stands unless
    the `rows` speak against it. `place` and `caveat` are the table's, for messages.
    """
    rules = file.settings.rules
    sample = _sample(rows, len(names), rules)
    where = f"{file.path}{place}"
    settings = _settings_for_results(names) if file.holds_results else file.settings

    def given(option: str, name: str | None) -> list[int]:
        if name and not _columns_named(names, name):
            choices = suggest(name, filter(None, names))
            raise InputError(
                f"{where} has no column '{name}' for data.{option}. {choices} {caveat}".strip()
            )
        return _columns_named(names, name)

    def unclear(option: str, what: str, choices: Sequence[int]) -> InputError:
        offered = [names[index] for index in choices] or names
        listed = some((f"{name!r:.40}" for name in offered if name), shown=12)
        remedy = f"Choose from {listed} with --set data.{option}=NAME."
        if file.holds_results:
            remedy = f"Of {listed}, name one 'image_id' and one 'caption'."
        shown = "".join(f" {names[at]!r:.40} holds {sample[at]!r:.80}." for at in choices[:3])
        return InputError(
            f"{where}: it is not clear which column holds {what}. {remedy}{shown} {caveat}".strip()
        )

    split = given("split_column", settings.split_column) or _columns_matching(names, _SPLIT)
    if not split:
        named = _columns_matching(names, _PERHAPS_SPLIT)
        split = [index for index in named if standard_split(str(sample[index]), rules)][:1]
    group = given("group_by", settings.group_by)
    caption_names = _as_list(settings.caption_column)
    captions = [index for name in caption_names for index in given("caption_column", name)]
    photos = list(map(PhotoColumn, given("image_column", settings.image_column)))
    photos = photos or _photo_columns(names, sample, rows, file, next(iter(split), None))
    if len(photos) != 1:
        raise unclear("image_column", "the photos' names", [photo.name for photo in photos])
    (photo,) = photos
    if not captions:
        references = _columns_matching(names, _REFERENCE) if file.holds_results else []
        taken = {*photo, *split, *group, *references}
        others = [index for index, name in enumerate(names) if name and index not in taken]
        series = _caption_columns(names, others, sample, rows, file)
        captions = [index for columns in series for index in columns]
        if len(series) != 1:
            raise unclear("caption_column", "the captions", captions)
    ids = [index for index in _columns_matching(names, _ID[:1]) if index != photo.name]
    file_names = [index for index, cell in enumerate(sample) if names_a_photo(cell)]
    optional = (next(iter(indices), None) for indices in (split, ids, group, file_names))
    return Columns(photo.name, captions, *optional)._replace(folder=photo.folder)


def _sample(rows: Rows, width: int, rules: int) -> Sequence[Any]:
    """Returns a value for each column: its first that is not blank."""
    first: list[Sequence[Any]] = list(islice(rows(), ROWS_SAMPLED)) or [[None] * width]
    if rules == 1:
        return max(first, key=lambda cells: any(map(holds_a_photo, cells)))
    return [next(filter(is_filled, cells), None) for cells in zip(*first, strict=True)]


def is_filled(cell: Any) -> bool:
    return isinstance(cell, bytes | dict | list) or bool(as_text(cell))


def _settings_for_results(names: Sequence[str]) -> DataSettings:
    """Chooses COCO's `image_id` and `caption`, or else a prediction rather than a caption."""
    ids = [names[index] for index in _columns_matching(names, ["imageid"])]
    predictions = [names[index] for index in _columns_matching(names, _PREDICTION)]
    captions = ["caption"] if {"image_id", "caption"} <= set(names) else predictions
    return DataSettings(image_column=next(iter(ids), None), caption_column=captions or None)


def _photo_columns(
    names: Sequence[str], sample: Sequence[Any], rows: Rows, file: AnnotationFile, split: int | None
) -> list[PhotoColumn]:
    """Returns the columns that may name the photo. Exactly one means that the choice is clear."""
    by_evidence = file.settings.rules > 1 and not file.holds_results
    if by_evidence:
        sample = [photos_listed(cell)[0] for cell in sample]
    by_value = [index for index, cell in enumerate(sample) if names_a_photo(cell)]
    by_pattern = [_columns_matching(names, [pattern]) for pattern in _PHOTO]
    by_name = [index for indices in by_pattern for index in indices]
    if embedded := [index for index, cell in enumerate(sample) if holds_a_photo(cell)]:
        named = [index for index in by_name if index in embedded]
        return list(map(PhotoColumn, named[:1] or embedded))
    # An `image` column may hold numbers beside a `path`; a `url` beside either is an extra.
    local = [
        index for indices in by_pattern[:2] for index in indices if names_a_photo(sample[index])
    ]
    preferred = (local or by_name)[:1] or by_value or _columns_matching(names, (*_ID, "1"))[:1]
    if not by_evidence or not any(map(is_filled, sample)):
        return list(map(PhotoColumn, preferred))
    taken = {*preferred, split}
    rivals = [index for index in dict.fromkeys([*local, *by_value]) if index not in taken]
    taken.update(rivals)
    ids_first = dict.fromkeys([*by_name, *_columns_matching(names, _ID), *range(len(names))])
    codes = [index for index in ids_first if index not in taken and _is_code(sample[index])]
    codes = [index for index in codes if not is_caption_name(names[index])]
    return PhotoSearch(file, rows, split).best(preferred, rivals, codes, sample)


def _is_code(cell: Any) -> bool:
    """Returns whether a cell is short enough for an id or a folder, and no sentence."""
    text = as_text(cell) if isinstance(cell, str | int | float) else ""
    return 0 < len(text) <= _LONGEST_CODE and ("/" in text or text.count(" ") < 2)


def _caption_columns(
    names: Sequence[str], others: list[int], sample: Sequence[Any], rows: Rows, file: AnnotationFile
) -> list[list[int]]:
    """Returns the series of columns that may hold the captions. One means that it is clear.

    A series is one column, or numbered ones such as `caption_1` and `caption_2`.
    """
    ranks = {index: _caption_rank(names[index], file.settings.rules) for index in others}

    def best_named(indices: Iterable[int]) -> list[list[int]]:
        by_rank = defaultdict(list)
        for index in indices:
            if (rank := ranks[index]) is not None:
                by_rank[rank].append(index)
        return _series(names, by_rank[min(by_rank)] if by_rank else [])

    named = best_named(others)
    if not named and len(others) == 1 and is_sentence(str(sample[others[0]])):
        return [others]
    # A model may well say the same of every photo.
    if file.settings.rules == 1 or file.holds_results:
        return named
    if len(named) == 1 and _varied(named, islice(rows(), ROWS_SAMPLED)):
        return named
    # A column of an unusual name must show that it holds sentences, and not labels or names.
    first = {index for columns in named for index in columns}
    worded = [
        index
        for index in others
        if index in first or _count_words(sample[index]) > (2 if ranks[index] is None else 1)
    ]
    worded.sort(key=lambda index: ranks[index] is None)
    series = _series(names, worded)[:_MOST_SERIES_TRIED]
    varied = _varied(series, rows()) if series != named or len(named) > 1 else []
    if varied_and_named := best_named(index for columns in varied for index in columns):
        return varied_and_named
    return named + varied


def _caption_rank(name: str, rules: int) -> tuple[int, ...] | None:
    """Returns a key that sorts the likeliest names for captions first, or None for another name."""
    if rules == 1:
        rank = _first_match(_normalized(name), _CAPTION)
        return None if rank is None else (rank,)
    patterns = (*_CAPTION[:3], f"{_CAPTION[3]}|{_PHOTO_METADATA}", *_CAPTION[4:])
    found = []
    # As the keys of nested records, `caption.raw` comes before `caption.author`.
    for keys in ([name], re.sub(r"\.\d+$", "", name).split(".")):
        ranks = [_first_match(_normalized(key).rstrip("0123456789"), patterns) for key in keys]
        if any(rank is not None for rank in ranks):
            found.append(tuple(len(patterns) if rank is None else rank for rank in ranks))
    return min(found, default=None)


def _series(names: Sequence[str], indices: Iterable[int]) -> list[list[int]]:
    by_stem = defaultdict(list)
    for index in indices:
        name = _normalized(names[index])
        by_stem[name if name.isdigit() else re.sub(r"s?\d*$", "", name)].append(index)
    return list(by_stem.values())


def _varied(series: list[list[int]], rows: Iterable[Sequence[Any]]) -> list[list[int]]:
    """Returns the series that do not say the same of every photo, as an editor's stamp does."""
    said = [set[str]() for _ in series]
    for cells in rows:
        for columns, texts in zip(series, said, strict=True):
            if len(texts) < 2 and any(is_filled(cells[index]) for index in columns):
                texts.add(str([cells[index] for index in columns]))
    return [columns for columns, texts in zip(series, said, strict=True) if len(texts) > 1]


def _count_words(cell: Any) -> int:
    text = [*captions_in(parsed(cell)), None][0]
    if not isinstance(text, str) or names_a_photo(text) or not is_sentence(text):
        return 0
    return sum(word[0].isalpha() for word in tokenize(text[:100]))


def _columns_matching(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """Tries `patterns` in order, and returns the columns that match the first one to match any."""
    matches = map(_any_of(tuple(patterns)).fullmatch, map(_normalized, names))
    ranks = {index: _number_of(match) for index, match in enumerate(matches) if match}
    best = min(ranks.values(), default=None)
    return [index for index, rank in ranks.items() if rank == best]


def _first_match(name: str, patterns: tuple[str, ...]) -> int | None:
    """Returns the index of the first pattern that matches the whole name, if any does."""
    match = _any_of(patterns).fullmatch(name)
    return _number_of(match) if match else None


def _number_of(match: re.Match[str]) -> int:
    return int(str(match.lastgroup).removeprefix("_"))


@lru_cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<_{n}>{pattern})" for n, pattern in enumerate(patterns)))


def _columns_named(names: Sequence[str], wanted: str | None) -> list[int]:
    """Returns the columns called `wanted`: exactly, or else ignoring case and punctuation."""
    if not wanted:
        return []
    exact = [index for index, name in enumerate(names) if name == wanted]
    key = _normalized(wanted)
    return exact or [index for index, name in enumerate(names) if name and _normalized(name) == key]


@lru_cache(2**16)
def _normalized(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:100]).casefold())


def _as_list(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []
