"""Decides which columns of a table, or keys of records, hold what."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfscst.config.settings import DataSettings
from tfscst.data.names import URL, is_photo_name, standard_split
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
)
_SPLIT = ("split",)
_PERHAPS_SPLIT = (r".*split.*|(data|sub)?set|partition|phase|fold|\d+",)


class Columns(NamedTuple):
    photo: int
    captions: list[int]
    split: int | None
    image_id: int | None
    group: int | None


def names_a_photo(cell: Any) -> bool:
    return isinstance(cell, str) and (is_photo_name(cell.strip()) or bool(URL.match(cell.strip())))


def known_roles(names: Sequence[str], settings: DataSettings) -> int:
    """Counts whether a row names the photos' column, and whether it names the captions'."""
    photo = _given(names, settings.image_column) or _first(names, (*_PHOTO, *_ID))
    wanted = _listed(settings.caption_column)
    captions = _given(names, wanted[0]) if wanted else _first(names, _CAPTION)
    return bool(photo) + bool(set(captions) - set(photo[:1]))


def names_files(names: Sequence[str]) -> bool:
    """A file of results has ids alone."""
    return bool(_first(names, _PHOTO))


def choose_columns(
    names: Sequence[str], sample: Sequence[Any], settings: DataSettings, where: str
) -> Columns:
    """`sample` is the first row, whose values decide where the names do not."""

    def given(option: str, name: str | None) -> list[int]:
        if name and not _given(names, name):
            choices = suggest(name, filter(None, names))
            raise InputError(f"{where} has no column '{name}' for data.{option}. {choices}")
        return _given(names, name)

    def unclear(option: str, what: str, choices: Sequence[str]) -> InputError:
        listed = some((f"{it!r:.40}" for it in choices if it), shown=12)
        return InputError(
            f"{where}: it is not clear which column holds {what}. Choose from {listed} with "
            f"--set data.{option}=NAME."
        )

    split = given("split_column", settings.split_column) or _first(names, _SPLIT)
    split = split or [at for at, it in enumerate(sample) if _names_a_split(names[at], it)][:1]
    group = given("group_by", settings.group_by)
    captions = [
        it for name in _listed(settings.caption_column) for it in given("caption_column", name)
    ]
    photo = given("image_column", settings.image_column) or _photo_columns(names, sample)
    if len(photo) != 1:
        raise unclear("image_column", "the photos' names", [names[it] for it in photo] or names)
    if not captions:
        others = [it for it, name in enumerate(names) if name and it not in photo + split + group]
        captions = [it for it in _first(names, _CAPTION) if it in others]
        if not captions and len(others) == 1 and " " in str(sample[others[0]]).strip():
            captions = others
        if len({re.sub(r"s?\d*$", "", _plain(names[it])) for it in captions}) != 1:
            raise unclear("caption_column", "the captions", [names[it] for it in captions] or names)
    ids = [it for it in _first(names, _ID[:1]) if it not in photo]
    return Columns(photo[0], captions, *(next(iter(it), None) for it in (split, ids, group)))


def _photo_columns(names: Sequence[str], sample: Sequence[Any]) -> list[int]:
    by_value = [index for index, cell in enumerate(sample) if names_a_photo(cell)]
    named = [it for pattern in _PHOTO for it in _first(names, [pattern])]
    # An `image` column may hold numbers beside a `path`; a `url` beside either is an extra.
    local = [it for pattern in _PHOTO[:2] for it in _first(names, [pattern]) if it in by_value]
    return (local or named)[:1] or by_value or _first(names, _ID)[:1]


def _names_a_split(name: str, cell: Any) -> bool:
    return bool(_first([name], _PERHAPS_SPLIT) and standard_split(str(cell)))


def _first(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """Returns the columns that match the first pattern that any does."""
    plain = list(map(_plain, names))
    for pattern in patterns:
        if found := [index for index, name in enumerate(plain) if re.fullmatch(pattern, name)]:
            return found
    return []


def _given(names: Sequence[str], wanted: str | None) -> list[int]:
    if not wanted:
        return []
    exact = [index for index, name in enumerate(names) if name == wanted]
    return exact or [it for it, name in enumerate(names) if name and _plain(name) == _plain(wanted)]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:100]).casefold())


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []
