"""Decides which columns of a table, or keys of records, hold photos, captions and splits."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfscst.config.data import DataSettings
from tfscst.data.names import standard_split
from tfscst.data.readers.base import AnnotationFile, Fit
from tfscst.data.readers.cells import holds_a_photo, is_sentence, names_a_photo
from tfscst.support.errors import InputError, some, suggest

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

    @property
    def used(self) -> list[int]:
        indices = {
            self.photo,
            *self.captions,
            self.split,
            self.image_id,
            self.group,
            self.file_name,
        }
        return sorted(index for index in indices if index is not None)


def known_roles(names: Sequence[str], settings: DataSettings) -> int:
    """Returns how many of the two required columns, photo and caption, a header names: 0 to 2."""
    photo = _columns_named(names, settings.image_column) or _columns_matching(names, _PHOTO + _ID)
    wanted = _as_list(settings.caption_column)
    captions = _columns_named(names, wanted[0]) if wanted else _columns_matching(names, _CAPTION)
    return bool(photo) + bool(set(captions) - set(photo[:1]))


def fit_of_names(names: Sequence[str], settings: DataSettings) -> Fit:
    """Returns how sure it is that records with these keys hold references.

    Results have ids and captions too, so only a column of files or URLs makes it sure.
    """
    if known_roles(names, settings) < 2:
        return Fit.NO
    return Fit.SURE if settings.image_column or _columns_matching(names, _PHOTO) else Fit.PERHAPS


def choose_columns(
    names: Sequence[str], sample: Sequence[Any], file: AnnotationFile, place: str, caveat: str
) -> Columns:
    """Returns the columns' roles, or raises `InputError` if they are not clear.

    The settings decide first, then the columns' `names`, and then `sample`, the first row of data.
    `place` and `caveat` are the table's, for messages.
    """
    where = f"{file.path}{place}"
    settings = _settings_for_results(names) if file.holds_results else file.settings

    def given(option: str, name: str | None) -> list[int]:
        if name and not _columns_named(names, name):
            choices = suggest(name, filter(None, names))
            raise InputError(
                f"{where} has no column '{name}' for data.{option}. {choices} {caveat}".strip()
            )
        return _columns_named(names, name)

    def unclear(option: str, what: str, choices: Sequence[str]) -> InputError:
        listed = some((f"{name!r:.40}" for name in choices if name), shown=12)
        remedy = f"Choose from {listed} with --set data.{option}=NAME."
        if file.holds_results:
            remedy = f"Of {listed}, name one 'image_id' and one 'caption'."
        return InputError(
            f"{where}: it is not clear which column holds {what}. {remedy} {caveat}".strip()
        )

    split = given("split_column", settings.split_column) or _columns_matching(names, _SPLIT)
    if not split:
        split = [index for index, cell in enumerate(sample) if _names_a_split(names[index], cell)]
        split = split[:1]
    group = given("group_by", settings.group_by)
    caption_names = _as_list(settings.caption_column)
    captions = [index for name in caption_names for index in given("caption_column", name)]
    photo = given("image_column", settings.image_column) or _photo_columns(names, sample)
    if len(photo) != 1:
        candidates = [names[index] for index in photo]
        raise unclear("image_column", "the photos' names", candidates or names)
    if not captions:
        references = _columns_matching(names, _REFERENCE) if file.holds_results else []
        taken = photo + split + group + references
        others = [index for index, name in enumerate(names) if name and index not in taken]
        captions = [index for index in _columns_matching(names, _CAPTION) if index in others]
        if not captions and len(others) == 1 and is_sentence(str(sample[others[0]])):
            captions = others
        # Several columns are accepted only as a numbered series, such as caption_1 and caption_2.
        candidates = [names[index] for index in captions]
        if len({re.sub(r"s?\d*$", "", _normalized(name)) for name in candidates}) != 1:
            raise unclear("caption_column", "the captions", candidates or names)
    ids = [index for index in _columns_matching(names, _ID[:1]) if index not in photo]
    file_names = [index for index, cell in enumerate(sample) if names_a_photo(cell)]
    optional = (next(iter(indices), None) for indices in (split, ids, group, file_names))
    return Columns(photo[0], captions, *optional)


def _settings_for_results(names: Sequence[str]) -> DataSettings:
    """Chooses COCO's `image_id` and `caption`, or else a prediction rather than a caption."""
    ids = [names[index] for index in _columns_matching(names, ["imageid"])]
    predictions = [names[index] for index in _columns_matching(names, _PREDICTION)]
    captions = ["caption"] if {"image_id", "caption"} <= set(names) else predictions
    return DataSettings(image_column=next(iter(ids), None), caption_column=captions or None)


def _photo_columns(names: Sequence[str], sample: Sequence[Any]) -> list[int]:
    """Returns the columns that may name the photo. Exactly one means that the choice is clear."""
    by_value = [index for index, cell in enumerate(sample) if names_a_photo(cell)]
    by_pattern = [_columns_matching(names, [pattern]) for pattern in _PHOTO]
    by_name = [index for indices in by_pattern for index in indices]
    if embedded := [index for index, cell in enumerate(sample) if holds_a_photo(cell)]:
        return [index for index in by_name if index in embedded][:1] or embedded
    # An `image` column may hold numbers beside a `path`; a `url` beside either is an extra.
    local = [index for indices in by_pattern[:2] for index in indices if index in by_value]
    return (local or by_name)[:1] or by_value or _columns_matching(names, (*_ID, "1"))[:1]


def _names_a_split(name: str, cell: Any) -> bool:
    return bool(_columns_matching([name], _PERHAPS_SPLIT) and standard_split(str(cell)))


def _columns_matching(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """Tries `patterns` in order, and returns the columns that match the first one to match any."""
    normalized = list(map(_normalized, names))
    for pattern in patterns:
        indices = [index for index, name in enumerate(normalized) if re.fullmatch(pattern, name)]
        if indices:
            return indices
    return []


def _columns_named(names: Sequence[str], wanted: str | None) -> list[int]:
    """Returns the columns called `wanted`: exactly, or else ignoring case and punctuation."""
    if not wanted:
        return []
    exact = [index for index, name in enumerate(names) if name == wanted]
    key = _normalized(wanted)
    return exact or [index for index, name in enumerate(names) if name and _normalized(name) == key]


def _normalized(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:100]).casefold())


def _as_list(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []
