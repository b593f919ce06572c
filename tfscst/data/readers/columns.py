"""Decides which columns of a table, or keys of records, hold photos, captions and splits."""

from collections.abc import Iterable, Sequence
from typing import Any

from tfscst.config.data import DataSettings
from tfscst.data.names import standard_split
from tfscst.data.readers import column_names
from tfscst.data.readers.base import AnnotationFile
from tfscst.data.readers.cells import captions_in, holds_a_photo, is_sentence, names_a_photo, parsed
from tfscst.data.readers.column_names import (
    columns_matching,
    columns_named,
    is_caption_name,
    likeliest_captions,
    series_of,
)
from tfscst.data.readers.photo_columns import PhotoColumn, photo_columns
from tfscst.data.readers.rows import ROWS_SAMPLED, Columns, Table, is_filled
from tfscst.support.errors import InputError, some, suggest
from tfscst.text.treebank import tokenize

_MOST_SERIES_TRIED = 20


def choose_columns(file: AnnotationFile, table: Table) -> Columns:
    """Returns the columns' roles, or raises `InputError` if they are not clear.

    The settings decide first. Otherwise the columns' names suggest a choice, which stands unless
    the rows speak against it.
    """
    names, rules = table.names, file.settings.rules
    sample = _sample(table, rules)
    settings = _settings_for_results(names) if file.holds_results else file.settings

    def error(problem: str) -> InputError:
        return InputError(f"{file.path}{table.place}{problem} {table.caveat}".strip())

    def given(option: str, name: str | None) -> list[int]:
        if name and not columns_named(names, name):
            choices = suggest(name, filter(None, names))
            raise error(f" has no column '{name}' for data.{option}. {choices}")
        return columns_named(names, name)

    def unclear(option: str, what: str, choices: Sequence[int]) -> InputError:
        offered = [names[index] for index in choices] or names
        listed = some((f"{name!r:.40}" for name in offered if name), shown=12)
        remedy = f"Choose from {listed} with --set data.{option}=NAME."
        if file.holds_results:
            remedy = f"Of {listed}, name one 'image_id' and one 'caption'."
        shown = "".join(f" {names[at]!r:.40} holds {sample[at]!r:.80}." for at in choices[:3])
        return error(f": it is not clear which column holds {what}. {remedy}{shown}")

    split = given("split_column", settings.split_column)
    split = split or columns_matching(names, column_names.SPLIT)
    if not split:
        named = columns_matching(names, column_names.PERHAPS_SPLIT)
        split = [index for index in named if standard_split(str(sample[index]), rules)][:1]
    group = given("group_by", settings.group_by)
    wanted = column_names.wanted_captions(settings)
    captions = [index for name in wanted for index in given("caption_column", name)]
    photos = list(map(PhotoColumn, given("image_column", settings.image_column)))
    photos = photos or photo_columns(file, table, sample, _first(split))
    if len(photos) != 1:
        raise unclear("image_column", "the photos' names", [photo.name for photo in photos])
    (photo,) = photos
    if not captions:
        references = columns_matching(names, column_names.REFERENCE) if file.holds_results else []
        taken = {*photo, *split, *group, *references}
        others = [index for index, name in enumerate(names) if name and index not in taken]
        series = _caption_series(file, table, sample, others)
        captions = [index for columns in series for index in columns]
        if len(series) != 1:
            raise unclear("caption_column", "the captions", captions)
    ids = [index for index in columns_matching(names, column_names.ID[:1]) if index != photo.name]
    file_name = _first(index for index, cell in enumerate(sample) if names_a_photo(cell))
    return Columns(
        photo.name, captions, _first(split), _first(ids), _first(group), file_name, photo.folder
    )


def _sample(table: Table, rules: int) -> Sequence[Any]:
    """Returns a value for each column: its first that is not blank."""
    first = list(table.filled_rows(ROWS_SAMPLED)) or [table.padded([])]
    if rules == 1:
        return max(first, key=lambda cells: any(map(holds_a_photo, cells)))
    return [next(filter(is_filled, cells), None) for cells in zip(*first, strict=True)]


def _settings_for_results(names: Sequence[str]) -> DataSettings:
    """Chooses COCO's `image_id` and `caption`, or else a prediction rather than a caption."""
    ids = [names[index] for index in columns_matching(names, ["imageid"])]
    predictions = [names[index] for index in columns_matching(names, column_names.PREDICTION)]
    captions = ["caption"] if {"image_id", "caption"} <= set(names) else predictions
    return DataSettings(image_column=next(iter(ids), None), caption_column=captions or None)


def _caption_series(
    file: AnnotationFile, table: Table, sample: Sequence[Any], others: list[int]
) -> list[list[int]]:
    """Returns the series among `others` that may hold the captions. One means that it is clear.

    A series is one column, or numbered ones such as `caption_1` and `caption_2`.
    """
    names = table.names
    if file.weighs_evidence:
        others = sorted(set(others) - _columns_of_files(table))
    likeliest = likeliest_captions(names, others, file.settings.rules)
    if not likeliest and len(others) == 1 and is_sentence(str(sample[others[0]])):
        return [others]
    named = series_of(names, likeliest)
    if not file.weighs_evidence:
        return named
    if len(named) == 1 and _varied(named, table.filled_rows(ROWS_SAMPLED)):
        return named
    worded = [index for index in others if _holds_sentences(names[index], sample[index])]
    series = series_of(names, list(dict.fromkeys(likeliest + worded)))
    varied = _varied(series[:_MOST_SERIES_TRIED], table.filled_rows())
    likeliest = likeliest_captions(names, [index for columns in varied for index in columns])
    return series_of(names, likeliest) or named + varied


def _columns_of_files(table: Table) -> set[int]:
    """Returns the columns that hold only photos' names, as Label Studio's `captioning` does."""
    return {
        index
        for index, cells in enumerate(zip(*table.filled_rows(ROWS_SAMPLED), strict=True))
        if all(names_a_photo(cell) and " " not in cell for cell in cells)
    }


def _varied(series: list[list[int]], rows: Iterable[Sequence[Any]]) -> list[list[int]]:
    """Leaves out each series that repeats another, or says the same of every photo, as a stamp."""
    said: list[list[int | None]] = [[] for _ in series]  # hashes, since the table may be large
    for cells in rows:
        for columns, hashes in zip(series, said, strict=True):
            texts = [cells[index] for index in columns]
            hashes.append(hash(str(texts)) if any(map(is_filled, texts)) else None)
    return [
        columns
        for place, (columns, hashes) in enumerate(zip(series, said, strict=True))
        if len(set(hashes) - {None}) > 1 and hashes not in said[:place]
    ]


def _holds_sentences(name: str, cell: Any) -> bool:
    """Tells sentences from labels and people's names. An unusual name takes three words."""
    text = next(iter(captions_in(parsed(cell))), None)
    if not isinstance(text, str) or names_a_photo(text) or not is_sentence(text):
        return False
    words = [word for word in tokenize(text[:100]) if word[0].isalpha()]
    return len(words) >= (2 if is_caption_name(name) else 3)


def _first(indices: Iterable[int]) -> int | None:
    return next(iter(indices), None)
